"""Class ID numberings, their validation, and SemanticKITTI's `.label` file format."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.io.scans import translate_read_errors
from mink_core.scan import UNKNOWN, Scan, ScanPair

BYTES_PER_LABEL = 4
_GROUND_CELL_SIZE_M = 2.0
_MAX_GROUND_HEIGHT_M = 1.0
"""A ground point is at most this far above the lowest point of its bird's-eye-view cell."""
_MIN_GROUND_POINTS = 100
_MAX_PLAUSIBLE_ELEVATED_FRACTION = 0.02
_MIN_IMPLAUSIBLE_ELEVATED_FRACTION = 0.05


@dataclass(frozen=True)
class Numbering:
    """A data set's class IDs, grouped by their meaning for scene flow."""

    foreground: Sequence[int]
    """Classes that can move."""
    ignored: Sequence[int] = ()
    ground: Sequence[int] = ()
    static_foreground: Sequence[int] = ()
    """Foreground classes that are annotated as not moving."""
    name: str = "custom"
    valid_ids: Sequence[int] | None = None
    """Every ID that the data set defines. None accepts any ID."""

    def attach_labels(self, scan: Scan, labels: np.ndarray, path: Path) -> Scan:
        """Return `scan` with the (N,) class IDs `labels`, read from `path`, and their foreground and ground masks."""
        _require_label_count(path, labels.size, len(scan.points))
        labels = labels.astype(np.int32).ravel()
        foreground = np.where(np.isin(labels, self.ignored), UNKNOWN, np.isin(labels, self.foreground))
        ground = np.isin(labels, self.ground) if self.ground else None
        return replace(scan, labels=labels, foreground=foreground.astype(np.int8), ground=ground)

    def compute_static_flow(self, pair: ScanPair) -> np.ndarray | None:
        """Return (N, 3) flow in meters: the ego flow for source points of a static class, and NaN for the others."""
        source = pair.source
        if source.labels is None or pair.ego_motion is None:
            return None
        flow = compute_rigid_flow(pair.ego_motion, source.points)
        flow[(source.foreground != 0) & ~np.isin(source.labels, self.static_foreground)] = np.nan
        return flow

    def find_undefined_ids(self, labels: np.ndarray) -> np.ndarray:
        """Return the distinct values of `labels` that this numbering does not define, in ascending order."""
        return labels[:0] if self.valid_ids is None else np.unique(labels[~np.isin(labels, self.valid_ids)])

    def validate_ids(self, labels: np.ndarray | None, path: Path) -> None:
        """Raise InputError if the (N,) `labels` of the file `path` include an ID outside this numbering."""
        if labels is None or not len(undefined_ids := self.find_undefined_ids(labels)):
            return
        if matches := _find_matching_numberings(labels):
            remedy = f"Its IDs fit {' or '.join(f'`kind: {kind}`' for kind in matches)}."
        else:
            remedy = f"No other supported numbering defines id {undefined_ids[0]:g} and the file's other IDs."
        raise InputError(
            f"The labels of {path} contain {undefined_ids[0]:g}, which is not a {self.name} class, so they use "
            f"another numbering. {remedy} For a custom numbering, use `kind: folder` and set foreground_labels."
        )

    def validate_ground_classes(self, scan: Scan, path: Path) -> None:
        """Raise InputError if the ground classes of `scan` lie on the ground only under another numbering.

        This separates numberings whose IDs overlap, which `validate_ids` cannot do.
        """
        if scan.labels is None:
            return
        alternatives = {kind: other for kind, other in _find_matching_numberings(scan.labels).items() if other != self}
        if not alternatives:
            return
        scan = scan.select(np.isfinite(scan.points).all(1))
        elevated_mask = _compute_elevated_mask(scan.points)
        fraction = self._compute_elevated_fraction(scan, elevated_mask)
        for kind, other in alternatives.items():
            other_fraction = other._compute_elevated_fraction(scan, elevated_mask)
            if fraction >= _MIN_IMPLAUSIBLE_ELEVATED_FRACTION and other_fraction <= _MAX_PLAUSIBLE_ELEVATED_FRACTION:
                raise InputError(
                    f"The labels of {path} do not use the {self.name} numbering: {fraction:.0%} of the points of its "
                    f"ground classes are over {_MAX_GROUND_HEIGHT_M:g} m above the ground, against "
                    f"{other_fraction:.0%} under the {other.name} numbering. Set `kind: {kind}`."
                )

    def _compute_elevated_fraction(self, scan: Scan, elevated_mask: np.ndarray) -> float:
        """Return the fraction of ground-class points in `elevated_mask`, or NaN if there are too few to measure."""
        assert scan.labels is not None
        ground_mask = np.isin(scan.labels, self.ground)
        return float(elevated_mask[ground_mask].mean()) if ground_mask.sum() >= _MIN_GROUND_POINTS else np.nan


