"""Scene flow with a segmenter that has a semantic head."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mink_core.errors import InputError
from mink_core.preprocessing.pipeline import preprocess_scan
from mink_core.training.config import load_config
from mink_core.training.loop import train
from mink_flow import FlowEstimator, FlowResult
from mink_flow.objects import attach_semantic_labels
from mink_flow.result import RigidObject
from mink_flow.training.adaptation import FlowAdaptationConfig, FlowAdaptationTask
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask
from mink_seg import LabelMap, Segmenter
from mink_seg.models.semantic import SemanticConfig, SemanticNetwork
from mink_seg.models.voxels import VoxelModelConfig

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/0.2.0"
SMALL_DATASET = "{kind: simulator, count: 1, simulator: {sensor: hdl32, columns: [200, 200], scene: city}}"
CLASSES = LabelMap.load("semantickitti19")


def load_flow_config(*overrides):
    return load_config(FlowRunConfig, None, [f"data=[{{dataset: {SMALL_DATASET}}}]", "train.device=cpu", *overrides])


@pytest.fixture(scope="module")
def segmenter_path(tmp_path_factory):
    """Random weights, scaled so that the predicted classes vary."""
    torch.manual_seed(0)
    network = SemanticNetwork(SemanticConfig(classes=CLASSES, model=VoxelModelConfig(extra_features=("roughness",))))
    with torch.no_grad():
        network.head.weight *= 100
        network.head.bias.zero_()
    network.save(path := tmp_path_factory.mktemp("weights") / "segmenter.safetensors")
    return path


@pytest.fixture(scope="module")
def flow_path(segmenter_path):
    path = segmenter_path.with_name("flow.safetensors")
    FlowTask(load_flow_config("start_from=sim", f"segmenter={segmenter_path}")).export(path)
    return path


def test_flow_result_has_the_segmenters_labels_from_one_backbone_pass_per_scan(segmenter_path, flow_path, pair):
    estimator, calls = FlowEstimator.load(flow_path, device="cpu", checks=False), []
    source = np.vstack([pair.source.points[::4], np.full((1, 3), np.nan, np.float32)])
    with estimator.network.background.backbone.register_forward_hook(lambda *_: calls.append(1)):
        result = estimator(source, pair.target.points[::4], pair.dt, pair.ego_motion)
    segmenter = Segmenter.load(segmenter_path, device="cpu")
    assert len(calls) == 2
    assert result.labels[-1] == 0
    assert len(np.unique(result.labels)) > 2
    assert (result.labels == segmenter(source)).mean() > 0.999
    expected_foreground = segmenter.predict_probabilities(source)[:, CLASSES.foreground_flags].sum(1)
    assert np.isclose(result.foreground, expected_foreground, atol=1e-3).mean() > 0.999


def test_object_class_prefers_foreground_classes_and_survives_saving(pair, tmp_path):
    scan = preprocess_scan(pair.source.points)
    voxel_classes = np.array([CLASSES.names.index(name) for name in ("road", "vegetation", "other-vehicle")])
    point_to_voxel = np.zeros(len(scan.points), np.int64)
    point_to_voxel[:20] = [1] * 17 + [2] * 3
    result = FlowResult.create_unknown(len(pair.source.points), 0.1)
    result.object_id[scan.point_indices[:20]] = [7] * 10 + [3] * 10
    result.objects.extend(RigidObject(id_, np.eye(4), *np.zeros((3, 3)), 0.0, 10, 1.0, True) for id_ in (7, 3))
    attach_semantic_labels(result, CLASSES, scan, point_to_voxel, voxel_classes).save(tmp_path / "result.npz")
    loaded = FlowResult.load(tmp_path / "result.npz")
    assert [item.class_name for item in loaded.objects] == ["vegetation", "other-vehicle"]
    assert loaded.labels[scan.point_indices[[0, 19, 20]]].tolist() == [70, 20, 40]


def test_weights_without_semantic_head_give_unlabeled_results(pair):
    estimator = FlowEstimator.load("sim", device="cpu", checks=False)
    result = estimator(pair.source.points[::2], pair.target.points[::2], pair.dt, pair.ego_motion)
    assert result.labels.shape == result.foreground.shape
    assert not result.labels.any()
    assert {item.class_name for item in result.objects} == {"unlabeled"}


def test_result_of_format_version_1_loads_as_unlabeled():
    result = FlowResult.load(FIXTURE_DIRECTORY / "predict_flow_finished/npz/000000.npz")
    assert result.labels.tolist() == [0] * len(result.flow)
    assert {item.class_name for item in result.objects} == {"unlabeled"}


def test_flow_training_and_adaptation_keep_the_semantic_head(flow_path, tmp_path):
    settings = [f"start_from={flow_path}", "train.steps=1", f"train.runs_folder={tmp_path}"]
    adaptation_settings = [f"data=[{{dataset: {SMALL_DATASET}}}]", f"target={SMALL_DATASET}", *settings]
    runs = [
        train(FlowTask, load_flow_config(*settings)).run,
        train(FlowAdaptationTask, load_config(FlowAdaptationConfig, None, adaptation_settings)).run,
    ]
    initial = FlowEstimator.load(flow_path, device="cpu").network.background
    for run in runs:
        trained = FlowEstimator.load(run.weights_file, device="cpu").network.background
        assert trained.config == initial.config
        assert not trained.head.bias.equal(initial.head.bias)


def test_segmenter_without_foreground_classes_is_rejected():
    with pytest.raises(InputError, match="label map with `foreground` classes"):
        FlowTask(load_flow_config(f"segmenter={FIXTURE_DIRECTORY / 'run_semantic/weights.safetensors'}"))
