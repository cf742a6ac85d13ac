"""A data set's scans without their labels, for domain adaptation."""

from collections.abc import Sequence
from functools import partial

from mink_core.datasets import DatasetConfig
from mink_core.datasets.dataset import LazySequence
from mink_core.scan import Scan


def remove_labels(config: DatasetConfig) -> DatasetConfig:
    """Return the configuration of the same data set without its label files, if it has any."""
    return config.model_copy(update={"labelled": False}) if "labelled" in type(config).model_fields else config


def open_unlabeled_scans(config: DatasetConfig) -> Sequence[Scan]:
    """Return scans that have only points and pixels. Label files are not opened and need not exist."""
    scans = remove_labels(config).open().scans
    return LazySequence(partial(_load_points, scans), range(len(scans)))


def _load_points(scans: Sequence[Scan], index: int) -> Scan:
    scan = scans[index]
    return Scan(scan.points, pixels=scan.pixels)
