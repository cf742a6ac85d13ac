"""Placement of the ego vehicle and the lane traffic. Speeds are in m/s; a direction is 1 or -1 along an axis."""

from math import pi
from typing import NamedTuple

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes.assets import get_mesh_asset
from mink_core.simulation.meshes.vehicles import generate_ego_vehicle
from mink_core.simulation.placement.foreground import sample_foreground_object
from mink_core.simulation.sampling import sample_choice, sample_sign
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import SceneObject
from mink_core.simulation.scene.street import SIDE_STREET_LANE_WIDTH_M, SIDE_STREET_LENGTH_M, SideStreet, Street

FREE_FLOW_SPEED_BOUNDS_MPS = {
    "city": (5, 16),
    "suburb": (5, 19),
    "car_park": (1, 6),
    "motorway": (17, 35),
    "tunnel": (10, 30),
    "indoor": (0.2, 2),
}
_URBAN_LABEL_WEIGHTS: dict[Label, float] = {
    Label.CAR: 76,
    Label.TRUCK: 9,
    Label.BUS: 4,
    Label.MOTORCYCLIST: 5,
    Label.BICYCLIST: 6,
}
MOTORWAY_LABEL_WEIGHTS: dict[Label, float] = {Label.CAR: 76, Label.TRUCK: 18, Label.BUS: 3, Label.MOTORCYCLIST: 3}
_MAX_BICYCLE_SPEED_MPS = 9.0
_MAX_TRAFFIC_RANGE_M = 75.0
_MAX_LATERAL_ACCELERATION_MPS2 = 4.5
_EGO_FOOTPRINT_M = (5.4, 2.2)


class Lane(NamedTuple):
    """The traffic on one lane of the main street."""

    y: float
    direction: int
    speed: float
    mean_gap: float
    """Mean of the exponential term of the following distance, in meters."""
    label_weights: dict[Label, float]
    allows_lane_change: bool
    """Whether vehicles may change to the next lane toward the median."""


def add_ego_vehicle(
    builder: SceneBuilder,
    path: MotionPath,
    roof_height_m: float | None = None,
    footprint: tuple[float, float] = _EGO_FOOTPRINT_M,
) -> None:
    """Add the ego vehicle, which must be the first object of the scene. A smaller platform stays upright."""
    shape, scale = get_mesh_asset(generate_ego_vehicle, 0), (1.0, 1.0, roof_height_m or 1.0)
    ego_vehicle = SceneObject(shape, Label.UNLABELED, scale, follows_slope=footprint == _EGO_FOOTPRINT_M)
    builder.try_add_object(ego_vehicle, path, footprint)


def add_traffic(rng: Generator, builder: SceneBuilder, ego_path: MotionPath) -> None:
    """Add vehicles and riders to all lanes of the main street and the side streets."""
    street = builder.street
    mean_gap = rng.uniform(6, 38) * street.lane_count**0.8 * (1.6 if street.scene_name == "car_park" else 1)
    if not ego_path.turn_angle and rng.random() < 0.12:
        _add_adjacent_large_vehicle(rng, builder, ego_path)
    for side_street in street.side_streets:
        _add_turning_traffic(rng, builder, side_street)
        _add_cross_traffic(rng, builder, side_street, 1.5 * mean_gap)
    for direction in (1, -1):
        if not street.is_motorway:
            _add_curbside_bicyclists(rng, builder, direction)
        for lane_index in range(street.lane_count):
            lane = _sample_lane(rng, street, ego_path, direction, lane_index, mean_gap)
            add_lane_traffic(rng, builder, lane, ego_path.speed)


def _convert_direction_to_yaw(direction: int) -> float:
    return (1 - direction) * pi / 2


def sample_straight_path(rng: Generator, x: float, y: float, yaw: float, speed: float) -> MotionPath:
    """Sample a straight path whose speed oscillates, with an acceleration below 2.5 m/s^2."""
    speed_amplitude = min(0.5, 2.7 / (speed + 0.1)) * rng.random() ** 2
    return MotionPath(x, y, yaw, speed, speed_amplitude=speed_amplitude, speed_phase=rng.uniform(0, 2 * pi))


def _sample_lateral_maneuver(rng: Generator, path: MotionPath, lateral_offset: float) -> MotionPath:
    """Add a lane change of lateral_offset meters to a path along the main street, keeping its x at time 0."""
    maneuver_length = 8 + path.speed * rng.uniform(2, 4)
    initial_distance = maneuver_length * rng.uniform(-0.1, 0.9)
    direction = 1 if path.yaw == 0 else -1
    return path._replace(
        x=path.x - direction * initial_distance,
        initial_distance=initial_distance,
        maneuver_length=maneuver_length,
        lateral_offset=lateral_offset,
    )


