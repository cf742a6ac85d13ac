"""The steps from a labeled scan to cells that supervised training and adaptation share."""

import math
from dataclasses import replace

import numpy as np

from mink_core.preprocessing.filtering import MIN_POINTS, find_valid_points
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.preprocessing.pipeline import preprocess_scan
from mink_core.scan import Scan

TRAINING_SCAN_NAME = "A training scan"
"""The subject of error messages about a training sample."""
MIN_SAMPLE_POINT_COUNT = 10 * MIN_POINTS
_MAX_GROUND_SAMPLE_COUNT = 2000
_NEAR_RANGE_QUANTILE = 0.3


def preprocess_labeled_scan(scan: Scan) -> Scan:
    """Apply the preprocessing of inference, without its validation. Only points, labels and pixels are kept."""
    preprocessed = preprocess_scan(scan, TRAINING_SCAN_NAME, checks=False)
    kept = Scan(
        scan.points, labels=scan.labels, instances=scan.instances, foreground=scan.foreground, pixels=scan.pixels
    )
    return replace(kept.select(preprocessed.point_indices), points=preprocessed.points)


def estimate_ground_z(points: np.ndarray) -> float:
    """Return the median z, in meters, of the ground under the (N, 3) points that are nearest to the origin."""
    points = points[:: math.ceil(len(points) / _MAX_GROUND_SAMPLE_COUNT)]
    ranges = np.hypot(*points[:, :2].T)
    near_points = points[ranges <= np.quantile(ranges, _NEAR_RANGE_QUANTILE)]
    return float(np.median(near_points[:, 2] - compute_height_above_ground(near_points)))


def select_valid_points(scan: Scan) -> Scan:
    """Remove the points that cannot be voxelized: non-finite, at the origin or out of range."""
    point_indices = find_valid_points(scan.points, TRAINING_SCAN_NAME)
    return scan if len(point_indices) == len(scan.points) else scan.select(point_indices)


def crop_to_sector(scan: Scan, azimuth_rad: float, sector_deg: float) -> Scan:
    """Keep the points within `sector_deg` / 2 of `azimuth_rad`, or all points if too few would remain."""
    if sector_deg >= 360:
        return scan
    x, y, _ = scan.points.T
    axial_distances = x * np.cos(azimuth_rad) + y * np.sin(azimuth_rad)
    point_indices = np.flatnonzero(axial_distances >= np.hypot(x, y) * np.cos(np.radians(sector_deg / 2)))
    return scan.select(point_indices) if len(point_indices) >= MIN_SAMPLE_POINT_COUNT else scan
