"""Refusal of scans that are clearly not in meters, or not z up. A scan that leaves any doubt passes.

Each function takes `points` (N, 3): a sample of the scan, relative to its center, like `origin` (3,).
"""

import numpy as np

from mink_core.errors import InputError
from mink_core.preprocessing.ground_plane import Plane

MAX_RADIUS_M = 150.0
"""Of three quarters of a scan's points. For a long-range sensor on a motorway it is about 50 m."""
MAX_TILT_RAD = np.radians(30)
"""Steeper than any road."""

_MIN_RADIUS_M = 0.3
_MIN_TILTED_HEIGHT_M = 6.0
_STRUCTURE_HEIGHT_M, _MIN_STRUCTURE_FRACTION = 1.5, 0.15
_PROFILE_CELL_SIZE_M, _PROFILE_WIDTH = 3.0, 28
_MAX_SMOOTH_STEP_M, _MIN_ROUGH_STEP_M = 0.25, 0.5
_ROOF_HEIGHTS_FT = (4.3, 8.5)
_GROUND_TOLERANCE = 0.5
_MAX_ROOF_HEIGHT_M = 2.5


def validate_scale(points: np.ndarray, name: str) -> None:
    radius, max_radius = _compute_percentiles(_compute_norms(points), 75, 98)
    if radius > MAX_RADIUS_M:
        raise InputError(
            f"{name} has a quarter of its points over {radius:.0f} from its center, so it is not one sweep in meters "
            f"(the limit is {MAX_RADIUS_M:.0f} m); if it is in cm or mm, scale it or give --units."
        )
    if 0 < max_radius < _MIN_RADIUS_M:
        raise InputError(
            f"{name} is only {2 * max_radius:.2g} across (the minimum is {2 * _MIN_RADIUS_M} m), "
            "so it is not in meters; scale it, or see --units."
        )


def validate_not_feet(points: np.ndarray, origin: np.ndarray, sensor: np.ndarray, ground: Plane, name: str) -> None:
    """In feet, a street is wide, no ground is near the sensor, and a sensor on a car's roof is about 6 high.

    A sensor on a 6 m mast sees the ground in the same way, but seldom reaches as far. Ranges are measured from
    `sensor` (3,), which a narrow field of view puts far from the scan's center.
    """
    blind_radius, radius, max_radius = _compute_percentiles(_compute_norms((points - sensor)[:, :2]), 5, 75, 98)
    ground_points = points[np.abs(ground.compute_heights(points)) < _GROUND_TOLERANCE]
    if ground.score <= 0 or not len(ground_points):
        return
    is_on_roof = _ROOF_HEIGHTS_FT[0] < ground.normal @ origin - ground.offset < _ROOF_HEIGHTS_FT[1]
    if is_on_roof:  # The ego vehicle's returns fill the scan's blind zone, but not the ground's.
        (blind_radius,) = _compute_percentiles(_compute_norms((ground_points - sensor)[:, :2]), 5)
    if blind_radius > 9 and max_radius > 115 if is_on_roof else blind_radius > 12 and (radius > 75 or max_radius > 150):
        raise InputError(
            f"{name} seems to be in feet, not meters, with hardly any ground within {blind_radius:.0f} of the sensor; "
            "scale it or give --units ft (or, if it is in meters, --no-checks)."
        )


def validate_up_axis(points: np.ndarray, origin: np.ndarray, ground: Plane, other_plane: Plane, name: str) -> None:
    """`ground` is the best plane that faces up, and `other_plane` the best other, such as a wall or a ceiling."""
    structure_fraction = np.mean(ground.compute_heights(points) > _STRUCTURE_HEIGHT_M)
    if ground.is_reliable and ground.score > other_plane.score / 2 and structure_fraction > _MIN_STRUCTURE_FRACTION:
        return
    if (vertical := _find_other_vertical(points, ground, other_plane)) is not None:
        axis = np.abs(vertical).argmax()
        if abs(vertical[axis]) < np.cos(MAX_TILT_RAD / 2):
            cause, option = f"is tilted by {np.degrees(np.arccos(abs(vertical[2]))):.0f} degrees", "--tilt"
        else:
            cause, option = f"has its vertical along {'xy'[axis]}", "--axes, such as rdf for a camera's"
    elif _is_upside_down(points, origin, ground, other_plane):
        cause, option = "is upside down", "--axes, such as frd"
    else:
        return
    raise InputError(f"{name} is not z up: it {cause}; rotate it, or describe it with {option}.")


