from dataclasses import replace

import numpy as np
import pytest
import torch

from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, make_yaw_transform, transform_points
from mink_flow import FlowEstimator, InputError
from mink_flow.evaluation import Accumulator
from mink_flow.model.network import FlowNetwork


def compute_scores(pair, result):
    accumulator = Accumulator()
    accumulator.add(pair, result)
    return accumulator.scores()


@pytest.mark.parametrize("name", ["default", "sim"])
def test_shipped_weights_meet_accuracy_limits(name, engine_name, pair):
    assert FlowNetwork.resolve_weights_path(name).stat().st_size <= 5e6
    estimator = FlowEstimator.load(name, device="cpu", engine=engine_name)
    scores = compute_scores(pair, estimator(pair.source.points, pair.target.points, pair.dt))
    assert scores["fg_dynamic_epe"] < 0.08
    assert scores["bg_static_epe"] < 0.01
    assert scores["ego_translation_m"] < 0.01
    assert scores["dynamic_iou"] > 0.8


def test_result_fields_are_consistent(pair, result):
    points = pair.source.points
    assert result.flow.shape == points.shape
    assert {rigid_object.id for rigid_object in result.objects} == set(result.object_id) - {-1}
    assert {rigid_object.dynamic for rigid_object in result.objects} == {True, False}
    is_background = result.object_id < 0
    np.testing.assert_allclose(
        result.flow[is_background], compute_rigid_flow(result.ego_motion, points[is_background]), atol=1e-6
    )
    assert not result.dynamic[is_background].any()
    for rigid_object in result.objects:
        mask = result.object_id == rigid_object.id
        np.testing.assert_allclose(
            result.flow[mask], compute_rigid_flow(rigid_object.transform, points[mask]), atol=1e-5
        )
        box_points = transform_points(
            invert_transform(make_yaw_transform(rigid_object.yaw, rigid_object.centre)), points[mask]
        )
        np.testing.assert_allclose(np.abs(box_points).max(0), rigid_object.size / 2, atol=1e-3)
        displacement = compute_rigid_flow(
            invert_transform(result.ego_motion) @ rigid_object.transform, rigid_object.centre
        )
        np.testing.assert_allclose(rigid_object.velocity * pair.dt, displacement, atol=1e-9)
        assert rigid_object.point_count == mask.sum()
        assert rigid_object.dynamic == (np.linalg.norm(rigid_object.velocity) >= 0.5) == result.dynamic[mask].all()
        assert 0 < rigid_object.confidence < 1


def test_identical_scans_give_zero_flow(estimator, pair):
    result = estimator(pair.source.points, pair.source.points)
    assert np.abs(result.flow).max() < 1e-6
    assert not result.dynamic.any()


def test_scene_without_foreground_gives_ego_flow(estimator):
    rng = np.random.default_rng(0)
    room = rng.uniform((-20, -15, 0), (20, 15, 8), (60_000, 3))
    for index, (axis, coordinate) in enumerate([(2, 0), (0, -20), (0, 20), (1, -15), (1, 15)]):
        room[index::5, axis] = coordinate
    ego_motion = make_yaw_transform(0.02, (-1.1, 0.1, 0.01))
    result = estimator(room[::2], transform_points(ego_motion, room[1::2]))
    np.testing.assert_allclose(result.ego_motion, ego_motion, atol=2e-3)
    np.testing.assert_allclose(result.flow, compute_rigid_flow(result.ego_motion, room[::2]), atol=1e-5)
    assert not result.dynamic.any()


def test_labels_without_foreground_give_no_objects(pair):
    estimator = FlowEstimator.load(device="cpu", clusters={"unexplained": False})
    source, target = (replace(scan, foreground=0 * scan.foreground) for scan in (pair.source, pair.target))
    result = estimator.estimate_pair(replace(pair, source=source, target=target))
    assert result.objects == []
    np.testing.assert_array_equal(result.flow, compute_rigid_flow(pair.ego_motion, source.points))


def test_dynamic_object_labeled_as_background_is_detected(estimator, pair):
    source, target = (replace(scan, foreground=0 * scan.foreground) for scan in (pair.source, pair.target))
    result = estimator.estimate_pair(replace(pair, source=source, target=target))
    assert result.dynamic.any()
    assert np.median(np.linalg.norm(result.flow - pair.flow, axis=1)[result.dynamic]) < 0.15


