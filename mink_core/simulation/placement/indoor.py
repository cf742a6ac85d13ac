"""Placement of a robot, walls, furniture and people in a building. The robot's aisle runs along x at y = 0."""

from dataclasses import dataclass
from math import ceil, pi

import numpy as np
from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes import furniture, interiors
from mink_core.simulation.placement.foreground import sample_foreground_object
from mink_core.simulation.placement.primitives import make_box, sample_object
from mink_core.simulation.placement.traffic import add_ego_vehicle, sample_straight_path
from mink_core.simulation.sampling import sample_choice, sample_sign, sample_yaw_flip
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import PorousVolume, SceneObject

_LAYOUT_BOUNDS_M = {
    "corridor": ((6, 35), (3.5, 7), (2.4, 3.4)),
    "room": ((3, 14), (1.5, 8), (2.5, 4.5)),
    "warehouse": ((10, 40), (7, 22), (6, 10)),
}
"""Bounds of the distance from the robot's path to an end wall, from its aisle to a side wall, and of the height."""
_ROBOT_FOOTPRINT_M = (0.8, 0.6)
_MAX_TURNING_DRIVE_DISTANCE_M = 1.0
_WALL_THICKNESS_M = 0.15
_MAX_PANEL_LENGTH_M = 20.0
"""Ray casting culls objects by the distance to their origin, so longer walls and ceilings are split."""
_DOOR_HEIGHT_M = 2.1


@dataclass(frozen=True)
class _Building:
    """The interior, in meters in the street frame."""

    x_bounds: tuple[float, float]
    y_bounds: tuple[float, float]
    height: float

    @property
    def area(self) -> float:
        return float(np.ptp(self.x_bounds) * np.ptp(self.y_bounds))

    def sample_position(self, rng: Generator) -> tuple[float, float]:
        return rng.uniform(*self.x_bounds), rng.uniform(*self.y_bounds)


def add_indoor_objects(rng: Generator, builder: SceneBuilder, ego_speed: float, is_crowded: bool) -> None:
    """Add the robot, which is the ego vehicle, and a corridor with rooms, one large room or a warehouse around it."""
    ego_distance_m = ego_speed * builder.duration_s
    add_ego_vehicle(builder, _sample_robot_path(rng, builder, ego_speed), footprint=_ROBOT_FOOTPRINT_M)
    layout = sample_choice(rng, dict.fromkeys(_LAYOUT_BOUNDS_M, 1))
    end_distance_bounds, side_distance_bounds, height_bounds = _LAYOUT_BOUNDS_M[layout]
    rear_m, front_m = np.minimum(rng.uniform(*end_distance_bounds, 2), builder.street.max_range_m).tolist()
    right_m, left_m = (builder.street.half_width + rng.uniform(*side_distance_bounds, 2)).tolist()
    # The speed oscillation adds at most 3 m to the distance.
    x_bounds = (-rear_m, min(2 * ego_distance_m, ego_distance_m + 3) + front_m)
    building = _Building(x_bounds, (-right_m, left_m), rng.uniform(*height_bounds))
    _add_shell(builder, building)
    if layout == "corridor":
        _add_rooms(rng, builder, building)
    elif layout == "warehouse":
        _add_racks(rng, builder, building)
    _add_people(rng, builder, building, density=rng.uniform(0.3, 1.5) * (4 if is_crowded else 1))
    _add_furniture(rng, builder, building, has_tables=layout != "warehouse")


def _sample_robot_path(rng: Generator, builder: SceneBuilder, speed: float) -> MotionPath:
    """Sample a path along the aisle. In a short drive, the robot may turn at up to 0.8 rad/s."""
    y = rng.uniform(-1, 1) * (builder.street.half_width - 0.7)
    path = sample_straight_path(rng, 0.0, y, 0.0, speed)
    if not 0 < speed * builder.duration_s < _MAX_TURNING_DRIVE_DISTANCE_M or rng.random() < 0.4:
        return path
    turn_angle = sample_sign(rng) * rng.uniform(0.05, 0.8) * (builder.duration_s + 0.4)
    arc_length = speed * (builder.duration_s + 0.4)
    return path._replace(
        y=0.0, yaw=-turn_angle / 2, turn_angle=turn_angle, maneuver_length=arc_length, initial_distance=0.2 * speed
    )


def _add_wall(
    builder: SceneBuilder, start: tuple[float, float], end: tuple[float, float], z_bounds: tuple[float, float]
) -> None:
    """Add a wall between two (x, y) positions. One that starts at the floor is an obstacle to later objects."""
    direction = np.subtract(end, start)
    length, yaw = float(np.hypot(*direction)), float(np.arctan2(direction[1], direction[0]))
    panel_count = ceil(length / _MAX_PANEL_LENGTH_M)
    for index in range(panel_count):
        x, y = (start + direction * (index + 0.5) / panel_count).tolist()
        size = (length / panel_count + 0.01, _WALL_THICKNESS_M, z_bounds[1] - z_bounds[0])
        panel, pose = make_box(Label.BUILDING, size, z_bounds[0]), MotionPath(x, y, yaw)
        (builder.add_object if z_bounds[0] else builder.add_obstacle)(panel, pose)


