"""A scan's ground plane and sensor position, from a sample of a few thousand points."""

from typing import NamedTuple

import numpy as np

from mink_core.jit import jit_serial

_RANSAC_TRIAL_COUNT = 300
_INLIER_DISTANCE_M = 0.12
_BEHIND_DISTANCE_M = 0.6
_BEHIND_PENALTY = 2
_MAX_MOUNT_HEIGHT_M = 3.0
_RELIABLE_SCORES_AND_WIDTHS = (0.12, 1.2), (0.05, 3.0)
"""A plane with few inliers must be wider to be reliable."""
_NEAR_FRACTION = 0.7
_MAX_ORIGIN_OFFSET_M = 10.0
_MAX_ORIGIN_HEIGHT_M = 30.0
_MIN_BLIND_RADIUS_M = 1.0


class Plane(NamedTuple):
    """A plane with the scene on one side of it."""

    normal: np.ndarray
    """(3,): of unit length, toward the scene."""
    offset: float
    """`normal @ point` on the plane."""
    score: float
    """The inlier fraction, less a penalty for the points behind the plane."""
    width: float
    """The inliers' standard deviation across their principal axis, in meters. A cut through walls has little."""

    @property
    def is_reliable(self) -> bool:
        return any(self.score > score and self.width > width for score, width in _RELIABLE_SCORES_AND_WIDTHS)

    def compute_heights(self, points: np.ndarray) -> np.ndarray:
        return np.einsum("ij,j->i", points, self.normal) - self.offset


