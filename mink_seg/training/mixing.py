"""Augmentations that keep a network from memorizing the few scenes of a small data set."""

from dataclasses import replace

import numpy as np

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.scan import Scan
from mink_seg.training.samples import MIN_SAMPLE_POINT_COUNT, crop_to_sector, estimate_ground_z

_BAND_COUNT_LIMITS = (2, 5)
_QUANTILE_SAMPLE_COUNT = 1000
_WAVE_COUNT = 4
_WAVELENGTH_LIMITS_M = (8.0, 80.0)
_SLOPE_PER_STRAIN = 0.15


def mix_scans(scan: Scan, other: Scan, azimuth_rad: float, sector_deg: float, rng: np.random.Generator) -> Scan:
    """Replace alternate bands of `scan`, a sector around `azimuth_rad`, by those of the randomly rotated `other`.

    The bands are of azimuth, as in PolarMix, or of horizontal range, which on the ground are LaserMix's bands of
    elevation. The two ground levels are aligned. Returns `scan` if too few points would remain.
    """
    other_azimuth_rad = rng.uniform(-np.pi, np.pi)
    z_offset = estimate_ground_z(scan.points) - estimate_ground_z(other.points)
    other = crop_to_sector(other, other_azimuth_rad, sector_deg)
    scan_from_other = make_yaw_transform(azimuth_rad - other_azimuth_rad, (0, 0, z_offset))
    other = replace(other, points=transform_points(scan_from_other, other.points))

    is_by_azimuth = rng.random() < 0.5
    coordinates = [
        np.arctan2(part.points[:, 1], part.points[:, 0]) if is_by_azimuth else np.hypot(*part.points[:, :2].T)
        for part in (scan, other)
    ]
    edge_count = rng.integers(*_BAND_COUNT_LIMITS, endpoint=True) - 1
    quantiles = (np.arange(edge_count) + rng.uniform(0.5, 1.5, edge_count)) / (edge_count + 1)
    edges = np.quantile(coordinates[0][:: len(scan.points) // _QUANTILE_SAMPLE_COUNT + 1], quantiles)
    parity = bool(rng.integers(2))
    kept_indices, other_indices = (
        np.flatnonzero(np.logical_xor.reduce(values > edges.astype(values.dtype)[:, None]) == expected_parity)
        for values, expected_parity in zip(coordinates, (parity, not parity), strict=True)
    )
    if len(kept_indices) + len(other_indices) < MIN_SAMPLE_POINT_COUNT:
        return scan
    return _concatenate_scans(scan.select(kept_indices), other.select(other_indices))


def warp_points(points: np.ndarray, strain: float, rng: np.random.Generator) -> np.ndarray:
    """Displace (N, 3) `points` by a smooth random field, which bends streets and changes the proportions of objects.

    `strain` is the standard deviation of the local change in length along each axis, as a fraction.
    """
    min_log_wavelength, max_log_wavelength = np.log(_WAVELENGTH_LIMITS_M)
    wave_numbers = 2 * np.pi / np.exp(rng.uniform(min_log_wavelength, max_log_wavelength, (_WAVE_COUNT, 1)))
    directions, phases = rng.uniform(0, 2 * np.pi, (2, _WAVE_COUNT, 1))
    wave_vectors = (wave_numbers * np.hstack([np.cos(directions), np.sin(directions)])).astype(np.float32)
    amplitudes = rng.normal(0, strain, (_WAVE_COUNT, 3)) * (1, 1, _SLOPE_PER_STRAIN) / wave_numbers
    x, y, z = np.ascontiguousarray(points.T)
    waves = np.sin(wave_vectors[:, :1] * x + wave_vectors[:, 1:] * y + phases.astype(np.float32))
    displacements = np.einsum("wa,wn->an", amplitudes.astype(np.float32), waves)
    z_scale = float(np.exp(rng.normal(0, strain)))
    return np.column_stack([x + displacements[0], y + displacements[1], z * z_scale + displacements[2]])


def _concatenate_scans(first: Scan, second: Scan) -> Scan:
    """Return the points, labels, instances and foreground of both scans, with distinct instance ids."""
    first_ids, second_ids = (
        np.zeros(len(scan.points), np.int64) if scan.instances is None else scan.instances for scan in (first, second)
    )
    second_ids = second_ids + (second_ids > 0) * np.int64(first_ids.max(initial=0))
    points, labels, foreground = (
        np.concatenate([getattr(first, name), getattr(second, name)]) for name in ("points", "labels", "foreground")
    )
    return Scan(points, labels=labels, instances=np.concatenate([first_ids, second_ids]), foreground=foreground)
