"""Data sets whose label IDs are mapped to the class indices of a label map."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from mink_core.config.base import Settings
from mink_core.datasets import DatasetConfig, FolderConfig
from mink_core.datasets.dataset import LazySequence
from mink_core.datasets.kitti import KittiLayoutConfig
from mink_core.datasets.partial_labels import CANDIDATE_IDS, PartialLabel
from mink_core.errors import InputError
from mink_core.scan import UNKNOWN, Scan
from mink_seg.labels.label_map import FOREGROUND_NUMBERING, IGNORED, LabelMap

_SEMANTICKITTI = "semantickitti"
_KINDS_WITH_SEMANTICKITTI_IDS = ("folder", "simulator")


@dataclass(frozen=True)
class TrainingLabels:
    """The L labels of supervised training: the C classes of `label_map`, followed by partial labels.

    A partial label allows a set of classes. There is one for `ignored_background`, and one for each `PartialLabel`.
    """

    label_map: LabelMap

    @property
    def names(self) -> tuple[str, ...]:
        partial_names = (PartialLabel(partial_id).name.lower() for partial_id in CANDIDATE_IDS)
        return (*self.label_map.names, "ignored_background", *partial_names)

    @property
    def background_label(self) -> int:
        """The partial label that allows every background class."""
        return len(self.label_map.names)

    @cached_property
    def allowed_classes(self) -> np.ndarray:
        """(L, C) bool. A partial label that has no class in the label map allows all, so it has no gradient."""
        class_ids = [set(ids.get(_SEMANTICKITTI, ())) for ids in self.label_map.classes.values()]
        partial_rows = np.array(
            [
                np.logical_not(self.label_map.foreground_flags),
                *([not ids.isdisjoint(candidates) for ids in class_ids] for candidates in CANDIDATE_IDS.values()),
            ]
        )
        return np.vstack([np.eye(len(class_ids), dtype=bool), partial_rows | ~partial_rows.any(1, keepdims=True)])

    @cached_property
    def foreground(self) -> np.ndarray:
        """(L + 1,) int8: the `Scan.foreground` of each label. Index -1 is IGNORED."""
        flags = np.array(self.label_map.foreground_flags)
        can_be_foreground, can_be_background = self.allowed_classes @ flags, self.allowed_classes @ ~flags
        values = np.where(can_be_foreground & can_be_background, UNKNOWN, can_be_foreground)
        return np.append(values, UNKNOWN).astype(np.int8)

    def map_ids(self, ids: np.ndarray, numbering: str, origin: str) -> np.ndarray:
        """Return the (N,) label, or IGNORED, of each of the (N,) `ids`. `origin` is for error messages."""
        label_by_id = dict.fromkeys(self.label_map.ignored_background.get(numbering, ()), self.background_label)
        if numbering == _SEMANTICKITTI:
            listed_ids = self.label_map.list_ids(numbering)
            partial_labels = enumerate(CANDIDATE_IDS, self.background_label + 1)
            label_by_id |= {partial_id: label for label, partial_id in partial_labels if partial_id not in listed_ids}
        return self.label_map.map_ids_to_classes(ids, numbering, origin, label_by_id)


class LabeledData(Settings):
    dataset: DatasetConfig
    numbering: str | None = None
    """The label map's name for the data set's IDs. Default: `kind`, or semantickitti for `folder` and `simulator`."""

    def open(self, label_map: LabelMap, with_partial_labels: bool = False) -> Sequence[Scan]:
        """Return scans whose `labels` are (N,) class indices of `label_map`, or IGNORED.

        With `with_partial_labels`, they are the indices of `TrainingLabels`. `foreground` follows the labels.
        """
        kind = self.dataset.kind
        default_numbering = _SEMANTICKITTI if kind in _KINDS_WITH_SEMANTICKITTI_IDS else kind
        numbering = self.numbering or (FOREGROUND_NUMBERING if label_map.is_binary else default_numbering)
        scans = self._open_scans(label_map, numbering)
        load_scan = partial(_load_mapped_scan, scans, TrainingLabels(label_map), numbering, kind, with_partial_labels)
        mapped_scans = LazySequence(load_scan, range(len(scans)))
        list(mapped_scans[:1])  # Reject missing labels and a mismatched label map before any work starts.
        return mapped_scans

    def _open_scans(self, label_map: LabelMap, numbering: str) -> Sequence[Scan]:
        """Open the scans. If the label map defines a custom numbering, it validates the IDs instead of the reader."""
        config = self.dataset
        if numbering == FOREGROUND_NUMBERING:
            return config.open().scans
        if isinstance(config, FolderConfig) and config.foreground_labels is None:
            config = config.model_copy(update={"foreground_labels": ()})
        if isinstance(config, KittiLayoutConfig):
            mapped_ids = np.array(label_map.list_ids(numbering), int)
            if numbering != config.kind or len(config.NUMBERING.find_undefined_ids(mapped_ids)):
                return config.open_with_custom_numbering().scans
        return config.open().scans


class TrainingData(LabeledData):
    weight: NonNegativeFloat = 1.0
    """The relative probability of sampling from this data set."""
    paste_scans: NonNegativeInt = 24
    """The maximum number of evenly spaced scans from which `paste` takes objects."""


def _load_mapped_scan(
    scans: Sequence[Scan], training_labels: TrainingLabels, numbering: str, kind: str, with_partial_labels: bool,
    index: int,
) -> Scan:  # fmt: skip
    scan, name = scans[index], f"scan {index} of the {kind} data set"
    if numbering == FOREGROUND_NUMBERING:
        if scan.foreground is None:
            raise InputError(f"Foreground segmentation needs labels, but {name} has no labels.")
        labels = scan.foreground.astype(np.int16)
    else:
        if scan.labels is None:
            raise InputError(f"There are no class labels for {name}.")
        labels = training_labels.map_ids(scan.labels, numbering, f"The labels of {name}")
    foreground = training_labels.foreground.take(labels)
    if not with_partial_labels:
        labels[labels >= len(training_labels.label_map.names)] = IGNORED
    return Scan(scan.points, labels=labels, instances=scan.instances, foreground=foreground, pixels=scan.pixels)