def _add_shell(builder: SceneBuilder, building: _Building) -> None:
    """Add the outer walls and the ceiling."""
    (min_x, max_x), (min_y, max_y) = building.x_bounds, building.y_bounds
    corners = [(min_x, min_y), (max_x, min_y), (max_x, max_y), (min_x, max_y)]
    for index, corner in enumerate(corners):
        _add_wall(builder, corners[index - 1], corner, (0, building.height))
    panel_count = ceil((max_x - min_x) / _MAX_PANEL_LENGTH_M)
    length = (max_x - min_x) / panel_count
    panel = make_box(Label.BUILDING, (length + 0.01, max_y - min_y, 0.2), building.height)
    for index in range(panel_count):
        builder.add_object(panel, MotionPath(min_x + (index + 0.5) * length, (min_y + max_y) / 2))


def _add_rooms(rng: Generator, builder: SceneBuilder, building: _Building) -> None:
    """Make the aisle a corridor. Each room beside it has an open or closed door, or no wall to the corridor."""
    (min_x, max_x), height = building.x_bounds, building.height
    for side, outer_y in zip((-1, 1), building.y_bounds, strict=True):
        y, start_x = side * builder.street.half_width, min_x
        while start_x < max_x:
            end_x = start_x + rng.uniform(3, 9)
            end_x = end_x if end_x < max_x - 3 else max_x
            _add_wall(builder, (end_x, y), (end_x, outer_y), (0, height))
            if rng.random() < 0.88:
                door_width = rng.uniform(0.8, 1.6)
                door_start_x = rng.uniform(start_x + 0.3, end_x - door_width - 0.3)
                door_end_x = door_start_x + door_width
                _add_wall(builder, (start_x, y), (door_start_x, y), (0, height))
                _add_wall(builder, (door_end_x, y), (end_x, y), (0, height))
                _add_wall(builder, (door_start_x, y), (door_end_x, y), (_DOOR_HEIGHT_M, height))
                if rng.random() < 0.55:
                    door_y = y + side * 0.1
                    _add_wall(builder, (door_start_x, door_y), (door_end_x, door_y), (0, _DOOR_HEIGHT_M))
            start_x = end_x


def _add_racks(rng: Generator, builder: SceneBuilder, building: _Building) -> None:
    """Add rows of pallet racks parallel to the robot's aisle, with cross aisles."""
    (min_x, max_x), aisle_width = building.x_bounds, 2 * builder.street.half_width + 0.8
    xs = np.arange(min_x + rng.uniform(5, 8), max_x - 5, interiors.RACK_LENGTH_M + 0.05)
    xs = xs[rng.random(len(xs)) < 0.8]
    row_spacing = aisle_width + interiors.RACK_DEPTH_M
    for side, outer_y in zip((-1, 1), building.y_bounds, strict=True):
        for distance in np.arange(row_spacing / 2, abs(outer_y) - 1, row_spacing).tolist():
            for x in xs.tolist():
                rack = sample_object(rng, interiors.generate_pallet_rack, Label.OTHER_STRUCTURE, scale_jitter=0.0)
                builder.try_add_object(rack, MotionPath(x, side * distance, sample_yaw_flip(rng)))


def _add_people(rng: Generator, builder: SceneBuilder, building: _Building, density: float) -> None:
    """Add standing and walking people: along the robot's aisle, and in any direction elsewhere."""
    aisle_count = 1 + rng.poisson(density * np.ptp(building.x_bounds) / 6)
    for index in range(aisle_count + rng.poisson(density * building.area**0.5 / 3)):
        (x, y), yaw = building.sample_position(rng), rng.uniform(-pi, pi)
        if index < aisle_count:
            y, yaw = rng.uniform(-1, 1) * (builder.street.half_width - 0.4), sample_yaw_flip(rng) + rng.normal(0, 0.1)
        speed = sample_choice(rng, {0.0: 2, rng.uniform(0.3, 1): 2, rng.uniform(1, 1.8): 4})
        path = MotionPath(x, y, yaw, speed, turn_angle=rng.normal(0, 0.2), maneuver_length=4)
        builder.try_add_object(sample_foreground_object(rng, Label.PERSON, speed), path)


def _add_furniture(rng: Generator, builder: SceneBuilder, building: _Building, has_tables: bool) -> None:
    """Add tables, cabinets or pallet loads, pillars, potted plants and clutter, mostly outside the robot's aisle."""
    weights = {"table": 5 * has_tables, "box": 4, "pillar": 0.7, "plant": 0.7 * has_tables, "clutter": 2}
    for _ in range(rng.poisson(building.area / rng.uniform(6, 16) / (1 if has_tables else 4))):
        match sample_choice(rng, weights):
            case "table":
                item = sample_object(rng, interiors.generate_table, Label.OTHER_OBJECT, scale_jitter=0.05)
            case "box":
                size = rng.uniform(0.4, 1.8), rng.uniform(0.35, 1.0), rng.uniform(0.4, 2.1)
                item = make_box(Label.OTHER_OBJECT, size, 0.0)
            case "pillar":
                width = rng.uniform(0.25, 0.6)
                item = make_box(Label.BUILDING, (width, width, building.height), 0.0)
            case "plant":
                item = SceneObject(PorousVolume(0.8, 0.8), Label.VEGETATION, (0.7, 0.7, rng.uniform(0.8, 1.9)))
            case _:
                item = sample_object(rng, furniture.generate_clutter, Label.OTHER_OBJECT)
        x, y = building.sample_position(rng)
        if abs(y) > builder.street.half_width or rng.random() < 0.25:
            yaw = sample_choice(rng, {0.0: 2, pi / 2: 2, rng.uniform(0, pi): 1})
            builder.try_add_object(item, MotionPath(x, y, yaw))
