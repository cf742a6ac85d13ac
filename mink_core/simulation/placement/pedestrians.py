"""Placement of pedestrians, and of the bicycles that are ridden or parked among them."""

from math import cos, hypot, pi, sin

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes.assets import get_mesh_asset
from mink_core.simulation.meshes.people import SEAT_HEIGHT_M, generate_seated_person
from mink_core.simulation.meshes.structures import generate_unit_cube
from mink_core.simulation.placement.foreground import sample_foreground_object
from mink_core.simulation.sampling import sample_choice, sample_sign, sample_yaw_flip
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import SceneObject
from mink_core.simulation.scene.street import Roadside, SideStreet

_GROUP_SPACINGS_M = {"city": 22, "suburb": 55, "car_park": 35}
_GROUP_SIZE_WEIGHTS = {1: 12, 2: 5, 3: 1.5, 4: 0.6, 7: 0.5}
_PERSON_WIDTH_M = 0.45
"""For collision detection. It excludes the arms, so that people can touch each other and what they stand beside."""
_ANCHOR_WEIGHTS = {
    Label.BUILDING: 3,
    Label.FENCE: 0.5,
    Label.POLE: 1,
    Label.TRUNK: 1,
    Label.CAR: 0.8,
    Label.TRUCK: 2,
    Label.OTHER_STRUCTURE: 2,
    Label.OTHER_OBJECT: 0.5,
}
"""The relative probability that a bystander is beside one object of each class."""
_MAX_ANCHOR_DISTANCE_M = 35.0
"""From the ego vehicle's route."""
_MEAN_BYSTANDER_GROUP_COUNT = 7


def add_crosswalk_pedestrians(rng: Generator, builder: SceneBuilder, side_street: SideStreet, density: float) -> None:
    half_width, curb_distance = builder.street.half_width, side_street.curb_distance
    for _ in range(rng.poisson(3 * density)):
        side, crosswalk_fraction = sample_sign(rng), rng.uniform(-1.2, 1.2)
        if rng.random() < 0.5:  # Across the main street.
            x = side_street.x + side * (curb_distance + rng.uniform(0, 2))
            y, yaw = crosswalk_fraction * half_width, pi / 2
        else:  # Across the side street.
            x = side_street.x + crosswalk_fraction * curb_distance
            y, yaw = side * (half_width + rng.uniform(2, 4)), 0.0
        _add_group(rng, builder, MotionPath(x, y, yaw + sample_yaw_flip(rng)), is_static=rng.random() < 0.15)


def add_sidewalk_pedestrians(rng: Generator, builder: SceneBuilder, roadside: Roadside, density: float) -> None:
    profile, scene_name = roadside.profile, builder.street.scene_name
    for _ in range(rng.poisson(density * roadside.length / _GROUP_SPACINGS_M[scene_name])):
        station = rng.uniform(0, roadside.length)
        offset = profile.curb_offset + profile.sidewalk_width * rng.uniform(0.1, 0.9)
        yaw_offset = sample_yaw_flip(rng) + rng.normal(0, 0.08)
        if rng.random() < (0.6 if scene_name == "car_park" else 0.15):  # Any direction, also on the road.
            offset, yaw_offset = rng.uniform(-3, profile.property_line_offset), rng.uniform(0, 2 * pi)
        pose = roadside.make_pose(station, offset).add_yaw(yaw_offset)
        activity = sample_choice(rng, {"walking": 66, "standing": 20, "sitting": 4, "cycling": 10})
        if activity == "sitting":
            _add_occupied_bench(rng, builder, pose.add_yaw(pi / 2))
        elif activity == "cycling":
            speed = sample_choice(rng, {0.0: 1, rng.uniform(0.8, 1.4): 1, rng.uniform(2, 5.5): 4})
            builder.try_add_object(sample_foreground_object(rng, Label.BICYCLIST, speed), pose._replace(speed=speed))
        else:
            _add_group(rng, builder, pose, is_static=activity == "standing")


