"""The samples of supervised training: cached preprocessing, copy-paste, scan mixing and augmentation."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mink_core.datasets.dataset import LazySequence
from mink_core.io.atomic import atomic_write
from mink_core.scan import Scan
from mink_core.training.data import WeightedMixtureDataset
from mink_core.training.distributed import unwrap_result
from mink_seg.config import SegmentationRunConfig
from mink_seg.labels.label_map import IGNORED
from mink_seg.models.cells import Projection, Projector
from mink_seg.training.copy_paste import ObjectBank
from mink_seg.training.mixing import mix_scans, warp_points
from mink_seg.training.samples import crop_to_sector, preprocess_labeled_scan, select_valid_points

_REFERENCE_CELL_COUNT = 100
"""An instance with this many cells has a weight of 1. At 0.2 m, that is a pedestrian at close range."""
_INSTANCE_WEIGHT_LIMITS = (0.5, 3.0)
_MIN_FOREGROUND_POINT_COUNT = 300


class TrainingSample(NamedTuple):
    """The M cells of one scan, in small dtypes, because a worker sends them to the training process."""

    keys: np.ndarray
    """(M,) as `Cells.keys`."""
    input_features: np.ndarray
    """(M, input channels) float16."""
    labels: np.ndarray
    """(M,) int16 indices of `TrainingLabels`, or IGNORED."""
    weights: np.ndarray
    """(M,) float16 loss weights."""


@dataclass(frozen=True)
class TrainingSampler:
    """The `prepare` function of supervised training. Its scans are preprocessed."""

    config: SegmentationRunConfig
    project_points: Projector
    object_bank: ObjectBank | None
    all_scans: WeightedMixtureDataset
    """The source of the second scan of a mix."""
    background_label: int
    """The partial label that allows every background class."""

    def __call__(self, scan: Scan, rng: np.random.Generator) -> TrainingSample:
        scan = self.augment_scan(scan, rng)
        assert scan.labels is not None
        # The airborne returns of the augmentation are background without a class.
        labels = np.where((scan.labels == IGNORED) & (scan.foreground == 0), self.background_label, scan.labels)
        projection = self.project_points(scan.points, scan.pixels).assign_labels(labels)
        cells, weights = projection.cells, compute_instance_weights(projection, scan.instances)
        return TrainingSample(
            cells.keys, cells.input_features.astype(np.float16), cells.labels.astype(np.int16), weights
        )

    def augment_scan(self, scan: Scan, rng: np.random.Generator) -> Scan:
        config = self.config
        azimuth_rad = rng.uniform(-np.pi, np.pi)
        scan = crop_to_sector(scan, azimuth_rad, config.sector)
        if self.object_bank:
            scan = self.object_bank.paste_objects(scan, config.paste, rng)
        if rng.random() < config.mix:
            other_scan = unwrap_result(self.all_scans[(int(rng.integers(2**62)),)])
            scan = mix_scans(scan, other_scan, azimuth_rad, config.sector, rng)
        scan = config.augment.augment_scan(scan, rng)
        if rng.random() < config.augment.keep_foreground:
            foreground_indices = np.flatnonzero(scan.foreground == 1)
            scan = scan.select(foreground_indices) if len(foreground_indices) >= _MIN_FOREGROUND_POINT_COUNT else scan
        if config.warp:
            scan = replace(scan, points=warp_points(scan.points, config.warp, rng))
        return select_valid_points(scan)  # Scaling can move an outlier out of range.


def compute_instance_weights(projection: Projection, point_instances: np.ndarray | None) -> np.ndarray:
    """Return (M,) float16 weights that fall with the square root of the cell count of each cell's instance.

    `point_instances` is (N,), with 0 for no instance, whose weight is 1.
    """
    weights = np.ones(len(projection.cells.keys), np.float16)
    if point_instances is not None:
        point_indices = np.flatnonzero(point_instances)
        cell_indices, first_points = np.unique(projection.point_to_cell[point_indices], return_index=True)
        cell_instances = point_instances[point_indices[first_points]]
        _, instance_indices, cell_counts = np.unique(cell_instances, return_inverse=True, return_counts=True)
        weights[cell_indices] = np.sqrt(_REFERENCE_CELL_COUNT / cell_counts).clip(*_INSTANCE_WEIGHT_LIMITS)[
            instance_indices
        ]
    return weights


def preprocess_lazily(scans: Sequence[Scan], cache_directory: Path | None) -> Sequence[Scan]:
    """Return a lazy view of the preprocessed `scans`. All processes share the files in `cache_directory`."""
    if cache_directory is not None:
        cache_directory.mkdir()
    return LazySequence(partial(_load_preprocessed_scan, scans, cache_directory), range(len(scans)))


def _load_preprocessed_scan(scans: Sequence[Scan], cache_directory: Path | None, index: int) -> Scan:
    if cache_directory is None:
        return preprocess_labeled_scan(scans[index])
    path = cache_directory / f"{index}.pickle"
    if path.exists():
        return pickle.loads(path.read_bytes())
    scan = preprocess_labeled_scan(scans[index])
    with atomic_write(path, durable=False) as file:
        pickle.dump(scan, file, pickle.HIGHEST_PROTOCOL)
    return scan