def _sample_turn_path(
    rng: Generator, street: Street, side_street: SideStreet, direction: int, speed: float
) -> MotionPath:
    """Sample a 90-degree turn between a main-street lane in `direction` and side_street, at a random point of it."""
    turn_sign = sample_sign(rng)
    is_curbside_turn = turn_sign == street.driving_side
    radius = rng.uniform(5, 8) if is_curbside_turn else rng.uniform(8, 14)
    radius = max(radius, speed**2 / _MAX_LATERAL_ACCELERATION_MPS2)
    arc_length = radius * pi / 2
    lane_y = street.compute_lane_y(direction, street.lane_count - 1 if is_curbside_turn else 0)
    side_lane_offset = street.driving_side * SIDE_STREET_LANE_WIDTH_M / 2
    if rng.random() < 0.6:  # From the main street into the side street.
        x, y = side_street.x - direction * (radius + turn_sign * side_lane_offset), lane_y
        yaw = _convert_direction_to_yaw(direction)
    else:  # From the side street into the main street.
        y_direction = -direction * turn_sign
        x, y = side_street.x - y_direction * side_lane_offset, lane_y - y_direction * radius
        yaw = y_direction * pi / 2
    initial_distance = arc_length * rng.uniform(-0.1, 0.95)
    return MotionPath(x, y, yaw, speed, initial_distance, turn_angle=turn_sign * pi / 2, maneuver_length=arc_length)


def sample_ego_path(rng: Generator, street: Street, speed: float, duration_s: float) -> MotionPath:
    """Sample a turn at a nearby intersection, a lane change, or a small drift within the lane."""
    nearby_side_streets = [side_street for side_street in street.side_streets if side_street.x < 25]
    if nearby_side_streets and 0 < speed < 8 and speed * duration_s < 20 and rng.random() < 0.6:
        return _sample_turn_path(rng, street, nearby_side_streets[0], 1, speed)
    lane_index = int(rng.integers(street.lane_count))
    path = sample_straight_path(rng, 0.0, street.compute_lane_y(1, lane_index) + rng.normal(0, 0.2), 0.0, speed)
    if lane_index and rng.random() < 0.25:
        return _sample_lateral_maneuver(rng, path, -street.driving_side * street.lane_width)
    return _sample_lateral_maneuver(rng, path, rng.normal(0, 0.25))


def _sample_lane_speed(rng: Generator, street: Street) -> float:
    """Sample the speed of stopped, congested or free-flowing traffic."""
    congestion_weight = 0.25 if street.is_motorway else 1
    congested_speed = rng.uniform(0.5, 5)
    free_flow_speed = rng.uniform(*FREE_FLOW_SPEED_BOUNDS_MPS[street.scene_name])
    return sample_choice(rng, {0.0: congestion_weight, congested_speed: 3 * congestion_weight, free_flow_speed: 5})


def _get_label_weights(street: Street) -> dict[Label, float]:
    return MOTORWAY_LABEL_WEIGHTS if street.is_motorway else _URBAN_LABEL_WEIGHTS


def _sample_vehicle(rng: Generator, label_weights: dict[Label, float], speed: float) -> SceneObject:
    """Sample a vehicle or rider of a class that can travel at `speed`."""
    label = sample_choice(rng, label_weights)
    if label == Label.BICYCLIST and speed > _MAX_BICYCLE_SPEED_MPS:
        label = Label.CAR
    return sample_foreground_object(rng, label, speed)


def _sample_following_distance(rng: Generator, speed: float, mean_gap: float) -> float:
    """Sample a bumper-to-bumper distance in meters. Outside a queue it includes an exponential term of mean_gap."""
    is_queued = speed < 2.5 and rng.random() < 0.65
    return rng.uniform(0.8, 3) + speed * rng.uniform(0.2, 0.8) + (0 if is_queued else rng.exponential(mean_gap))


def _sample_lane(
    rng: Generator, street: Street, ego_path: MotionPath, direction: int, lane_index: int, mean_gap: float
) -> Lane:
    y = street.compute_lane_y(direction, lane_index)
    is_ego_lane = abs(y - ego_path.y) < street.lane_width / 2
    matches_ego_speed = direction == 1 and (is_ego_lane or rng.random() < 0.4)
    speed = ego_path.speed * rng.uniform(0.9, 1.1) if matches_ego_speed else _sample_lane_speed(rng, street)
    return Lane(y, direction, speed, mean_gap * rng.uniform(0.6, 1.8), _get_label_weights(street), lane_index > 0)


