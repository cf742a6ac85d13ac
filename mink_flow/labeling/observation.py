"""The networks' outputs for each scan of a drive, in a level frame with a pose."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from mink_core.cli.progress import track_progress
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform
from mink_core.io.series import ScanSeries
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.preprocessing.pipeline import preprocess_scan
from mink_core.scan import Scan
from mink_flow.result import FlowResult

logger = logging.getLogger(__name__)

MIN_OBSTACLE_HEIGHT_M = 0.25
"""A point below this height above the ground can be a ground point."""


@dataclass(frozen=True, eq=False)
class Observation:
    """The M distinct returns of one scan, in a level frame whose origin is near the sensor."""

    scan_index: int
    time: float
    segment_index: int
    """Increases after each pair without an ego-motion. Only poses of the same segment share a world frame."""
    world_from_level: np.ndarray
    points: np.ndarray
    """(M, 3) float32 in meters."""
    point_indices: np.ndarray
    """(M,): the input row of each point."""
    heights: np.ndarray
    """(M,) in meters above the local ground."""
    object_ids: np.ndarray
    """(M,): the flow stream's track id, or -1."""
    dynamic: np.ndarray
    """(M,) bool."""
    foreground: np.ndarray
    """(M,): the flow network's foreground probability."""
    class_probabilities: np.ndarray
    """(M, C) float16, from the segmenter."""


def observe_drive(
    series: ScanSeries,
    push_scan: Callable[[Scan, str], FlowResult | None],
    predict_probabilities: Callable[[np.ndarray], np.ndarray],
) -> Iterator[Observation]:
    """Yield an observation for each scan that has a flow estimate to the next usable scan.

    `push_scan` is that of a new flow stream. Only an invalid first scan raises InputError; later ones are skipped.
    """
    previous: tuple[int, Scan] | None = None
    segment_index, world_from_scan, level_from_scan = 0, None, None
    for scan_index in track_progress(range(len(series)), "Scans"):
        try:
            scan = series[scan_index]
            result = push_scan(scan, series.get_display_name(scan_index))
        except InputError as error:
            if previous is None:
                raise
            logger.warning(f"Skipped {series.names[scan_index]}: {error}")
            continue
        if previous and result and result.known:
            source_index, source = previous
            preprocessed = preprocess_scan(source, checks=False, previous_level_from_input=level_from_scan)
            level_from_scan, indices = preprocessed.level_from_input, preprocessed.point_indices
            world_from_scan = level_from_scan if world_from_scan is None else world_from_scan
            yield Observation(
                source_index,
                float(series.times[source_index]),
                segment_index,
                world_from_scan @ invert_transform(level_from_scan),
                preprocessed.points,
                indices,
                compute_height_above_ground(preprocessed.points),
                result.object_id[indices],
                result.dynamic[indices],
                result.foreground[indices],
                predict_probabilities(source.points)[indices].astype(np.float16),
            )
            world_from_scan = world_from_scan @ invert_transform(result.ego_motion)
        elif previous:
            segment_index, world_from_scan = segment_index + 1, None
        previous = scan_index, scan
