"""Rain, snow and spray: airborne returns, which are resampled for each scan, and a shorter range."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mink_core.simulation.config import SimulatorConfig
from mink_core.simulation.labels import Label
from mink_core.simulation.lidar.ray_casting import TERRAIN_INDEX, RayHits
from mink_core.simulation.lidar.ray_generation import SweepRays
from mink_core.simulation.scene.state import Scene

MIN_AIRBORNE_RANGE_M = 1.0
RANGE_SCALE_BOUNDS_M = {"rain": (3.0, 6.0), "snow": (2.0, 5.0), "spray": (3.0, 6.0)}
"""Bounds of `Weather.range_scale_m`."""
_RANGE_FACTOR_BOUNDS = {"rain": (0.6, 0.9), "snow": (0.45, 0.8), "spray": (0.6, 0.9)}
_MAX_PLUME_FRACTION = 0.85
_MIN_PLUME_SPEED_MPS = 4.0
_MAX_PLUME_RANGE_M = 22.0
_PLUME_CANDIDATE_FACTOR = 10
"""Number of rays that are tested against the plumes, per airborne return."""


class Weather(NamedTuple):
    """The weather of one drive. The defaults are clear weather."""

    airborne_fraction: float = 0.0
    range_factor: float = 1.0
    """Scales the maximum range and the detection range."""
    range_scale_m: float = 1.0
    """Mean of the exponential distribution of the airborne ranges beyond MIN_AIRBORNE_RANGE_M."""
    has_spray: bool = False


def sample_weather(rng: Generator, config: SimulatorConfig) -> Weather:
    if config.weather == "clear":
        return Weather()
    return Weather(
        airborne_fraction=rng.uniform(*config.airborne_fraction),
        range_factor=rng.uniform(*_RANGE_FACTOR_BOUNDS[config.weather]),
        range_scale_m=rng.uniform(*RANGE_SCALE_BOUNDS_M[config.weather]),
        has_spray=config.weather == "spray",
    )


def sample_airborne_ranges(rng: Generator, surface_ranges: np.ndarray, range_scale_m: float) -> np.ndarray:
    """Sample (N,) ranges in meters from an exponential distribution that is truncated at surface_ranges (N,).

    Each surface range must exceed MIN_AIRBORNE_RANGE_M.
    """
    max_quantiles = -np.expm1((MIN_AIRBORNE_RANGE_M - surface_ranges) / range_scale_m)
    return MIN_AIRBORNE_RANGE_M - range_scale_m * np.log1p(-max_quantiles * rng.random(len(surface_ranges)))


def add_airborne_returns(
    rng: Generator,
    weather: Weather,
    scene: Scene,
    world_from_object: np.ndarray,
    rays: SweepRays,
    hits: RayHits,
    return_mask: np.ndarray,
) -> tuple[RayHits, np.ndarray]:
    """Stop random rays in the air. Returns copies of `hits` and return_mask (R,), with Label.OUTLIER on those rays.

    world_from_object (O, 4, 4) holds the poses at the middle of the sweep, and `rays` is in the world frame.
    """
    eligible_indices = np.flatnonzero(hits.ranges > MIN_AIRBORNE_RANGE_M)
    # A particle on a ray without a return adds a point, so it also increases the total.
    added_fraction = 1 - return_mask.mean()
    count = round(weather.airborne_fraction * return_mask.sum() / (1 - weather.airborne_fraction * added_fraction))
    candidate_count = min(count * (_PLUME_CANDIDATE_FACTOR if weather.has_spray else 1), len(eligible_indices))
    ray_indices = rng.choice(eligible_indices, candidate_count, replace=False)
    ranges = sample_airborne_ranges(rng, hits.ranges[ray_indices], weather.range_scale_m)
    if weather.has_spray:
        max_ranges = np.minimum(hits.ranges[ray_indices], _MAX_PLUME_RANGE_M)
        plume_ranges = rng.uniform(MIN_AIRBORNE_RANGE_M, max_ranges).astype(np.float32)
        points = rays.compute_points(plume_ranges, ray_indices)
        densities = _compute_plume_densities(scene, world_from_object, rays.origins.mean(0), points)
        plume_mask = rng.random(candidate_count) < densities
        plume_mask &= plume_mask.cumsum() <= _MAX_PLUME_FRACTION * count
        selection = np.argsort(~plume_mask, kind="stable")[:count]  # Rain makes up the rest of `count`.
        ray_indices, ranges = ray_indices[selection], np.where(plume_mask, plume_ranges, ranges)[selection]

    hits, return_mask = RayHits(*(values.copy() for values in hits)), return_mask.copy()
    hits.ranges[ray_indices], return_mask[ray_indices] = ranges, True
    hits.object_indices[ray_indices], hits.surface_ids[ray_indices] = TERRAIN_INDEX, Label.OUTLIER
    return hits, return_mask


def _compute_plume_densities(
    scene: Scene, world_from_object: np.ndarray, sensor_position: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Return the (N,) spray density, about 0 to 1, at world-frame points (N, 3).

    The plume behind a vehicle widens and thins out with distance, and its length grows with the vehicle's speed.
    """
    densities = np.zeros(len(points), np.float32)
    distances = np.linalg.norm(world_from_object[:, :3, 3] - sensor_position, axis=1)
    for index in np.flatnonzero(scene.dynamic_mask & (distances < 1.5 * _MAX_PLUME_RANGE_M)):
        vehicle, speed, pose = scene.objects[index], scene.paths[index].speed, world_from_object[index]
        if speed < _MIN_PLUME_SPEED_MPS:
            continue
        x, y, z = pose[:3, :3].T.astype(np.float32) @ (points - pose[:3, 3].astype(np.float32)).T
        rear_distances = np.maximum(-x - vehicle.length / 2, 0)
        half_widths, heights = vehicle.width / 2 + 0.08 * rear_distances, 0.9 + 0.15 * rear_distances
        exponents = (rear_distances / (0.4 * speed)) ** 2 + (y / half_widths) ** 4 + (z / heights) ** 4
        densities += (rear_distances > 0) * np.exp(-np.minimum(exponents, 30))
    return densities
