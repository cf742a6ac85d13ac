"""Ray marching through porous volumes: foliage and wire fences.

The occupancy of a volume is fixed for a drive. Whether an occupied cell stops a ray is resampled for each scan.
"""

import numpy as np

from mink_core.jit import jit_cached

_CELL_SIZE_M = 0.16
"""Resolution of the occupancy grid."""
_DENSITY_CELL_SIZE_M = 0.65
"""Resolution of the noise that modulates the density and the outline of a volume."""
_CELL_HIT_PROBABILITY = 0.7
"""Probability that a ray stops at a sample in an occupied cell."""
_MISS_RANGE_M = 1e9


@jit_cached(fastmath=True)
def march_rays(
    origins: np.ndarray,
    directions: np.ndarray,
    range_intervals: np.ndarray,
    scale: np.ndarray,
    density: float,
    roundness: float,
    object_index: int,
    seed: int,
) -> np.ndarray:
    """Return the (N,) float32 range in meters at which each ray stops in a `PorousVolume`, or _MISS_RANGE_M.

    origins and directions (N, 3) are in the frame of the volume's unit cube, whose size in meters is scale (3,).
    range_intervals (N, 2) are the entry and exit ranges. object_index seeds the occupancy, and seed the ray samples.
    """
    ranges = np.full(len(origins), _MISS_RANGE_M, np.float32)
    max_step = _CELL_SIZE_M / max(1.0, density)
    for ray_index in range(len(origins)):
        interval_length = range_intervals[ray_index, 1] - range_intervals[ray_index, 0]
        step = min(max_step, interval_length)
        distance = range_intervals[ray_index, 0] + step * (_hash_to_uniform(ray_index, object_index, seed, 0) - 1)
        for step_index in range(1, int(interval_length / max_step) + 2):
            distance += step
            x = origins[ray_index, 0] + distance * directions[ray_index, 0]
            y = origins[ray_index, 1] + distance * directions[ray_index, 1]
            z = origins[ray_index, 2] + distance * directions[ray_index, 2] - 0.5
            # depth is 1 at the center of the volume and 0 on its boundary.
            depth = 1 - 4 * (roundness * (x * x + y * y + z * z) + (1 - roundness) * max(x * x, y * y, z * z))
            if depth < 0:
                continue
            x, y, z = x * scale[0], y * scale[1], z * scale[2]
            density_noise = _compute_cell_noise(x, y, z, _DENSITY_CELL_SIZE_M, object_index)
            if depth < density_noise * (0.2 + 0.35 * roundness):
                continue
            occupancy_noise = _compute_cell_noise(x, y, z, _CELL_SIZE_M, object_index)
            is_occupied = occupancy_noise < density * (1.7 - 1.4 * density_noise)
            if is_occupied and _hash_to_uniform(ray_index, object_index, seed, step_index) < _CELL_HIT_PROBABILITY:
                ranges[ray_index] = distance
                break
    return ranges


@jit_cached(inline="always")
def _compute_cell_noise(x: float, y: float, z: float, cell_size_m: float, seed: int) -> float:
    """Return noise in [0, 1) that is constant in each cell of a grid, which is oblique to avoid axis-aligned faces."""
    u, v, w = 0.8 * x + 0.5 * y + 0.33 * z, 0.75 * y - 0.6 * x + 0.28 * z, 0.9 * z - 0.11 * x - 0.42 * y
    return _hash_to_uniform(int(u / cell_size_m + 1000), int(v / cell_size_m + 1000), int(w / cell_size_m + 1000), seed)


@jit_cached(inline="always")
def _hash_to_uniform(a: int, b: int, c: int, d: int) -> float:
    """Hash four integers to a pseudo-random number that is uniform in [0, 1)."""
    state = (a * 73856093 ^ b * 19349663 ^ c * 83492791 ^ d * 50331653) & 0x7FFFFFFF
    state = ((state ^ (state >> 15)) * 0x2C1B3C6D) & 0x7FFFFFFF
    state = ((state ^ (state >> 13)) * 0x297A2D39) & 0x7FFFFFFF
    return state / 2.0**31
