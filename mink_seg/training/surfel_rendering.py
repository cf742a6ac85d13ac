"""Ray casting of surfels with the rays of an existing scan, so that they get its beam pattern and occlusions."""

import math
from typing import NamedTuple

import numpy as np

from mink_core.jit import jit_serial

_COLUMN_COUNT = 4096
_COLUMNS_PER_RAD = _COLUMN_COUNT / (2 * np.pi)
_MAX_COLUMN_GAP_RAD = 0.0065
"""Half of the azimuth step of a sensor with 512 columns."""
_MAX_BEAM_GAP = 0.05
"""The largest difference in slope between adjacent beams: about 3 degrees."""


class SurfelHits(NamedTuple):
    """The result of casting a scan's rays at K surfels."""

    point_indices: np.ndarray
    """(H,) the points whose rays hit a surfel before they reach the point."""
    surfel_indices: np.ndarray
    """(H,) the surfel that each of these rays hits."""
    ranges: np.ndarray
    """(H,) horizontal range of each hit, in meters."""
    unsampled_indices: np.ndarray
    """Surfels in directions where the scan has no return, as against the sky, thinned to the scan's density."""


class ScanRays:
    """The rays from `origin` (3,) to `points` (N, 3). Methods take positions relative to `origin`.

    A slope is z over horizontal range.
    """

    def __init__(self, points: np.ndarray, origin: np.ndarray) -> None:
        azimuths, slopes, self.ranges = _convert_to_cylindrical(np.subtract(points, origin, order="F"))
        self._order, self._column_starts = _sort_by_column(_compute_columns(azimuths))
        self._azimuths, self._slopes = azimuths.take(self._order), slopes.take(self._order)
        self._slope_limits = np.quantile(slopes[::23], (0.002, 0.998))
        self._reserved_column_mask = np.zeros(_COLUMN_COUNT, bool)

    def cast(self, centers: np.ndarray, radii: np.ndarray, rng: np.random.Generator) -> SurfelHits:
        """Intersect the rays with surfels at `centers` (K, 3), of half width and height `radii` (K, 2) in meters."""
        azimuths, slopes, ranges = _convert_to_cylindrical(centers)
        rows, surfel_indices, is_sampled, has_return = _find_nearest_surfels(
            self._column_starts, self._azimuths, self._slopes, azimuths, slopes, radii / ranges[:, None]
        )
        point_indices = self._order[rows]
        visible_mask = ranges[surfel_indices] < self.ranges[point_indices]
        rays_per_surfel = len(rows) / max(int(np.count_nonzero(has_return)), 1)
        unsampled_mask = ~has_return & ~is_sampled & (slopes > self._slope_limits[0]) & (slopes < self._slope_limits[1])
        unsampled_mask &= rng.random(len(centers)) < rays_per_surfel
        surfel_indices = surfel_indices[visible_mask]
        return SurfelHits(
            point_indices[visible_mask], surfel_indices, ranges[surfel_indices], np.flatnonzero(unsampled_mask)
        )

    def reserve_directions(self, points: np.ndarray) -> None:
        """Mark the azimuths of added `points` (M, 3). They are not rays, so `cast` cannot resolve their occlusion."""
        self._reserved_column_mask[_compute_columns(np.arctan2(points[:, 1], points[:, 0]))] = True

    def has_reserved_direction(self, points: np.ndarray) -> bool:
        """Return whether any of `points` (M, 3) is at an azimuth that `reserve_directions` has marked."""
        return bool(self._reserved_column_mask[_compute_columns(np.arctan2(points[:, 1], points[:, 0]))].any())


def _convert_to_cylindrical(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the float32 azimuths (N,) in radians, slopes (N,) and horizontal ranges (N,) of `points` (N, 3)."""
    x, y, z = np.ascontiguousarray(points.T, np.float32)
    ranges = np.maximum(np.sqrt(x * x + y * y), np.float32(1e-3))
    return np.arctan2(y, x), z / ranges, ranges


def _compute_columns(azimuths: np.ndarray) -> np.ndarray:
    return ((azimuths + 2 * np.pi) * _COLUMNS_PER_RAD).astype(np.uint16) & np.uint16(_COLUMN_COUNT - 1)


@jit_serial
def _sort_by_column(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Counting sort. Returns the permutation (N,) and the first row (_COLUMN_COUNT + 1,) of each column."""
    starts = np.zeros(_COLUMN_COUNT + 1, np.int64)
    for column in columns:
        starts[column + 1] += 1
    starts = starts.cumsum()
    next_rows, order = starts.copy(), np.empty(len(columns), np.int64)
    for index, column in enumerate(columns):
        order[next_rows[column]] = index
        next_rows[column] += 1
    return order, starts


@jit_serial
def _find_nearest_surfels(
    column_starts: np.ndarray,
    ray_azimuths: np.ndarray,
    ray_slopes: np.ndarray,
    azimuths: np.ndarray,
    slopes: np.ndarray,
    angular_radii: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Match rays, sorted by column, to K surfels with `angular_radii` (K, 2) in azimuth and slope.

    Returns the rows (H,) of the rays that pass through a surfel, the surfel (H,) whose center is nearest to each, the
    (K,) mask of surfels that a ray passes through, and the (K,) mask of surfels that have a ray at or just above them.
    """
    distances, nearest = np.empty(len(ray_slopes), np.float32), np.empty(len(ray_slopes), np.int32)
    is_column_initialized = np.zeros(_COLUMN_COUNT, np.bool_)
    rows, row_count = np.empty(len(ray_slopes), np.int32), 0
    is_sampled, has_return = np.zeros(len(slopes), np.bool_), np.zeros(len(slopes), np.bool_)
    for surfel in range(len(slopes)):
        azimuth, slope = azimuths[surfel], slopes[surfel]
        azimuth_radius, slope_radius = angular_radii[surfel]
        window = max(azimuth_radius, _MAX_COLUMN_GAP_RAD)
        first, last = math.floor((azimuth - window) * _COLUMNS_PER_RAD), int((azimuth + window) * _COLUMNS_PER_RAD)
        for unwrapped_column in range(first, last + 1):
            column = unwrapped_column % _COLUMN_COUNT
            if not is_column_initialized[column]:
                is_column_initialized[column] = True
                distances[column_starts[column] : column_starts[column + 1]] = 1
            for row in range(column_starts[column], column_starts[column + 1]):
                slope_offset = ray_slopes[row] - slope
                if not -slope_radius < slope_offset < max(slope_radius, _MAX_BEAM_GAP):
                    continue
                has_return[surfel] = True
                azimuth_offset = abs(ray_azimuths[row] - azimuth)
                azimuth_offset = min(azimuth_offset, 2 * np.pi - azimuth_offset)
                distance = np.float32(max(azimuth_offset / azimuth_radius, abs(slope_offset) / slope_radius))
                is_sampled[surfel] |= distance < 1
                if distance < distances[row]:
                    if distances[row] == 1:
                        rows[row_count] = row
                        row_count += 1
                    distances[row], nearest[row] = distance, surfel
    return rows[:row_count], nearest[rows[:row_count]], is_sampled, has_return