def add_lane_traffic(rng: Generator, builder: SceneBuilder, lane: Lane, ego_speed: float) -> None:
    """Populate a lane with vehicles whose speeds are within 12% of lane.speed."""
    street, yaw = builder.street, _convert_direction_to_yaw(lane.direction)
    # Extend the populated interval by relative_distance, so that it still surrounds the sensor when the drive ends.
    relative_distance = (ego_speed - lane.direction * lane.speed) * builder.duration_s
    traffic_range = min(street.max_range_m, _MAX_TRAFFIC_RANGE_M)
    x = min(relative_distance, 0) - traffic_range + rng.uniform(0, lane.mean_gap)
    while x < max(relative_distance, 0) + traffic_range:
        if lane.speed:
            speed = lane.speed * rng.uniform(0.88, 1.12)
        else:
            speed = sample_choice(rng, {0.0: 6, rng.uniform(0.5, 2): 1})
        vehicle = _sample_vehicle(rng, lane.label_weights, speed)
        path = sample_straight_path(rng, x + vehicle.length / 2, lane.y + rng.normal(0, 0.22), yaw, speed)
        has_trailer = vehicle.label == Label.CAR and rng.random() < 0.03
        if not has_trailer:
            is_changing_lane = lane.allows_lane_change and speed > 1 and rng.random() < 0.15
            lateral_offset = -street.driving_side * street.lane_width if is_changing_lane else rng.normal(0, 0.2)
            path = _sample_lateral_maneuver(rng, path, lateral_offset)
        blocks_intersection = not speed and any(
            abs(x - side_street.x) < side_street.curb_distance + 3 for side_street in street.side_streets
        )
        if not blocks_intersection and builder.try_add_object(vehicle, path) and has_trailer:
            trailer = sample_foreground_object(rng, Label.OTHER_VEHICLE)
            trailer_path = path._replace(initial_distance=-(vehicle.length + trailer.length) / 2 - 0.15)
            builder.try_add_object(trailer, trailer_path)
        x += vehicle.length + _sample_following_distance(rng, lane.speed, lane.mean_gap)


def _add_turning_traffic(rng: Generator, builder: SceneBuilder, side_street: SideStreet) -> None:
    for _ in range(rng.integers(6)):
        speed = rng.uniform(1, 7.5)
        path = _sample_turn_path(rng, builder.street, side_street, sample_sign(rng), speed)
        builder.try_add_object(_sample_vehicle(rng, _get_label_weights(builder.street), speed), path)


def _add_cross_traffic(rng: Generator, builder: SceneBuilder, side_street: SideStreet, mean_gap: float) -> None:
    """Populate the lanes of side_street. A lane of stopped traffic ends before the main street."""
    street = builder.street
    traffic_range = min(street.max_range_m, SIDE_STREET_LENGTH_M)
    for direction in (-1, 1):
        for lane_index in range(round(side_street.half_width / SIDE_STREET_LANE_WIDTH_M)):
            x = side_street.x - direction * street.driving_side * (lane_index + 0.5) * SIDE_STREET_LANE_WIDTH_M
            speed = _sample_lane_speed(rng, street)
            station = -traffic_range + rng.uniform(0, mean_gap)
            while station < (traffic_range if speed else -street.half_width - 8):
                vehicle = _sample_vehicle(rng, _get_label_weights(street), speed)
                y = direction * (station + vehicle.length / 2)
                path = sample_straight_path(rng, x, y, direction * pi / 2, speed * rng.uniform(0.9, 1.1))
                builder.try_add_object(vehicle, path)
                station += vehicle.length + _sample_following_distance(rng, speed, mean_gap)


def _add_curbside_bicyclists(rng: Generator, builder: SceneBuilder, direction: int) -> None:
    street = builder.street
    y = direction * street.driving_side * (street.half_width - 0.4)
    for _ in range(rng.poisson((street.end_x - street.start_x) / 90)):
        speed = rng.uniform(1.5, _MAX_BICYCLE_SPEED_MPS)
        x = rng.uniform(street.start_x, street.end_x) * 0.6
        path = sample_straight_path(rng, x, y, _convert_direction_to_yaw(direction), speed)
        bicyclist = sample_foreground_object(rng, Label.BICYCLIST, speed)
        builder.try_add_object(bicyclist, _sample_lateral_maneuver(rng, path, rng.normal(0, 0.4)))


def _add_adjacent_large_vehicle(rng: Generator, builder: SceneBuilder, ego_path: MotionPath) -> None:
    """Add a truck or bus beside the ego vehicle. The sensor sees mainly one plane of it: the aperture problem."""
    street = builder.street
    ego_lane_index = round((abs(ego_path.y) - street.median_half_width) / street.lane_width - 0.5)
    y = street.compute_lane_y(1, ego_lane_index + sample_sign(rng))
    if street.median_half_width + 1 < abs(y) < street.half_width:
        is_oncoming = y * street.driving_side < 0
        speed = _sample_lane_speed(rng, street) if is_oncoming else max(0, ego_path.speed + rng.normal(0, 2.5))
        vehicle = sample_foreground_object(rng, sample_choice(rng, {Label.TRUCK: 1, Label.BUS: 1}))
        builder.try_add_object(vehicle, sample_straight_path(rng, rng.uniform(-7, 7), y, pi * is_oncoming, speed))
