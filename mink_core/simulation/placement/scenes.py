"""Sampling of a complete scene: the street, the sensor's platform, the traffic and the background."""

from dataclasses import replace
from math import pi

from numpy.random import Generator

from mink_core.simulation.config import ENCLOSED_SCENE_NAMES, SceneName, SimulatorConfig
from mink_core.simulation.placement.background import add_background
from mink_core.simulation.placement.indoor import add_indoor_objects
from mink_core.simulation.placement.pedestrians import add_bystanders
from mink_core.simulation.placement.roadside import add_roadside_objects
from mink_core.simulation.placement.through_traffic import add_through_traffic, sample_inner_lane_path
from mink_core.simulation.placement.traffic import (
    FREE_FLOW_SPEED_BOUNDS_MPS,
    add_ego_vehicle,
    add_traffic,
    sample_ego_path,
)
from mink_core.simulation.placement.tunnel import add_tunnel
from mink_core.simulation.sampling import resample_if_out_of_bounds, sample_choice, sample_sign
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.state import Scene
from mink_core.simulation.scene.street import Street, sample_enclosed_street, sample_street

_SCENE_WEIGHTS: dict[SceneName, float] = {"city": 45, "suburb": 30, "car_park": 10, "motorway": 15}
_MAST_FOOTPRINT_M = (1.0, 1.0)
_MAST_FOLIAGE_CLEARANCE_M = 4.0
_JUNCTION_MAST_PROBABILITY = 0.7


def sample_scene(
    rng: Generator, config: SimulatorConfig, duration_s: float, max_range_m: float, ego_roof_height_m: float | None
) -> Scene:
    """Sample a street that covers a drive of duration_s seconds, and populate it."""
    scene_name = sample_choice(rng, _SCENE_WEIGHTS) if config.scene == "random" else config.scene
    is_roadside = config.mount == "roadside"
    ego_speed = 0.0 if is_roadside else _sample_ego_speed(rng, scene_name, config.ego_speed)
    sample_layout = sample_enclosed_street if scene_name in ENCLOSED_SCENE_NAMES else sample_street
    street = sample_layout(rng, scene_name, ego_speed * duration_s, max_range_m)
    if config.traffic == "dense" and street.is_motorway:  # The ego lane needs a neighbor on both sides.
        street = replace(street, lane_count=max(street.lane_count, 3))
    if is_roadside and street.side_streets and rng.random() < _JUNCTION_MAST_PROBABILITY:
        street = _move_junction_to_origin(street)
    builder = SceneBuilder(rng, street, duration_s)
    if scene_name == "indoor":
        add_indoor_objects(rng, builder, ego_speed, is_crowded=config.traffic == "dense")
        return builder.build_scene()

    if is_roadside:
        ego_path = _sample_mast_pose(rng, street)
        add_ego_vehicle(builder, ego_path, footprint=_MAST_FOOTPRINT_M)
    else:
        if config.traffic == "dense":
            ego_path = sample_inner_lane_path(rng, street, ego_speed)
        else:
            ego_path = sample_ego_path(rng, street, ego_speed, duration_s)
        add_ego_vehicle(builder, ego_path, ego_roof_height_m)

    if scene_name == "tunnel" or config.traffic != "normal":
        add_through_traffic(rng, builder, ego_path, config.traffic)
    else:
        add_traffic(rng, builder, ego_path)
    if scene_name == "tunnel":
        add_tunnel(rng, builder, is_featureless=rng.random() < config.featureless_fraction)
    else:
        add_roadside_objects(rng, builder)
        add_background(rng, builder)
        add_bystanders(rng, builder)
    if is_roadside:
        builder.remove_foliage(ego_path.x, ego_path.y, _MAST_FOLIAGE_CLEARANCE_M)
    return builder.build_scene()


def _sample_ego_speed(rng: Generator, scene_name: SceneName, bounds: tuple[float, float]) -> float:
    """Sample the speed in m/s of a stopped, slow or free-flowing ego vehicle."""
    min_speed, max_speed = FREE_FLOW_SPEED_BOUNDS_MPS[scene_name]
    weights = {0.0: 15, rng.uniform(0.5, min(5, max_speed)): 17, rng.uniform(min_speed, max_speed): 68}
    return resample_if_out_of_bounds(rng, sample_choice(rng, weights), bounds)


def _move_junction_to_origin(street: Street) -> Street:
    """Shift the side streets along x, so that the near curb of the first is 1 m from x = 0."""
    first = street.side_streets[0]
    offset = first.curb_distance + 1 - first.x
    side_streets = [replace(side_street, x=side_street.x + offset) for side_street in street.side_streets]
    return replace(street, side_streets=[side_street for side_street in side_streets if side_street.x < street.end_x])


def _sample_mast_pose(rng: Generator, street: Street) -> MotionPath:
    """Sample a static pose at x = 0, at most 4 m from the lanes, that faces the street."""
    side = sample_sign(rng)
    offset = min(street.profiles[side].curb_offset + 0.5, 4.0)
    return MotionPath(0.0, side * (street.half_width + offset), -side * rng.uniform(0.1, 0.9) * pi)
