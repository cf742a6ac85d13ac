import pickle
from dataclasses import replace

import numpy as np
import pytest

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow, make_yaw_transform
from mink_flow.evaluation import Accumulator, Protocol, metrics

SEMANTICKITTI_PROTOCOL = Protocol(classes="semantickitti")


def accumulate_cases(*cases, protocol=SEMANTICKITTI_PROTOCOL):
    accumulator = Accumulator(protocol)
    for pair, prediction in cases:
        accumulator.add(pair, prediction)
    return accumulator


def add_flow_errors(pair, errors):
    return pair.flow + np.outer(errors, (0, 0, 1))


def test_accuracy_thresholds_apply_to_absolute_or_relative_error():
    error, size = np.array([0.04, 0.08, 0.08, 0.35, 0.15]), np.array([0.1, 1, 2, 10, 1])
    relative = metrics.compute_relative_error(error, np.outer(size, (1, 0, 0)))
    assert metrics.is_accurate(error, relative, metrics.STRICT_THRESHOLD).tolist() == [1, 0, 1, 1, 0]
    assert metrics.is_accurate(error, relative, metrics.RELAXED_THRESHOLD).tolist() == [1, 1, 1, 1, 0]
    assert metrics.is_outlier(error, relative).tolist() == [1, 0, 0, 1, 1]


def test_compute_ego_motion_errors_returns_degrees_and_meters():
    assert metrics.compute_ego_motion_errors(
        make_yaw_transform(np.radians(12), (1, 3, 4)), make_yaw_transform(np.radians(10), (1, 0, 0))
    ) == pytest.approx((2, 5))


def test_epe3d_averages_pairs_and_three_way_pools_points(make_pair, make_prediction):
    small, large = make_pair([50], [0]), make_pair([50, 50, 10, 10, 40, 10], [0, 0, 0, 1, 0, np.nan])
    accumulator = accumulate_cases(
        (small, make_prediction(add_flow_errors(small, [0.6]))),
        (large, make_prediction(add_flow_errors(large, [0, 0, 0.1, 0.3, 9, 9]))),
    )
    scores = accumulator.scores()
    assert (accumulator.pair_count, accumulator.point_count) == (2, 5)
    assert scores["epe3d"] == pytest.approx((0.6 + 0.1) / 2)
    assert [scores[f"{group}_epe"] for group in ("bg_static", "fg_static", "fg_dynamic")] == pytest.approx(
        [0.2, 0.1, 0.3]
    )
    assert scores["three_way_epe"] == pytest.approx(0.2)


def test_foreground_metrics_skip_unlabeled_points_and_include_points_without_flow(make_pair, make_prediction):
    pair = make_pair([0, 10, 10, 50, 50, 50], [0, np.nan, 0, 0, 0, 0])
    scores = accumulate_cases(
        (pair, make_prediction(pair.flow, foreground=np.array([1, 0.9, 0.2, 0.6, 0.7, 0])))
    ).scores()
    names = ("fg_precision", "fg_recall", "bg_precision", "bg_recall")
    assert [scores[name] for name in names] == pytest.approx([1 / 3, 1 / 2, 1 / 2, 1 / 3])


@pytest.mark.parametrize(("dt", "iou"), [(0.1, 1), (0.1004, 1), (0.2, 0.5)])
def test_dynamic_threshold_scales_with_dt(make_pair, make_prediction, dt, iou):
    pair = make_pair([10, 10, 10], [0.04, 0.0501, 0.5], dt=dt)
    prediction = make_prediction(pair.flow, dynamic=np.array([False, True, True]))
    assert accumulate_cases((pair, prediction)).scores()["dynamic_iou"] == iou


