"""Sensor matching: resamples a source scan to the beam pattern, density and calibration error of the target sensor.

All scans are in meters, in the sensor frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from mink_core.preprocessing.filtering import MIN_POINTS
from mink_core.scan import Scan

_MIN_RESAMPLED_POINT_COUNT = 2 * MIN_POINTS
_MAX_RAY_ANGLE_RAD = np.radians(1.0)
_MIN_POINT_COUNT_RATIO = 1.25
"""Source point count over target point count. Below it, resampling to the target rays would only create holes."""
_RANGE_BIN_EDGES_M = np.array([5, 10, 15, 20, 30, 40, 50, 70])

_BEAM_SPACING_RAD = np.radians(0.4)
"""Points in one elevation bin of this width are treated as one beam."""
_CANDIDATE_BEAM_OFFSET_STDS_M = (0, 0.02, 0.04, 0.07)
_BEAM_OFFSET_SCALE_LIMITS = (0.25, 1.5)

# The local patches on which wall thickness is measured.
_MAX_PATCHES_PER_SCAN = 300
_PATCH_POINT_COUNT = 40
_MAX_PATCH_RANGE_M = 25.0
_MAX_WALL_NORMAL_Z = 0.2
_MIN_PLANAR_VARIANCE_RATIO = 4


@dataclass(frozen=True)
class SensorMatcher:
    keep_rates: np.ndarray
    """For each horizontal range bin, the fraction of source points to keep after resampling to the target rays."""
    beam_offset_std_m: float
    """Standard deviation of the per-beam range offset that the target sensor has in excess of the source sensor."""

    @classmethod
    def from_scans(cls, sources: Sequence[Scan], targets: Sequence[Scan]) -> Self:
        """Fit to equally many source and target scans. Statistics are pooled, so that scene content averages out."""
        resampled = [_resample_to_target_rays(source, target) for source, target in zip(sources, targets, strict=True)]
        density_ratios = (_compute_range_histogram(targets) + 1) / (_compute_range_histogram(resampled) + 1)
        return cls(np.minimum(density_ratios, 1), _estimate_beam_offset_std(resampled, targets))

    def match_scan(self, source: Scan, target: Scan, rng: np.random.Generator) -> Scan:
        """Resample `source` to the rays of `target`, subsample it by range, and add random per-beam range offsets."""
        source = _resample_to_target_rays(source, target)
        keep_mask = rng.random(len(source.points)) < self.keep_rates[_compute_range_bins(source)]
        source = _select_if_sufficient(source, np.flatnonzero(keep_mask))
        return _add_beam_offsets(source, rng.uniform(*_BEAM_OFFSET_SCALE_LIMITS) * self.beam_offset_std_m, rng)


def _resample_to_target_rays(source: Scan, target: Scan) -> Scan:
    """Keep, for each target ray, the source point that is nearest in direction, if within _MAX_RAY_ANGLE_RAD."""
    if len(source.points) < _MIN_POINT_COUNT_RATIO * len(target.points):
        return source
    tree = _build_kd_tree(_compute_ray_directions(source))
    _, nearest_indices = tree.query(_compute_ray_directions(target), distance_upper_bound=_MAX_RAY_ANGLE_RAD)
    # KDTree.query returns the point count as the index of a missing neighbor.
    return _select_if_sufficient(source, np.unique(nearest_indices[nearest_indices < len(source.points)]))


def _select_if_sufficient(scan: Scan, point_indices: np.ndarray) -> Scan:
    return scan.select(point_indices) if len(point_indices) >= _MIN_RESAMPLED_POINT_COUNT else scan


def _estimate_beam_offset_std(sources: Sequence[Scan], targets: Sequence[Scan]) -> float:
    """Return the offset standard deviation, in meters, at which source walls are as thick as target walls.

    Returns 0 if the source has no walls, or if its walls are already at least as thick.
    """
    rng = np.random.default_rng(0)
    source_thicknesses = [
        _measure_wall_thickness([_add_beam_offsets(scan, offset_std_m, rng) for scan in sources])
        for offset_std_m in _CANDIDATE_BEAM_OFFSET_STDS_M
    ]
    target_thickness = _measure_wall_thickness(targets)
    if not target_thickness > source_thicknesses[0] > 0:
        return 0.0
    return float(np.interp(target_thickness, np.maximum.accumulate(source_thicknesses), _CANDIDATE_BEAM_OFFSET_STDS_M))


def _add_beam_offsets(scan: Scan, offset_std_m: float, rng: np.random.Generator) -> Scan:
    """Add one Gaussian range offset per beam. A network trained only on thin walls labels thick ones as vegetation.

    The offset is horizontal: beams are calibrated against the ground, so they agree on its height.
    """
    directions = _compute_ray_directions(scan)
    beam_indices = (np.arccos(directions[:, 2].clip(-1, 1)) / _BEAM_SPACING_RAD).astype(np.int64)
    beam_offsets = rng.normal(0, offset_std_m, beam_indices.max() + 1).astype(np.float32)
    directions[:, 2] = 0
    return replace(scan, points=scan.points + directions * beam_offsets[beam_indices, None])


def _measure_wall_thickness(scans: Sequence[Scan]) -> float:
    """Return the median thickness, in meters, of the vertical planar patches of all `scans`, or 0 if there are none."""
    thicknesses = np.concatenate([_measure_wall_patches(scan.points) for scan in scans])
    return float(np.median(thicknesses)) if len(thicknesses) else 0.0


def _measure_wall_patches(points: np.ndarray) -> np.ndarray:
    """Return the standard deviation along the normal, in meters, of each vertical planar patch of (N, 3) points."""
    centers = points[:: len(points) // _MAX_PATCHES_PER_SCAN + 1]
    centers = centers[np.linalg.norm(centers, axis=1) < _MAX_PATCH_RANGE_M]
    _, neighbor_indices = _build_kd_tree(points).query(centers, _PATCH_POINT_COUNT)
    patches = points[neighbor_indices]
    patches = patches - patches.mean(1, keepdims=True)
    # Eigenvalues ascend, so eigenvector 0 is the normal.
    variances, eigenvectors = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches / _PATCH_POINT_COUNT)
    vertical_mask = np.abs(eigenvectors[:, 2, 0]) < _MAX_WALL_NORMAL_Z
    planar_mask = variances[:, 1] > _MIN_PLANAR_VARIANCE_RATIO * variances[:, 0]
    return np.sqrt(np.abs(variances[vertical_mask & planar_mask, 0]))


def _build_kd_tree(points: np.ndarray) -> KDTree:
    """Build a tree with the options that minimize construction time, since it is queried only once."""
    return KDTree(points, balanced_tree=False, compact_nodes=False)


def _compute_ray_directions(scan: Scan) -> np.ndarray:
    """Return (N, 3) unit vectors from the sensor to the points."""
    return scan.points / np.linalg.norm(scan.points, axis=1, keepdims=True)


def _compute_range_bins(scan: Scan) -> np.ndarray:
    """Return the (N,) horizontal range bin of each point."""
    return np.searchsorted(_RANGE_BIN_EDGES_M, np.hypot(*scan.points[:, :2].T))


def _compute_range_histogram(scans: Sequence[Scan]) -> np.ndarray:
    """Return the point count of each horizontal range bin, summed over `scans`."""
    range_bins = np.concatenate([_compute_range_bins(scan) for scan in scans])
    return np.bincount(range_bins, minlength=len(_RANGE_BIN_EDGES_M) + 1)
