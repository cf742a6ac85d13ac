"""Selection of the region of a scene that is displayed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mink_core.visualization.layers import Arrows, Panel, Points

# The farthest 10% of a scan's points cover most of its range, and including them would shrink the rest.
_POINT_DISTANCE_QUANTILE = 0.88
_ARROW_DISTANCE_QUANTILE = 0.95
"""The extent grows to include the arrow tips within this quantile of the points' distances."""
_MARGIN_FACTOR = 1.08
_MAX_SAMPLE_COUNT = 20_000


@dataclass(frozen=True)
class ViewExtent:
    """A square in the xy plane with the half side length `radius`, in meters."""

    center: tuple[float, float]
    radius: float
    ground_z: float
    """The 10th percentile of the points' z."""

    @classmethod
    def from_panels(cls, panels: Sequence[Panel]) -> "ViewExtent":
        """Fit one extent to all `panels`. An explicit center or radius of the first panel takes precedence."""
        layers = [layer for panel in panels for layer in panel.layers]
        points = _sample_valid_points([layer.positions for layer in layers if isinstance(layer, Points)])
        tips = _sample_valid_points([layer.origins + layer.vectors for layer in layers if isinstance(layer, Arrows)])
        points = points if len(points) else tips if len(tips) else np.zeros((1, 3))
        center = panels[0].center or _estimate_center(points)
        min_radius, max_tip_distance = np.quantile(
            _compute_chebyshev_distances(points, center), [_POINT_DISTANCE_QUANTILE, _ARROW_DISTANCE_QUANTILE]
        )
        tip_distances = _compute_chebyshev_distances(tips, center)
        radius = _MARGIN_FACTOR * max(min_radius, tip_distances[tip_distances <= max_tip_distance].max(initial=1))
        return cls(center, panels[0].radius or float(radius), float(np.quantile(points[:, 2], 0.1)))

    @property
    def origin(self) -> np.ndarray:
        """The center at ground height, (3,)."""
        return np.array([*self.center, self.ground_z])

    def follow_scene(self, next_panels: Sequence[Panel]) -> "ViewExtent":
        """Return this extent, recentered if the scene has moved by over half the radius, as map-frame scans do."""
        next_extent = ViewExtent.from_panels(next_panels)
        has_moved = np.linalg.norm(next_extent.origin - self.origin) > self.radius / 2
        return replace(next_extent, radius=self.radius) if has_moved else self

    def apply_to(self, panels: Sequence[Panel]) -> list[Panel]:
        """Return copies of `panels` with this center and radius."""
        return [replace(panel, center=self.center, radius=self.radius) for panel in panels]


def _sample_valid_points(point_arrays: list[np.ndarray]) -> np.ndarray:
    """Return a strided sample (M, 3) without non-finite points and (0, 0, 0), which drivers write for no return."""
    points = np.concatenate([np.zeros((0, 3)), *(array[:, :3] for array in point_arrays)])
    points = points[:: 1 + len(points) // _MAX_SAMPLE_COUNT]
    return points[np.isfinite(points).all(axis=1) & points.any(axis=1)]


def _estimate_center(points: np.ndarray) -> tuple[float, float]:
    """Return (0, 0) if `points` (N, 3) surround the origin, and otherwise their xy median."""
    lower, median, upper = np.quantile(points[:, :2], [0.02, 0.5, 0.98], axis=0)
    surrounds_origin = (lower <= 0).all() and (upper >= 0).all()
    return (0.0, 0.0) if surrounds_origin else (float(median[0]), float(median[1]))


def _compute_chebyshev_distances(points: np.ndarray, center: tuple[float, float]) -> np.ndarray:
    return np.abs(points[:, :2] - center).max(axis=1)
