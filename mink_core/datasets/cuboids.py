"""Tracked 3D boxes, and the per-point labels and flow derived from them."""

from dataclasses import dataclass, replace

import numpy as np

from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, transform_points
from mink_core.scan import UNKNOWN, Scan, ScanPair

BOX_MARGIN_M = (0.2, 0.2, 0.0)
"""Added to length, width and height, as in Argoverse 2, because annotated boxes exclude some surface points."""


@dataclass(frozen=True)
class Cuboid:
    track_id: int
    """Positive, and constant over the recording."""
    class_id: int
    scan_from_box: np.ndarray
    size: np.ndarray
    """(3,) length, width and height in meters."""

    def find_interior_points(self, points: np.ndarray) -> np.ndarray:
        """Return the indices of the (N, 3) `points`, in the scan frame, that lie inside the enlarged box."""
        half_size = (self.size + BOX_MARGIN_M) / 2
        x_offsets = np.abs(points[:, 0] - float(self.scan_from_box[0, 3]))
        candidate_indices = np.flatnonzero(x_offsets <= np.linalg.norm(half_size))
        box_from_scan = invert_transform(self.scan_from_box)
        box_points = transform_points(box_from_scan, points[candidate_indices].astype(np.float64))
        return candidate_indices[(np.abs(box_points) <= half_size).all(1)]


def attach_cuboid_labels(scan: Scan, cuboids: list[Cuboid]) -> Scan:
    """Return `scan` with each box's points as foreground, with its class and track. The last overlapping box wins."""
    labels, instances = np.zeros(len(scan.points), np.int32), np.zeros(len(scan.points), np.int64)
    for cuboid in cuboids:
        point_indices = cuboid.find_interior_points(scan.points)
        labels[point_indices], instances[point_indices] = cuboid.class_id, cuboid.track_id
    return replace(scan, labels=labels, instances=instances, foreground=(instances > 0).astype(np.int8))


def compute_cuboid_flow(
    pair: ScanPair, source_cuboids: list[Cuboid], target_cuboids: list[Cuboid]
) -> np.ndarray | None:
    """Return (N, 3) flow in meters: the box's motion inside a box, the ego flow elsewhere, NaN if the track ends."""
    if pair.ego_motion is None or pair.source.instances is None:
        return None
    points = pair.source.points
    flow = compute_rigid_flow(pair.ego_motion, points)
    flow[pair.source.foreground == UNKNOWN] = np.nan
    target_from_box = {cuboid.track_id: cuboid.scan_from_box for cuboid in target_cuboids}
    for cuboid in source_cuboids:
        point_indices = np.flatnonzero(pair.source.instances == cuboid.track_id)
        if cuboid.track_id in target_from_box:
            target_from_source = target_from_box[cuboid.track_id] @ invert_transform(cuboid.scan_from_box)
            flow[point_indices] = compute_rigid_flow(target_from_source, points[point_indices])
        else:
            flow[point_indices] = np.nan
    return flow