SEMANTICKITTI_IDS = (
    *(0, 1, 10, 11, 13, 15, 16, 18, 20, 30, 31, 32, 40, 44, 48, 49, 50, 51, 52, 60, 70, 71, 72, 80, 81, 99),
    *range(252, 260),
)
SEMANTICKITTI = Numbering(
    foreground=(*range(1, 40), *range(250, 260)),
    ignored=(0,),
    ground=(40, 44, 48, 49, 60, 72),
    static_foreground=range(1, 40),  # Moving objects have IDs 252 to 259.
    name="SemanticKITTI",
    valid_ids=SEMANTICKITTI_IDS,
)
SEMANTICPOSS = Numbering(
    foreground=(4, 5, 6, 7, 21),  # Person, group of people, rider, car, bike.
    ignored=(0, 1, 2, 3, 18, 19, 20),
    ground=(22,),
    name="SemanticPOSS",
    valid_ids=range(23),
)
SYNLIDAR = Numbering(
    foreground=(*range(1, 8), *range(12, 18)),
    ignored=(0,),
    ground=(8, 9, 10, 11, 22),
    name="SynLiDAR",
    valid_ids=range(33),
)
LABEL_FILE_NUMBERINGS = {"semantickitti": SEMANTICKITTI, "semanticposs": SEMANTICPOSS, "synlidar": SYNLIDAR}
"""The numberings that are published as `.label` files, by the `kind` of their reader."""


def attach_label_file(scan: Scan, path: Path, numbering: Numbering) -> Scan:
    """Return `scan` with a `.label` file: one uint32 per point, class ID in bits 0-15 and instance ID in bits 16-31."""
    with translate_read_errors(path):
        packed_labels = np.fromfile(path, "<u4")
    class_ids, instance_ids = packed_labels & 0xFFFF, packed_labels >> 16
    return replace(
        numbering.attach_labels(scan, class_ids, path), instances=compute_object_ids(class_ids, instance_ids)
    )


def compute_object_ids(class_ids: np.ndarray, instance_ids: np.ndarray) -> np.ndarray:
    """Return (N,) int64 IDs that are unique across classes, or 0 for no instance. Instances are numbered per class."""
    return np.where(instance_ids > 0, instance_ids.astype(np.int64) << 16 | class_ids, 0)


def validate_file_sizes(scan_path: Path, floats_per_point: int, label_path: Path | None, bytes_per_label: int) -> None:
    """Raise InputError for a truncated scan or a label file of the wrong length, without reading either file."""
    with translate_read_errors(scan_path):
        point_count, remainder = divmod(scan_path.stat().st_size, 4 * floats_per_point)
    if remainder:
        raise InputError(f"{scan_path} is truncated: its size is not a multiple of {4 * floats_per_point} bytes.")
    if label_path is not None:
        with translate_read_errors(label_path):
            _require_label_count(label_path, label_path.stat().st_size / bytes_per_label, point_count)


def _require_label_count(path: Path, label_count: float, point_count: int) -> None:
    if label_count != point_count:
        raise InputError(f"{path} has {label_count:.10g} labels, but its scan has {point_count} points.")


def _find_matching_numberings(labels: np.ndarray) -> dict[str, Numbering]:
    return {kind: other for kind, other in LABEL_FILE_NUMBERINGS.items() if not len(other.find_undefined_ids(labels))}


def _compute_elevated_mask(points: np.ndarray) -> np.ndarray:
    """Return the (N,) mask of the (N, 3) points that are too far above the lowest point of their cell to be ground."""
    cells = np.floor(points[:, :2] / _GROUND_CELL_SIZE_M)
    unique_cells, cell_indices = np.unique(cells[:, 0] + 1j * cells[:, 1], return_inverse=True)
    min_heights = np.full(len(unique_cells), np.inf)
    np.minimum.at(min_heights, cell_indices, points[:, 2])
    return points[:, 2] - min_heights[cell_indices] > _MAX_GROUND_HEIGHT_M