def compute_scan_center(points: np.ndarray) -> np.ndarray:
    """Return (3,): the geometric median in x and y, at the median height. A 360-degree sensor is close to it."""
    median = np.sort(points.T, axis=1)[:, [(len(points) - 1) // 2, len(points) // 2]].mean(1)
    return median + np.array([*_compute_geometric_median(points - median), 0])


@jit_serial
def _compute_geometric_median(points: np.ndarray) -> tuple[float, float]:
    center_x = center_y = 0.0
    for _ in range(8):  # Weiszfeld's iteration.
        sum_x = sum_y = total_weight = 0.0
        for index in range(len(points)):
            dx, dy = points[index, 0] - center_x, points[index, 1] - center_y
            weight = 1 / (np.sqrt(dx * dx + dy * dy) + 0.1)
            sum_x, sum_y = sum_x + weight * points[index, 0], sum_y + weight * points[index, 1]
            total_weight += weight
        center_x, center_y = sum_x / total_weight, sum_y / total_weight
    return center_x, center_y


def is_sensor_at_origin(points: np.ndarray, center: np.ndarray, ground: Plane) -> bool:
    """Return whether the sensor can be at the origin, or on a vehicle above it. `ground` is relative to `center`."""
    offset, spread = np.hypot(*center[:2]), np.median(np.hypot(*(points - center)[:, :2].T))
    if abs(center[2]) > _MAX_ORIGIN_HEIGHT_M:
        return False
    # A spinning sensor sees no ground below it, and about as many points in every direction.
    origin_uniformity = _measure_azimuth_uniformity(points)
    if ground.is_reliable and offset > _MAX_MOUNT_HEIGHT_M and origin_uniformity > 0:
        centered = points - center
        ground_ranges = np.hypot(*centered[np.abs(ground.compute_heights(centered)) < 2 * _INLIER_DISTANCE_M, :2].T)
        is_uniform = _measure_azimuth_uniformity(centered) > max(0.5, 1.5 * origin_uniformity)
        if np.percentile(ground_ranges, 1) > _MIN_BLIND_RADIUS_M and is_uniform:
            return False
    if offset < max(_MAX_ORIGIN_OFFSET_M, spread):
        return True
    # A sensor with a narrow field of view has all its points in a sector to one side.
    return bool(origin_uniformity == 0 and offset < _MAX_ORIGIN_OFFSET_M + 3 * spread)


def _measure_azimuth_uniformity(points: np.ndarray) -> float:
    """Return the point count of the emptiest of 12 sectors about the origin, over the mean."""
    counts, _ = np.histogram(np.arctan2(points[:, 1], points[:, 0]), 12, (-np.pi, np.pi))
    return counts.min() / counts.mean()


def fit_ground_plane(points: np.ndarray, origin: np.ndarray, max_tilt: float) -> tuple[Plane, Plane]:
    """Return the best plane whose normal is within `max_tilt` radians of +z, and the best with any other normal.

    `points` (N, 3) and `origin` (3,) are relative to the scan's center. Far points are left out, as roads bend.
    """
    points = points[np.argsort(np.einsum("ij,ij->i", points, points))[: int(_NEAR_FRACTION * len(points))]]
    triples = np.random.default_rng(0).integers(len(points), size=(_RANSAC_TRIAL_COUNT, 3))
    best_planes = np.zeros((2, 5))
    _run_ransac(np.ascontiguousarray(points.T, np.float32), origin, triples, np.cos(max_tilt), best_planes)
    ground, other = (_refit_plane(points, Plane(values[:3], values[3], values[4], 0)) for values in best_planes)
    return ground, other


def _refit_plane(points: np.ndarray, plane: Plane) -> Plane:
    if plane.score <= 0:
        return Plane(plane.normal, 0, 0, 0)
    inliers = np.ascontiguousarray(points[np.abs(plane.compute_heights(points)) < 1.01 * _INLIER_DISTANCE_M].T)
    mean = inliers.mean(1)
    centered = inliers - mean[:, None]
    variances, axes = np.linalg.eigh(np.einsum("in,jn->ij", centered, centered) / inliers.shape[1])
    normal = axes[:, 0] * np.sign(axes[:, 0] @ plane.normal)
    return Plane(normal, float(normal @ mean), float(plane.score), float(np.sqrt(max(variances[1], 0))))


@jit_serial
def _run_ransac(
    points: np.ndarray, origin: np.ndarray, triples: np.ndarray, min_upward_z: float, best_planes: np.ndarray
) -> None:
    """Fill `best_planes` (2, 5) with the normal, offset and score of the best upward plane and the best other."""
    xs, ys, zs = points[0], points[1], points[2]
    for trial in range(len(triples)):
        a, b, c = triples[trial, 0], triples[trial, 1], triples[trial, 2]
        ux, uy, uz = xs[b] - xs[a], ys[b] - ys[a], zs[b] - zs[a]
        vx, vy, vz = xs[c] - xs[a], ys[c] - ys[a], zs[c] - zs[a]
        nx, ny, nz = uy * vz - uz * vy, uz * vx - ux * vz, ux * vy - uy * vx
        length = np.sqrt(nx * nx + ny * ny + nz * nz)
        if length < 1e-3:
            continue
        nx, ny, nz = nx / length, ny / length, nz / length
        offset = nx * xs[a] + ny * ys[a] + nz * zs[a]
        inlier_count = below_count = above_count = 0
        for index in range(len(xs)):
            height = nx * xs[index] + ny * ys[index] + nz * zs[index] - offset
            inlier_count += abs(height) < np.float32(_INLIER_DISTANCE_M)
            below_count += height < np.float32(-_BEHIND_DISTANCE_M)
            above_count += height > np.float32(_BEHIND_DISTANCE_M)
        # With few points on either side, as on an open road, the normal faces the sensor, or else up.
        sensor_height = nx * origin[0] + ny * origin[1] + nz * origin[2] - offset
        is_mounted = _BEHIND_DISTANCE_M < abs(sensor_height) < _MAX_MOUNT_HEIGHT_M
        bias = (0.03 if sensor_height > 0 else -0.03) if is_mounted else 0.005 * nz
        sign = 1.0 if above_count - below_count + bias * len(xs) > 0 else -1.0
        score = (inlier_count - _BEHIND_PENALTY * min(above_count, below_count)) / len(xs)
        best = best_planes[0 if sign * nz > min_upward_z else 1]
        if score > best[4]:
            best[0], best[1], best[2], best[3], best[4] = sign * nx, sign * ny, sign * nz, sign * offset, score