def add_bystanders(rng: Generator, builder: SceneBuilder) -> None:
    """Add people and parked bicycles directly beside walls, poles, trees, shelters and parked vehicles.

    It must be called after those objects are added.
    """
    street = builder.street
    if street.is_motorway:
        return
    route_end_x = street.end_x + street.start_x
    anchors = [
        (anchor, pose)
        for anchor, pose in builder.list_static_objects()
        if anchor.label in _ANCHOR_WEIGHTS
        and hypot(pose.x - min(max(pose.x, 0), route_end_x), pose.y) < _MAX_ANCHOR_DISTANCE_M
    ]
    weights = {index: _ANCHOR_WEIGHTS[anchor.label] for index, (anchor, _) in enumerate(anchors)}
    mean_count = _MEAN_BYSTANDER_GROUP_COUNT * rng.uniform(0.2, 1.8) * (1 + route_end_x / (2 * _MAX_ANCHOR_DISTANCE_M))
    for _ in range(rng.poisson(mean_count) if anchors else 0):
        pose = _sample_adjacent_pose(rng, *anchors[sample_choice(rng, weights)])
        if rng.random() < 0.2:
            bicycle = sample_foreground_object(rng, Label.BICYCLE)
            builder.try_add_object(bicycle, pose.add_yaw(sample_yaw_flip(rng)), footprint=(bicycle.length, 0.2))
        else:
            _add_group(rng, builder, pose.add_yaw(sample_yaw_flip(rng)), is_static=rng.random() < 0.7)


def _sample_adjacent_pose(rng: Generator, anchor: SceneObject, pose: MotionPath) -> MotionPath:
    """Sample a pose that is parallel to a side of `anchor` at `pose`, within a step of it."""
    # The bounding box of a pole or trunk includes its arm or branches.
    length, width = (0.6, 0.5) if anchor.label in (Label.POLE, Label.TRUNK) else (anchor.length, anchor.width)
    side = sample_sign(rng)
    if anchor.label in (Label.BUILDING, Label.FENCE):  # The side that faces the center line.
        side = -1 if pose.y * cos(pose.yaw) > 0 else 1
    return _offset_pose(pose, length * rng.uniform(-0.5, 0.5), side * (width / 2 + 0.26 + rng.exponential(0.2)))


def _offset_pose(pose: MotionPath, forward: float, left: float) -> MotionPath:
    cos_yaw, sin_yaw = cos(pose.yaw), sin(pose.yaw)
    return MotionPath(
        pose.x + forward * cos_yaw - left * sin_yaw, pose.y + forward * sin_yaw + left * cos_yaw, pose.yaw
    )


def _add_occupied_bench(rng: Generator, builder: SceneBuilder, pose: MotionPath) -> None:
    size = (0.45, rng.uniform(1.4, 2.4), SEAT_HEIGHT_M)
    bench = SceneObject(get_mesh_asset(generate_unit_cube, 0), Label.OTHER_OBJECT, size)
    if builder.try_add_object(bench, pose, footprint=(1.4, size[1])):
        for left in (-0.35, 0.35)[: rng.integers(1, 3)]:
            person = sample_foreground_object(rng, Label.PERSON, generator=generate_seated_person)
            builder.add_object(person, _offset_pose(pose, 0.05, left))


def _add_group(rng: Generator, builder: SceneBuilder, pose: MotionPath, is_static: bool) -> None:
    """Add one to seven pedestrians with similar velocities, in rows of at most three."""
    group_speed = 0.0
    if not is_static:
        group_speed = sample_choice(rng, {rng.uniform(1, 1.7): 6, rng.uniform(0.4, 1): 2.5, rng.uniform(1.7, 3.4): 1})
    lateral_spacing, row_spacing = rng.uniform(0.52, 0.95), rng.uniform(0.85, 1.3)
    for index in range(sample_choice(rng, _GROUP_SIZE_WEIGHTS)):
        forward = index // 3 * row_spacing + rng.normal(0, 0.15) * (index > 0)
        path = _offset_pose(pose, forward, index % 3 * lateral_spacing)._replace(
            yaw=pose.yaw + rng.normal(0, 1.5 if is_static else 0.04),
            speed=group_speed * rng.uniform(0.96, 1.04),
            turn_angle=rng.normal(0, 0.15),
            maneuver_length=4,
        )
        pedestrian = sample_foreground_object(rng, Label.PERSON, path.speed)
        length = max(pedestrian.length - 0.2, _PERSON_WIDTH_M if is_static else 0.7)
        builder.try_add_object(pedestrian, path, footprint=(length, _PERSON_WIDTH_M))