def _find_other_vertical(points: np.ndarray, ground: Plane, other_plane: Plane) -> np.ndarray | None:
    """A street is flat: if the scan is much flatter along another direction than z, return that direction."""
    height = _compute_extent(points[:, 2])
    if height < _MIN_TILTED_HEIGHT_M:
        return None
    has_floor = other_plane.is_reliable and other_plane.score > 2 * ground.score
    near_points = points[_compute_norms(points) < 4 * height]
    vertical = other_plane.normal if has_floor else np.linalg.eigh(np.cov(near_points.T))[1][:, 0]
    thickness = _compute_extent((points * vertical).sum(1))
    is_flat = height > 1.3 * thickness if has_floor else height > max(2.5 * thickness, 2 * _MIN_TILTED_HEIGHT_M)
    # An alley between tall houses is flat too, but its points are concentrated at the bottom.
    is_bottom_heavy = -np.percentile(points[:, 2], 2) < 0.6 * thickness
    return vertical if is_flat and not is_bottom_heavy and abs(vertical[2]) < np.cos(MAX_TILT_RAD) else None


def _is_upside_down(points: np.ndarray, origin: np.ndarray, ground: Plane, other_plane: Plane) -> bool:
    inverted_count, upright_count, tall_inverted_count, tall_upright_count = _count_profile_edges(points)
    is_overhead = other_plane.score > 0.12 and other_plane.normal[2] < -np.cos(MAX_TILT_RAD)
    # Without its ground, a street of trees is rough below too, so more evidence is needed.
    if inverted_count <= (2 if is_overhead else 3) * upright_count + 15:
        return False
    is_near_and_wide = other_plane.normal @ origin - other_plane.offset < _MAX_ROOF_HEIGHT_M and other_plane.width > 3.5
    is_road = is_overhead and is_near_and_wide and other_plane.score > max(0.4, 4 * ground.score)
    # A bare ceiling is smooth too, but the walls under it all end at one level.
    return bool(is_road or tall_inverted_count > tall_upright_count + 5)


def _count_profile_edges(points: np.ndarray) -> list[int]:
    """Count adjacent cells that are smooth on top and rough below (inverted), and the reverse (upright).

    Returns both counts among all cells, then among tall cells.
    """
    points = points[np.abs(points[:, :2]).max(1) < _PROFILE_CELL_SIZE_M * _PROFILE_WIDTH / 2]
    x, y = (points[:, :2] / _PROFILE_CELL_SIZE_M + _PROFILE_WIDTH / 2).astype(np.int64).T
    bottoms, tops = np.full((2, _PROFILE_WIDTH**2), np.nan)
    np.fmin.at(bottoms, x * _PROFILE_WIDTH + y, points[:, 2])
    np.fmax.at(tops, x * _PROFILE_WIDTH + y, points[:, 2])
    cells = np.arange(_PROFILE_WIDTH**2).reshape(_PROFILE_WIDTH, _PROFILE_WIDTH)
    first, second = np.append(cells[1:], cells[:, 1:]), np.append(cells[:-1], cells[:, :-1])
    bottom_steps, top_steps = np.abs(bottoms[first] - bottoms[second]), np.abs(tops[first] - tops[second])
    is_upright = (bottom_steps < _MAX_SMOOTH_STEP_M) & (top_steps > _MIN_ROUGH_STEP_M)
    is_inverted = (top_steps < _MAX_SMOOTH_STEP_M) & (bottom_steps > _MIN_ROUGH_STEP_M)
    is_tall = np.minimum((tops - bottoms)[first], (tops - bottoms)[second]) > _MIN_ROUGH_STEP_M
    return [int(mask.sum()) for mask in (is_inverted, is_upright, is_inverted & is_tall, is_upright & is_tall)]


def _compute_extent(values: np.ndarray) -> float:
    return float(np.ptp(_compute_percentiles(values, 5, 95)))


def _compute_norms(points: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", points, points))


def _compute_percentiles(values: np.ndarray, *percentiles: float) -> np.ndarray:
    """As `np.percentile`, whose overhead is several times the cost of sorting a small sample."""
    return np.interp(np.array(percentiles) / 100 * (len(values) - 1), np.arange(len(values)), np.sort(values))
