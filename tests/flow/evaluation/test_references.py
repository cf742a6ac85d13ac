"""Comparison of the metrics with the official packages, on the real Argoverse 2 pair."""

from zipfile import ZipFile

import numpy as np
import pytest

from mink_core.geometry.transforms import compute_rigid_flow
from mink_flow.evaluation import Protocol, SubmissionConfig, evaluate, write_submission

AV2_NAMES = {
    "three_way_epe": "EPE 3-Way Average",
    "fg_dynamic_epe": "EPE/Foreground/Dynamic",
    "fg_static_epe": "EPE/Foreground/Static",
    "bg_static_epe": "EPE/Background/Static",
    "dynamic_iou": "Dynamic IoU",
}


@pytest.fixture(scope="module")
def scores(av2_pair, av2_prediction):
    return evaluate([av2_pair], lambda pair: av2_prediction, Protocol(preset="argoverse2")).scores


def test_three_way_epe_and_dynamic_iou_match_av2_package(av2_pair, av2_prediction, scores):
    reference = pytest.importorskip("av2.evaluation.scene_flow.eval")
    pandas = pytest.importorskip("pandas")
    scan = av2_pair.source
    box_distance = np.abs(scan.points[:, :2]).max(1)
    results = reference.compute_metrics(
        av2_prediction.flow,
        av2_prediction.dynamic,
        av2_pair.flow,
        scan.labels,
        is_dynamic=np.linalg.norm(av2_pair.flow - compute_rigid_flow(av2_pair.ego_motion, scan.points), axis=1) >= 0.05,
        is_close=box_distance <= 35,
        is_valid=(box_distance <= 50) & ~scan.ground & np.isfinite(av2_pair.flow[:, 0]),
        metric_categories=reference.constants.FOREGROUND_BACKGROUND_BREAKDOWN,
    )
    columns = {getattr(name, "value", name): values for name, values in results.items()}
    expected = reference.results_to_dict(pandas.DataFrame(columns))
    for name, reference_name in AV2_NAMES.items():
        assert scores[name] == pytest.approx(expected[reference_name], rel=1e-9)


def test_av2_package_scores_submission_like_evaluate(samples, av2_log, av2_prediction, scores, tmp_path):
    """Only the archive comes from mink-flow; the loader, masks, labels and scorer are those of the av2 package."""
    reference = pytest.importorskip("av2.evaluation.scene_flow.eval")
    from av2.evaluation.scene_flow.make_annotation_files import make_annotation_files
    from av2.evaluation.scene_flow.make_mask_files import make_mask_files
    from av2.evaluation.scene_flow.make_submission_archive import validate

    masks, archive = tmp_path / "masks.zip", tmp_path / "submission.zip"
    make_mask_files(str(masks), str(samples), "av2", "val")
    make_annotation_files(str(tmp_path / "truth"), str(masks), str(samples), "av2", "val")
    write_submission(av2_log, lambda pair: av2_prediction, archive, SubmissionConfig(version=1, masks=masks))
    with ZipFile(archive) as opened:
        opened.extractall(tmp_path / "submission")
    validate(tmp_path / "submission", masks)
    expected = reference.results_to_dict(reference.evaluate_zip(tmp_path / "truth", archive))
    for name, reference_name in AV2_NAMES.items():
        assert scores[name] == pytest.approx(expected[reference_name], abs=1e-4)  # The archive stores float16.


def test_normalized_epe_matches_bucketed_package(av2_pair, av2_prediction, scores, tmp_path):
    structures = pytest.importorskip("bucketed_scene_flow_eval.datastructures")
    from bucketed_scene_flow_eval.datasets.argoverse2.argoverse_scene_flow import CATEGORY_MAP
    from bucketed_scene_flow_eval.datasets.argoverse2.av2_metacategories import BUCKETED_METACATAGORIES
    from bucketed_scene_flow_eval.eval import BucketedEPEEvaluator

    scan = av2_pair.source
    points = scan.points.astype(np.float64)
    ego_flow = compute_rigid_flow(av2_pair.ego_motion, points)
    valid = ~scan.ground & np.isfinite(av2_pair.flow[:, 0])
    pose = structures.PoseInfo(structures.SE3.identity(), structures.SE3.identity())
    frame = structures.TimeSyncedSceneFlowFrame(
        pc=structures.SupervisedPointCloudFrame(
            structures.PointCloud(points), pose, valid, (scan.labels - 1).astype(structures.SemanticClassId)
        ),
        auxillary_pc=None,
        rgbs=structures.RGBFrameLookup.empty(),
        log_id="log",
        log_idx=0,
        log_timestamp=0,
        flow=structures.EgoLidarFlow(av2_pair.flow - ego_flow, valid),
    )
    evaluator = BucketedEPEEvaluator(CATEGORY_MAP, output_path=tmp_path, meta_class_lookup=BUCKETED_METACATAGORIES)
    evaluator.eval(structures.EgoLidarFlow(av2_prediction.flow - ego_flow, valid), frame)
    expected = evaluator.compute_results(save_results=False)

    for name, errors in expected.items():
        name = name.lower().removesuffix("s")
        np.testing.assert_allclose((scores[f"static_epe/{name}"], scores[f"normalised_epe/{name}"]), errors, rtol=1e-9)
    means = np.nanmean(list(expected.values()), axis=0)
    assert (scores["static_epe"], scores["normalised_epe"]) == pytest.approx(means, rel=1e-9)
