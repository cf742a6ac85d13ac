"""A recording whose ground truth comes from tracked boxes that cover only a part of each scan."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mink_core.datasets.cuboids import Cuboid, attach_cuboid_labels, compute_cuboid_flow
from mink_core.datasets.recording import Recording
from mink_core.errors import InputError
from mink_core.io.scans import read_scan
from mink_core.scan import UNKNOWN, Scan, ScanPair

BOX_CLASSES = ("background", "vehicle", "pedestrian", "cyclist", "other")
"""`Scan.labels` are indices into this tuple. They are 0 where `Scan.foreground` is UNKNOWN."""
BOUNDARY_WIDTH_M = 0.3
"""Points outside a box but this close to it may belong to the object or to the background."""
GROUND_CLEARANCE_M = 0.25
"""Points inside a box but this close to its bottom may belong to the object or to the ground."""


@dataclass(frozen=True, eq=False)
class BoxRecording(Recording):
    scan_paths: list[Path]
    cuboids: dict[int, list[Cuboid]] | None
    """The boxes of each frame number that has any. None if annotations are not used."""

    @abstractmethod
    def compute_annotated_mask(self, points: np.ndarray, scan_index: int) -> np.ndarray:
        """Return the (N,) mask of the (N, 3) scan-frame `points` where every movable object has a box."""

    def get_cuboids(self, scan_index: int) -> list[Cuboid]:
        return (self.cuboids or {}).get(int(self.frame_numbers[scan_index]), [])

    def get_scan_name(self, scan_index: int) -> str:
        return self.scan_paths[scan_index].stem

    def read_scan(self, scan_index: int) -> Scan:
        scan = read_scan(self.scan_paths[scan_index])
        if self.cuboids is None:
            return scan
        cuboids = self.get_cuboids(scan_index)
        scan = attach_cuboid_labels(scan, [_resize_cuboid(cuboid, 0, -GROUND_CLEARANCE_M) for cuboid in cuboids])
        unknown_mask = ~self.compute_annotated_mask(scan.points, scan_index)
        background_mask = np.asarray(scan.foreground == 0)
        for cuboid in cuboids:
            nearby_indices = _resize_cuboid(cuboid, BOUNDARY_WIDTH_M, 0).find_interior_points(scan.points)
            unknown_mask[nearby_indices] |= background_mask[nearby_indices]
        return replace(
            scan,
            labels=scan.labels * ~unknown_mask,
            instances=scan.instances * ~unknown_mask,
            foreground=np.where(unknown_mask, UNKNOWN, ~background_mask).astype(np.int8),
        )

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        return compute_cuboid_flow(pair, self.get_cuboids(source_index), self.get_cuboids(target_index))


def add_cuboid(frame_cuboids: list[Cuboid], cuboid: Cuboid, location: str) -> None:
    """Validate `cuboid` and append it to the boxes of its frame. `location` names its line in error messages."""
    if not (np.isfinite(cuboid.scan_from_box).all() and np.isfinite(cuboid.size).all()):
        raise InputError(f"{location} has a position, size or rotation that is missing or not finite.")
    if (cuboid.size <= 0).any():
        raise InputError(f"{location} has length, width and height {cuboid.size.tolist()}, which must be positive.")
    if any(other.track_id == cuboid.track_id for other in frame_cuboids):
        raise InputError(f"{location} has the same frame and track ID as an earlier line.")
    frame_cuboids.append(cuboid)


def _resize_cuboid(cuboid: Cuboid, side_and_top_margin_m: float, bottom_margin_m: float) -> Cuboid:
    """Return `cuboid` with its faces moved outward by the margins."""
    scan_from_box = cuboid.scan_from_box.copy()
    scan_from_box[:3, 3] += scan_from_box[:3, 2] * (side_and_top_margin_m - bottom_margin_m) / 2
    margins = (2 * side_and_top_margin_m, 2 * side_and_top_margin_m, side_and_top_margin_m + bottom_margin_m)
    return replace(cuboid, scan_from_box=scan_from_box, size=cuboid.size + margins)
