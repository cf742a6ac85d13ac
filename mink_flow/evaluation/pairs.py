"""Opening and validating the pairs of a data set."""

from collections.abc import Sequence

from mink_core.datasets import DatasetConfig, check_poses
from mink_core.datasets.selection import subsample_pairs
from mink_core.errors import InputError
from mink_core.scan import ScanPair
from mink_flow.evaluation.classes import require_dataset_numbering
from mink_flow.evaluation.protocol import Protocol


def open_pairs(config: DatasetConfig) -> Sequence[ScanPair]:
    """Return all pairs of a data set, after checking that its poses align its scans."""
    dataset = config.open()
    if not dataset.pairs:
        raise InputError(f"The {config.kind} data set has no pairs of scans.")
    has_exact_poses = config.exact_poses if config.kind == "plugin" else config.kind == "simulator"
    if not has_exact_poses:
        check_poses(dataset)
    return dataset.pairs


def open_validation_pairs(config: DatasetConfig, protocol: Protocol) -> Sequence[ScanPair]:
    """Return the pairs that `protocol` scores: one in `protocol.every` of each recording, starting at its first."""
    require_dataset_numbering(protocol.classes, config.kind)
    return subsample_pairs(open_pairs(config), protocol.every)