def test_supplied_ego_motion_is_returned_exactly(estimator, pair):
    ego_motion = pair.ego_motion @ make_yaw_transform(1e-4, (0.003, 0, 0))
    refitting_estimator = FlowEstimator.load(device="cpu", ego_motion="refitted")
    for candidate in (estimator, refitting_estimator):
        result = candidate(pair.source.points, pair.target.points, ego_motion=torch.from_numpy(ego_motion))
        np.testing.assert_array_equal(result.ego_motion, ego_motion)


def test_invalid_rows_do_not_affect_other_rows(estimator, pair, result):
    invalid_points = np.array(
        [[np.nan, 0, 0], [1, np.inf, 1], [-np.inf, np.inf, 0], [0, 0, 0], [5e4, 1, 1]], np.float32
    )
    actual = estimator(
        np.vstack([invalid_points, pair.source.points]), np.vstack([pair.target.points, invalid_points]), pair.dt
    )
    assert np.isnan(actual.flow[:3]).all()
    np.testing.assert_allclose(actual.flow[3:5], compute_rigid_flow(actual.ego_motion, invalid_points[3:]))
    assert (actual.object_id[:5] == -1).all()
    np.testing.assert_array_equal(actual.flow[5:], result.flow)


def test_flow_is_invariant_to_row_order(estimator, pair, result):
    rng = np.random.default_rng(0)
    order = rng.permutation(len(pair.source.points))
    actual = estimator(pair.source.points[order], rng.permutation(pair.target.points), pair.dt)
    np.testing.assert_allclose(actual.flow, result.flow[order], atol=1e-5)


def test_extra_columns_float64_and_tensors_give_same_flow(estimator, pair, result):
    source = torch.from_numpy(np.pad(pair.source.points, ((0, 0), (0, 2)))).requires_grad_()
    np.testing.assert_array_equal(estimator(source, pair.target.points.astype(np.float64), pair.dt).flow, result.flow)


@pytest.mark.parametrize("transform", [make_yaw_transform(2.0), make_yaw_transform(0, (0, 0, 1.73))])
def test_flow_is_invariant_to_yaw_and_origin_height(estimator, pair, result, transform):
    actual = estimator(*(transform_points(transform, scan.points) for scan in (pair.source, pair.target)), pair.dt)
    assert np.linalg.norm(actual.flow @ transform[:3, :3] - result.flow, axis=1).mean() < 0.001


RANDOM_POINTS = np.random.default_rng(0).uniform(-9, 9, (500, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": np.empty((0, 3))}, "source scan has 0 usable points"),
        ({"target": RANDOM_POINTS[:5]}, "target scan has 5 usable points"),
        ({"source": RANDOM_POINTS * np.nan}, "0 usable points"),
        ({"source": RANDOM_POINTS[:, :2]}, "N x 3"),
        ({"source": RANDOM_POINTS.T}, "3 usable points"),
        ({"source": "scan.bin"}, "N x 3"),
        ({"source": np.float32(RANDOM_POINTS + 4e6)}, "store it as float64"),
        ({"source": np.ones((200, 3))}, "has 1 usable points"),
        ({"dt": 0}, "dt must be"),
        ({"dt": float("nan")}, "dt must be"),
        ({"dt": 100}, "at most 2 seconds"),
        ({"ego_motion": np.eye(3)}, "4 x 4"),
        ({"ego_motion": make_yaw_transform(0.1, (1, 0, 0)).T}, "not rigid"),
    ],
)
def test_estimator_reports_invalid_input(estimator, arguments, message):
    with pytest.raises(InputError, match=message):
        estimator(**{"source": RANDOM_POINTS, "target": RANDOM_POINTS} | arguments)


@pytest.mark.parametrize("points", [RANDOM_POINTS * [1, 0, 0] + [0, 2, 0], RANDOM_POINTS * [1, 1, 0]])
def test_identical_degenerate_scans_are_undetermined_and_give_zero_flow_without_checks(estimator, points):
    with pytest.raises(InputError, match="do not determine the ego-motion"):
        estimator(points, points)
    unchecked = FlowEstimator(estimator.network, estimator.engine, checks=False)
    assert np.abs(unchecked(points, points).flow).max() < 1e-5


def test_identical_unstructured_scans_give_zero_flow(estimator):
    assert np.abs(estimator(RANDOM_POINTS, RANDOM_POINTS).flow).max() < 1e-5


def test_load_suggests_name_of_misspelled_setting():
    with pytest.raises(InputError, match="iterations"):
        FlowEstimator.load(iteration=3)
