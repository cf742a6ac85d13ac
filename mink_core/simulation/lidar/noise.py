"""The measurement model: ray drop, range noise, mixed pixels and outliers."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.lidar.ray_casting import TERRAIN_INDEX, RayHits
from mink_core.simulation.lidar.ray_generation import SweepRays
from mink_core.simulation.lidar.rig import SensorRig
from mink_core.simulation.meshes.builder import Material

_OUTLIER_FRACTION = 1.5e-4
_MIXED_PIXEL_CANDIDATE_FRACTION = 0.12
_MEAN_GRASS_HEIGHT_M = 0.03
_GLASS_DROP_PROBABILITY = 0.85

_REFLECTANCES = np.full(256, 0.35, np.float32)
"""Diffuse reflectance, indexed by `RayHits.surface_ids`."""
_REFLECTANCES[[Label.ROAD, Label.PARKING, Label.SIDEWALK, Material.GLASS]] = 0.13, 0.13, 0.22, 0.08


def sample_ray_drop_mask(
    rng: Generator, rig: SensorRig, hits: RayHits, paint_drop_probabilities: np.ndarray
) -> np.ndarray:
    """Return the (R,) mask of rays that give no return. paint_drop_probabilities is (O,), one value per object.

    The drop probability increases with range, at grazing incidence, and on dark or specular surfaces.
    """
    cosines = hits.incidence_cosines
    specular_drop = np.zeros(len(cosines), np.float32)
    specular_drop[hits.surface_ids == Material.GLASS] = _GLASS_DROP_PROBABILITY
    paint_indices = np.flatnonzero(hits.surface_ids == Material.PAINT)
    specular_drop[paint_indices] = (
        paint_drop_probabilities[hits.object_indices[paint_indices]] + 0.35 * (1 - cosines[paint_indices]) ** 6
    )
    specular_drop *= 1.1 - 0.45 * cosines**2
    attenuation = (hits.ranges / rig.detection_range_m) ** 2 / (_REFLECTANCES[hits.surface_ids] * cosines + 1e-6)
    return_probabilities = (
        (1 - rig.base_drop_probability) * (1 - specular_drop) / (1 + attenuation * attenuation * attenuation)
    )
    return_mask = rng.random(len(cosines), np.float32) < return_probabilities
    return ~return_mask


def add_range_noise(rng: Generator, rig: SensorRig, rays: SweepRays, hits: RayHits) -> RayHits:
    """Return a copy of `hits` with measured ranges. Outliers get TERRAIN_INDEX and the surface id Label.OUTLIER."""
    ray_count, cosines = len(hits.ranges), hits.incidence_cosines
    # A specular surface at grazing incidence returns a weak signal, which up to doubles the standard deviation.
    specular_mask = (hits.surface_ids == Material.PAINT) | (hits.surface_ids == Material.GLASS)
    noise_stds = rig.range_noise_std_m * (1 + specular_mask * (1 - cosines))
    ranges = hits.ranges + rays.range_biases + noise_stds * rng.standard_normal(ray_count, np.float32)

    grass_indices = np.flatnonzero((hits.object_indices == TERRAIN_INDEX) & (hits.surface_ids == Label.TERRAIN))
    grass_heights = rng.exponential(_MEAN_GRASS_HEIGHT_M, len(grass_indices))
    ranges[grass_indices] -= np.minimum(grass_heights / (cosines[grass_indices] + 0.08), 0.5)

    # Mixed pixels: at a depth discontinuity to an adjacent column, the range lies between the two surfaces.
    candidate_indices = rng.integers(ray_count, size=int(ray_count * _MIXED_PIXEL_CANDIDATE_FRACTION))
    column_offsets = rng.choice([-1, 1], len(candidate_indices))
    neighbor_indices = (candidate_indices + rays.beam_counts[0] * column_offsets) % ray_count
    range_gaps = hits.ranges[neighbor_indices] - hits.ranges[candidate_indices]
    boundary_mask = hits.object_indices[neighbor_indices] != hits.object_indices[candidate_indices]
    mixed_mask = (range_gaps > 0.2) & (range_gaps < 1.5) & boundary_mask
    ranges[candidate_indices[mixed_mask]] += range_gaps[mixed_mask] * rng.uniform(0, 0.7, mixed_mask.sum())

    outlier_indices = rng.integers(ray_count, size=rng.poisson(ray_count * _OUTLIER_FRACTION))
    ranges[outlier_indices] *= rng.uniform(0.2, 1.15, len(outlier_indices))
    object_indices, surface_ids = hits.object_indices.copy(), hits.surface_ids.copy()
    object_indices[outlier_indices], surface_ids[outlier_indices] = TERRAIN_INDEX, Label.OUTLIER
    return RayHits(ranges, object_indices, surface_ids, cosines)