def test_normalized_epe_weights_buckets_and_classes_equally(make_pair, make_prediction):
    pair = make_pair([10, 10, 10, 10, 30], [0, 1.01, 1.01, 3, 0.1])
    scores = accumulate_cases((pair, make_prediction(add_flow_errors(pair, [0.02, 0.101, 0.101, 0.9, 0.06])))).scores()
    assert scores["normalised_epe/car"] == pytest.approx(0.2)
    assert scores["normalised_epe"] == pytest.approx(0.4)
    assert scores["static_epe"] == pytest.approx(0.02)
    static_prediction = make_prediction(compute_rigid_flow(pair.ego_motion, pair.source.points))
    assert accumulate_cases((pair, static_prediction)).scores()["normalised_epe"] == pytest.approx(1)


def test_sum_of_accumulators_equals_single_accumulator(make_pair, make_prediction):
    pairs = [make_pair([50, 10], [0, 0]), make_pair([50, 10, 30], [0, 1, 0.2])]
    cases = [(pair, make_prediction(pair.flow * 0.9)) for pair in pairs]
    shards = [pickle.loads(pickle.dumps(accumulate_cases(*shard))) for shard in (cases[:1], [], cases[1:])]
    np.testing.assert_equal(
        sum(shards, Accumulator(SEMANTICKITTI_PROTOCOL)).scores(), accumulate_cases(*cases).scores()
    )
    assert shards[1].scores().keys() == shards[2].scores().keys()
    with pytest.raises(ValueError, match="different protocols"):
        shards[0] + Accumulator()


def test_nan_prediction_has_infinite_error(make_pair, make_prediction):
    pair = make_pair([10, 10], [1, 1])
    prediction = make_prediction(add_flow_errors(pair, [0, np.nan]), ego_motion=np.full((4, 4), np.nan))
    scores = accumulate_cases((pair, prediction)).scores()
    assert scores["epe3d"] == scores["normalised_epe"] == scores["ego_rotation_deg"] == np.inf
    assert scores["acc3ds"] == scores["outliers"] == 0.5


def test_add_rejects_prediction_with_wrong_shape(make_pair, make_prediction):
    with pytest.raises(InputError, match=r"flow of pair has shape \(3, 3\)"):
        accumulate_cases((make_pair([10], [0]), make_prediction(np.zeros((3, 3)))))


def test_semanticposs_classes_group_riders_and_ground(make_pair, make_prediction):
    pair = make_pair([22, 6, 4, 7], [0, 1, 1, 1])
    prediction = make_prediction(add_flow_errors(pair, [0.02, 0.1, 0.2, 0.3]))
    scores = accumulate_cases((pair, prediction), protocol=Protocol(classes="semanticposs")).scores()
    names = ("static_epe/background", "normalised_epe/wheeled_vru", "normalised_epe/pedestrian", "normalised_epe/car")
    assert [scores[name] for name in names] == pytest.approx([0.02, 0.1, 0.2, 0.3])


def test_add_rejects_labels_outside_protocol_classes(make_pair, make_prediction):
    pair = make_pair([10, 50], [0, 0])
    with pytest.raises(InputError, match=r"protocol\.classes is av2, but pair has the label 50"):
        accumulate_cases((pair, make_prediction(pair.flow)), protocol=Protocol(classes="av2"))


def test_moving_iou_pools_points_and_ignores_unlabeled_points_and_outliers(make_pair, make_prediction):
    def build_case(labels, dynamic):
        pair = replace(make_pair(labels, [0] * len(labels)), flow=None)
        pair.source.foreground[pair.source.labels > 250] = 1
        return pair, make_prediction(np.zeros((len(labels), 3)), dynamic=np.array(dynamic, bool))

    # Two true positives, one false negative, and false positives on a parked car and on the road.
    cases = build_case([252, 259, 254, 0, 1], [1, 1, 0, 1, 1]), build_case([10, 40, 50], [1, 1, 0])
    assert accumulate_cases(*cases, protocol=Protocol(preset="semantickitti_mos")).scores()["moving_iou"] == 2 / 5
    assert accumulate_cases(*cases, protocol=Protocol()).scores()["moving_iou"] == 2 / 4
    assert np.isnan(accumulate_cases(cases[1]).scores()["moving_iou"])
    assert np.isnan(accumulate_cases(build_case([252, 7], [1, 0]), protocol=Protocol()).scores()["moving_iou"])
