"""Height-based colors for points that have no other color."""

import numpy as np

from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.visualization.colors import ColorScale
from mink_core.visualization.layers import Panel, Points

_MAX_DISTANCE_M = 300.0
"""Points farther from the median on any axis get the ground color; they would enlarge the ground height grid."""
_HEIGHT_KNOTS_M, _BLEND_KNOTS = (0.1, 0.4, 4.0), (0.0, 0.6, 1.0)
_GROUND_COLOR, _ELEVATED_COLOR = np.array([0.80, 0.81, 0.83]), np.array([0.44, 0.46, 0.50])


def compute_height_shading(points: np.ndarray) -> np.ndarray:
    """Return gray colors (N, 3) for `points` (N, 3) in meters: light on the ground, and darker with height above it."""
    heights_m, finite_mask = np.zeros(len(points)), np.isfinite(points).all(axis=1)
    if finite_mask.any():
        # Centering in float64 preserves the precision of map coordinates.
        centered_points = points - np.median(points[finite_mask], axis=0).astype(np.float64)
        if (in_range_mask := (np.abs(centered_points) < _MAX_DISTANCE_M).all(axis=1)).any():
            heights_m[in_range_mask] = compute_height_above_ground(centered_points[in_range_mask].astype(np.float32))
    blend_weights = np.interp(heights_m, _HEIGHT_KNOTS_M, _BLEND_KNOTS)
    return _GROUND_COLOR + blend_weights[:, None] * (_ELEVATED_COLOR - _GROUND_COLOR)


def build_height_panel(points: np.ndarray) -> Panel:
    """Color `points` (N, 3) by z, on a scale of whole meters that covers the 2nd to the 98th percentile."""
    finite_points = points[np.isfinite(points).all(axis=1)]
    min_z, max_z = np.quantile(finite_points[:, 2], [0.02, 0.98]) if len(finite_points) else (0, 0)
    scale = ColorScale("z (m)", np.floor(min_z), np.floor(max_z) + 1)
    layer = Points(finite_points, scale.map_to_colors(finite_points[:, 2]))
    return Panel("Height", [layer], colormap=scale, caption=f"{len(finite_points):,} points.")
