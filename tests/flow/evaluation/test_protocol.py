import json
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError
from rich.console import Console

from mink_core.errors import InputError
from mink_core.scan import Scan, ScanPair
from mink_flow.evaluation import Protocol, evaluate


@pytest.fixture
def pair():
    points = np.random.default_rng(0).uniform(-60, 60, (40_000, 3))
    points[0] = np.nan
    scan = Scan(points, ground=points[:, 2] < -50)
    return ScanPair(scan, scan, 0.1, flow=2 * points, name="cube")


def test_paper_protocol_crops_and_samples_scans_independently(pair):
    protocol = Protocol(preset="paper_without_ground")
    selected = protocol.select(pair)
    for scan in (selected.source, selected.target):
        assert len(np.unique(scan.points, axis=0)) == 8192
        assert 1.5 < scan.points[:, 0].min() < scan.points[:, 0].max() < 35
        assert not scan.ground.any()
    assert not np.array_equal(selected.source.points, selected.target.points)
    np.testing.assert_array_equal(selected.flow, 2 * selected.source.points)
    np.testing.assert_array_equal(protocol.select(pair).flow, selected.flow)
    assert len(protocol.find_scored_points(selected)) == 8192
    assert Protocol(preset="paper").select(pair).source.ground.any()


def test_default_protocol_limits_only_the_scores(pair):
    assert Protocol().select(pair) is pair
    scored = pair.source.select(Protocol().find_scored_points(pair))
    assert 49 < np.abs(scored.points[:, :2]).max() <= 50
    assert not scored.ground.any()


def test_ground_removal_requires_mask_or_ground_below(pair):
    pair_without_mask = replace(pair, source=Scan(pair.source.points))
    with pytest.raises(InputError, match="no ground mask for the source of cube"):
        Protocol().find_scored_points(pair_without_mask)
    assert pair_without_mask.source.points[Protocol(ground_below=3).find_scored_points(pair_without_mask), 2].min() > 3


def test_explicit_settings_override_preset():
    protocol = Protocol(preset="paper", points=None, masks=True)
    assert (protocol.points, protocol.depth, protocol.masks) == (None, (1.5, 35), "true")
    assert Protocol.model_validate_json(protocol.model_dump_json()) == protocol
    assert Protocol.model_validate("argoverse2").every == 5
    assert protocol.describe() == (
        "Scored on all points, with ground, 1.5 < x < 35 m; the estimator sees only such points; "
        "true masks; predicted ego-motion; every pair."
    )
    with pytest.raises(ValidationError, match="near to far"):
        Protocol(depth=(35, 1.5))


@pytest.mark.parametrize("masks", ["predicted", "true"])
@pytest.mark.parametrize("ego_motion", ["predicted", "true"])
def test_evaluate_withholds_ground_truth_unless_protocol_allows_it(make_pair, make_prediction, masks, ego_motion):
    received_pairs = []

    def predict(pair):
        received_pairs.append(pair)
        return make_prediction(np.zeros((2, 3)))

    pairs = [make_pair([10, 50], [0, 0], name=name) for name in "abc"]
    evaluate(pairs, predict, Protocol(masks=masks, ego_motion=ego_motion, every=2))
    assert [pair.name for pair in received_pairs] == ["a", "c"]
    received = received_pairs[0]
    assert (received.flow, received.source.labels, received.source.ground, received.target.pose) == (None,) * 4
    assert (received.target.foreground is not None) == (masks == "true")
    assert (received.ego_motion is not None) == (ego_motion == "true")


def test_report_includes_protocol_in_table_and_json(make_pair, make_prediction):
    report = evaluate(
        [make_pair([50, 50], [0, 0])], lambda pair: make_prediction(np.zeros((2, 3))), Protocol(preset="paper")
    )
    content = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert (content["format_version"], Protocol(**content["protocol"])) == (1, report.protocol)
    assert (content["points"], content["scores"]["epe3d"], content["scores"]["three_way_epe"]) == (2, 1, None)

    console = Console(record=True, width=200)
    console.print(report)
    text = console.export_text()
    assert any("EPE3D" in line and "1.0000" in line for line in text.splitlines())
    assert report.protocol.describe() in text
    assert "nan" not in text


def test_evaluate_rejects_pairs_that_cannot_be_scored(pair):
    for pairs, protocol, cause in (
        ([], Protocol(), "no pairs"),
        ([replace(pair, flow=None)], Protocol(), "no flow, poses or labels"),
        ([pair], Protocol(preset="paper", depth=(100, 200)), "leaves no points in a scan of cube"),
        ([pair], Protocol(masks="true"), "source of cube has no labels"),
        ([pair], Protocol(ego_motion="true"), "cube has no poses"),
    ):
        with pytest.raises(InputError, match=cause):
            evaluate(pairs, pytest.fail, protocol)


def test_true_masks_need_only_source_labels(make_pair):
    pair = make_pair([10, 40], [0, 0])
    pair = Protocol(masks="true").withhold_truth(replace(pair, target=Scan(pair.target.points)))
    assert (pair.source.foreground.tolist(), pair.target.foreground) == ([1, 0], None)
