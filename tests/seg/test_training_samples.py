"""Partial labels, the loss, and the augmentation of supervised training."""

import numpy as np
import pytest
import torch

from mink_core.datasets import FolderConfig
from mink_core.datasets.av2 import CATEGORIES
from mink_core.datasets.partial_labels import PartialLabel
from mink_core.errors import InputError
from mink_core.scan import UNKNOWN, Scan
from mink_core.training.config import load_config
from mink_seg import LabelMap
from mink_seg.config import SegmentationRunConfig
from mink_seg.data import LabeledData, TrainingLabels
from mink_seg.labels.label_map import IGNORED
from mink_seg.models.voxels import VoxelModelConfig
from mink_seg.training.losses import compute_segmentation_loss
from mink_seg.training.mixing import mix_scans, warp_points
from mink_seg.training.sampler import compute_instance_weights, preprocess_lazily
from mink_seg.training.semantic import SemanticTask

CLASSES = LabelMap.load("semantickitti19")
SMALL_DATASET = "{kind: simulator, count: 2, simulator: {sensor: hdl32, columns: [256, 256], scene: city}}"


def create_task(*overrides):
    settings = ["classes=semantickitti19", f"data=[{{dataset: {SMALL_DATASET}}}]", "train.device=cpu", *overrides]
    return SemanticTask(load_config(SegmentationRunConfig, None, settings))


def create_ground_scan(z, label, seed):
    points = np.random.default_rng(seed).uniform((-20, -20, z), (20, 20, z), (20_000, 3)).astype(np.float32)
    ones = np.ones(len(points), np.int16)
    return Scan(points, labels=label * ones, instances=ones, foreground=0 * ones)


def test_partial_ids_are_class_sets_in_training_and_ignored_otherwise(tmp_path):
    ids = [10, PartialLabel.RIDER, 99, 0]
    np.savez(tmp_path / "0.npz", points=np.ones((4, 3)), labels=np.array(ids))
    data = LabeledData(dataset=FolderConfig(root=tmp_path, steps=()))
    assert data.open(CLASSES)[0].labels.tolist() == [0, IGNORED, IGNORED, IGNORED]

    scan = data.open(CLASSES, with_partial_labels=True)[0]
    allowed = [set(np.array(CLASSES.names)[row]) for row in TrainingLabels(CLASSES).allowed_classes[scan.labels[:3]]]
    assert allowed == [{"car"}, {"bicyclist", "motorcyclist"}, set(CLASSES.names) - set(CLASSES.foreground)]
    assert scan.labels[3] == IGNORED
    assert scan.foreground.tolist() == [1, 1, 0, UNKNOWN]


def test_every_argoverse_category_has_a_training_label():
    training_labels = TrainingLabels(CLASSES)
    labels = training_labels.map_ids(np.arange(len(CATEGORIES)), "av2", "The labels")
    names = {category: training_labels.names[label] for category, label in zip(CATEGORIES, labels, strict=True)}
    assert [names[key] for key in ("NONE", "PEDESTRIAN", "BOX_TRUCK")] == ["ignored_background", "person", "truck"]


def test_partial_label_loss_is_the_log_of_the_summed_probability():
    allowed_classes = torch.cat([torch.eye(3, dtype=torch.bool), torch.tensor([[True, True, False]])])
    logits = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]).log().requires_grad_()
    loss = compute_segmentation_loss(logits, torch.tensor([3, IGNORED]), allowed_classes)
    loss.backward()
    assert loss.item() == pytest.approx(-np.log(0.8))
    assert logits.grad.sign().tolist() == [[-1, -1, 1], [0, 0, 0]]


def test_loss_without_labeled_cells_is_zero():
    assert compute_segmentation_loss(torch.ones(2, 3), torch.full((2,), IGNORED)).item() == 0


def test_loss_reads_no_value_on_the_host():
    logits = torch.empty(5, 3, device="meta")
    assert compute_segmentation_loss(logits, torch.empty(5, dtype=torch.int16, device="meta")).shape == ()


def test_small_instances_get_larger_weights():
    points = np.column_stack([np.arange(600) * 0.2 + 2.1, np.zeros((600, 2))])
    instances = np.repeat([5, 9, 0], [25, 400, 175])
    weights = compute_instance_weights(VoxelModelConfig().project_points(points), instances)
    assert weights[[0, 25, 425]].tolist() == [2, 0.5, 1]


@pytest.mark.parametrize("seed", range(4))
def test_mix_scans_fills_disjoint_regions_on_one_ground_level(seed):
    scans = create_ground_scan(-1.7, 8, seed=0), create_ground_scan(0.2, 16, seed=1)
    mixed = mix_scans(*scans, 0.0, 360, np.random.default_rng(seed))
    assert set(zip(mixed.labels.tolist(), mixed.instances.tolist(), strict=True)) == {(8, 1), (16, 2)}
    np.testing.assert_allclose(mixed.points[:, 2], -1.7, atol=1e-4)
    assert len(mixed.points) == pytest.approx(20_000, rel=0.1)


def test_warp_points_changes_lengths_by_the_given_strain():
    segment, rng = np.float32([[5, 3, 0], [5.1, 3, 0]]), np.random.default_rng(0)
    strains = [np.diff(warp_points(segment, 0.05, rng)[:, 0]) / 0.1 - 1 for _ in range(400)]
    assert np.std(strains) == pytest.approx(0.05, rel=0.15)


def test_scan_cache_loads_each_scan_once(simulated_scans, tmp_path):
    scans = list(simulated_scans)
    cached_scans = preprocess_lazily(scans, tmp_path / "cache")
    first, scans[0] = cached_scans[0], None
    np.testing.assert_array_equal(cached_scans[0].points, first.points)
    np.testing.assert_array_equal(cached_scans[0].labels, first.labels)


def test_keep_foreground_leaves_only_foreground_cells():
    task = create_task("augment.keep_foreground=1", "augment.thin=0", "mix=1", "paste=20", "warp=0.05")
    sample = task.prepare(task.sources[0].samples[0], np.random.default_rng(0))
    assert np.array(CLASSES.foreground_flags)[sample.labels].all()


def test_unknown_class_in_paste_weights_is_rejected():
    with pytest.raises(InputError, match="paste_weights has pedestrian"):
        create_task("paste=1", "paste_weights={pedestrian: 1}")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"foreground": ["cat"]}, "foreground lists cat"),
        ({"foreground": ["a", "b"]}, "every class"),
        ({"ignored_background": {"mine": [3]}}, "mine id 3"),
    ],
)
def test_label_map_rejects_invalid_foreground_settings(setting, message):
    with pytest.raises(ValueError, match=message):
        LabelMap(output="mine", classes={"a": {"mine": [1]}, "b": {"mine": [2]}}, **setting)
