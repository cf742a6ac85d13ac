"""Range-image rows and columns from the sensor's own rings and columns.

Beams are not evenly spaced in elevation and do not share an origin, so a spherical projection puts two beams in some
rows and none in others. One row per ring leaves only the pixels empty for which the sensor has no return.
"""

import numpy as np

from mink_core.scan import UNKNOWN

_MAX_BACKWARD_STEP_RAD = 0.35
"""Parallax moves a near return backward in azimuth within its ring. A larger backward step starts the next ring."""
_MAX_COLUMN_DIFFERENCE = 2
"""In pixels: the limit on the median difference between stored columns and the columns of the azimuths."""


def infer_rings(azimuths_rad: np.ndarray) -> np.ndarray:
    """Return the (N,) number of revolutions from each of the (N,) `azimuths_rad` to the last one.

    This is the ring index if the points are stored ring by ring. Any other order gives too few or too many rings for
    `assign_ring_rows`.
    """
    steps_rad = np.diff(azimuths_rad.astype(np.float64), append=azimuths_rad[-1])
    if 2 * np.count_nonzero(steps_rad < 0) > len(steps_rad):
        steps_rad = -steps_rad
    steps_rad = (steps_rad + _MAX_BACKWARD_STEP_RAD) % (2 * np.pi) - _MAX_BACKWARD_STEP_RAD
    # Half a step is added, so that rounding does not decide the ring of a point at the azimuth of the last one.
    angles_rad = np.cumsum(steps_rad[::-1])[::-1] + np.median(steps_rad) / 2
    return (angles_rad / (2 * np.pi)).clip(0).astype(np.int64)


def assign_ring_rows(rings: np.ndarray, elevations: np.ndarray, row_count: int) -> np.ndarray | None:
    """Return the (N,) rows of the (N,) `rings`, in the order of their mean `elevations`, the lowest in the last row.

    A ring without points keeps an empty row. Returns None unless the ring count is over half of `row_count`, and at
    most `row_count`: otherwise objects would not have the height in pixels that the network was trained on.
    """
    rings = rings - rings.min()
    ring_count = int(rings.max()) + 1
    if not row_count / 2 < ring_count <= row_count:
        return None
    point_counts = np.bincount(rings)
    occupied_rings = np.flatnonzero(point_counts)
    mean_elevations = np.bincount(rings, elevations)[occupied_rings] / point_counts[occupied_rings]
    ring_elevations = np.interp(np.arange(ring_count), occupied_rings, mean_elevations)
    ranks = ring_elevations.argsort().argsort()
    # The mean elevation of a ring depends on the ranges of its returns, and can swap it with a neighbor.
    for ordered_ranks in (np.arange(ring_count), np.arange(ring_count)[::-1]):
        if np.median(np.abs(ranks - ordered_ranks)) < 1:
            ranks = ordered_ranks
    return row_count - 1 - ranks[rings]


def align_stored_columns(stored_columns: np.ndarray, azimuth_columns: np.ndarray, column_count: int) -> np.ndarray:
    """Return the (N,) `stored_columns`, mirrored and shifted cyclically to agree with the (N,) `azimuth_columns`.

    The image then follows the rotation and mirroring of augmentation. Returns `azimuth_columns` if the stored columns
    are UNKNOWN, or have another resolution than `column_count` per revolution.
    """
    if (stored_columns == UNKNOWN).any():
        return azimuth_columns
    for direction in (1, -1):
        offsets = (azimuth_columns - direction * stored_columns) % column_count
        offset = np.bincount(offsets).argmax()
        differences = (offsets - offset + column_count // 2) % column_count - column_count // 2
        if np.median(np.abs(differences)) <= _MAX_COLUMN_DIFFERENCE:
            return (azimuth_columns - differences) % column_count
    return azimuth_columns
