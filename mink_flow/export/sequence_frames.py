"""The scans of a finished run, each with its pose, flow and moving-object labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from mink_core.cli.manifest import Manifest
from mink_core.cli.progress import track_progress
from mink_core.geometry.transforms import invert_transform
from mink_core.io.series import ScanSeries
from mink_flow.config import MAX_DT_S
from mink_flow.result import FlowResult, read_result_arrays
from mink_flow.saved import PAIR_FILE

UNLABELED, STATIC, MOVING = 0, 9, 251
"""SemanticKITTI's label ids for moving-object segmentation."""
_MAX_PROPAGATION_DISTANCE_M = 0.4


@dataclass(frozen=True)
class SequenceFrame:
    scan_index: int
    """The index in the recording, including skipped scans."""
    name: str
    time: float
    world_from_scan: np.ndarray
    """(4, 4). Without input poses, the world is the frame of the first scan."""
    points: np.ndarray
    """(N, 3) in meters, in the scan's frame."""
    result: FlowResult | None
    """The flow to the next scan. None for the last scan, and for a pair without an estimate."""
    labels: np.ndarray
    """(N,) UNLABELED, STATIC or MOVING."""


def iterate_sequence_frames(directory: Path, manifest: Manifest, series: ScanSeries) -> Iterator[SequenceFrame]:
    """Yield the scans of `manifest` that were not skipped, with at most two in memory."""
    used_records = [(index, record) for index, record in enumerate(manifest.records) if not record.skipped]
    series_indices = {name: index for index, name in enumerate(series.names)}
    world_from_scan, ego_motion, frame = np.eye(4), np.eye(4), None
    for scan_index, record in track_progress(used_records, "Exporting"):
        series_index, result = series_indices[record.name], None
        if scan_index == used_records[-1][0]:
            points = series[series_index].points
        else:
            arrays = read_result_arrays(directory / PAIR_FILE.format(record.name))
            points, result = arrays["source"], FlowResult.from_arrays(arrays)
        if series.poses is not None:
            world_from_scan = series.poses[series_index]
        known_result = result if result and result.known else None
        labels = _compute_labels(points, known_result, previous_frame=frame)
        frame = SequenceFrame(scan_index, record.name, record.time, world_from_scan, points, known_result, labels)
        yield frame
        # A pair without an estimate repeats the last ego-motion. Across a longer gap, the sensor is assumed static.
        if known_result:
            ego_motion = known_result.ego_motion
        elif not (result and result.dt <= MAX_DT_S):
            ego_motion = np.eye(4)
        world_from_scan = world_from_scan @ invert_transform(ego_motion)


def _compute_labels(points: np.ndarray, result: FlowResult | None, previous_frame: SequenceFrame | None) -> np.ndarray:
    finite_mask = np.isfinite(points).all(1)
    labels = np.full(len(points), UNLABELED)
    if result:
        labels[finite_mask] = np.where(result.dynamic[finite_mask], MOVING, STATIC)
    elif previous_frame and previous_frame.result:
        dynamic_mask = _propagate_dynamic_mask(previous_frame.points, previous_frame.result, points[finite_mask])
        labels[finite_mask] = np.where(dynamic_mask, MOVING, STATIC)
    return labels


def _propagate_dynamic_mask(source: np.ndarray, result: FlowResult, target: np.ndarray) -> np.ndarray:
    """Give each point of `target` (M, 3) the dynamic flag of the nearest warped point of `source` (N, 3).

    Returns (M,) bool, False where no warped point is within _MAX_PROPAGATION_DISTANCE_M.
    """
    source_indices = np.flatnonzero(np.isfinite(result.flow[:, 0]))
    warped = source[source_indices] - result.sensor + result.flow[source_indices]
    tree = KDTree(warped, balanced_tree=False)
    _, nearest_indices = tree.query(target - result.sensor, distance_upper_bound=_MAX_PROPAGATION_DISTANCE_M)
    return np.append(result.dynamic[source_indices], False)[nearest_indices]
