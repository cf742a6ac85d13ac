"""Placement of the foreground objects beside the lanes: parked vehicles and pedestrians."""

from math import cos, pi, sin

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.placement.foreground import sample_foreground_object
from mink_core.simulation.placement.pedestrians import add_crosswalk_pedestrians, add_sidewalk_pedestrians
from mink_core.simulation.sampling import sample_choice, sample_sign, sample_yaw_flip
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.street import (
    PARALLEL_PARKING_WIDTH_M,
    PARKING_AISLE_WIDTH_M,
    PERPENDICULAR_PARKING_DEPTH_M,
    Roadside,
)

_PARKED_LABEL_WEIGHTS = {Label.CAR: 88, Label.TRUCK: 5, Label.OTHER_VEHICLE: 2, Label.BUS: 0.7, Label.MOTORCYCLE: 3}
_DEPARTURE_PROBABILITY = 0.03
"""Probability that a car is leaving its parking space."""


def add_roadside_objects(rng: Generator, builder: SceneBuilder) -> None:
    """Add parked vehicles and pedestrians to any street but a motorway."""
    street = builder.street
    if street.is_motorway:
        return
    pedestrian_density = rng.uniform(0.2, 1.6)
    for side_street in street.side_streets:
        add_crosswalk_pedestrians(rng, builder, side_street, pedestrian_density)
    for roadside in street.build_roadsides():
        if roadside.profile.parking_width == PARALLEL_PARKING_WIDTH_M:
            _add_parallel_parking(rng, builder, roadside)
        _add_parking_lot(rng, builder, roadside)
        add_sidewalk_pedestrians(rng, builder, roadside, pedestrian_density)
        _add_parked_two_wheelers(rng, builder, roadside, pedestrian_density)


def _add_parallel_parking(rng: Generator, builder: SceneBuilder, roadside: Roadside) -> None:
    occupancy, yaw_offset = rng.uniform(0.1, 1.2), sample_yaw_flip(rng)
    station = rng.uniform(1, 6)
    while station < roadside.length - 6:
        if rng.random() > occupancy:
            station += rng.uniform(3, 12)
            continue
        vehicle = sample_foreground_object(rng, sample_choice(rng, _PARKED_LABEL_WEIGHTS))
        offset = PARALLEL_PARKING_WIDTH_M - vehicle.width / 2 + rng.normal(0.05, 0.15)
        x, y = roadside.compute_position(station + vehicle.length / 2, offset)
        path = MotionPath(x, y, roadside.yaw + yaw_offset + rng.normal(0, 0.025))
        if vehicle.label == Label.CAR and rng.random() < _DEPARTURE_PROBABILITY:
            path = path._replace(
                speed=rng.uniform(0.5, 3),
                lateral_offset=-roadside.side * cos(yaw_offset) * 2.6,
                maneuver_length=9,
                initial_distance=rng.uniform(0, 4),
            )
        builder.try_add_object(vehicle, path)
        station += vehicle.length + 0.3 + rng.exponential(0.9)


def _add_parking_lot(rng: Generator, builder: SceneBuilder, roadside: Roadside) -> None:
    """Fill the parking strip with as many perpendicular rows as fit, and add moving cars in the aisles."""
    parking_width, row_depth = roadside.profile.parking_width, PERPENDICULAR_PARKING_DEPTH_M
    offset = 0.0
    while offset + row_depth < parking_width + 0.1:
        _add_parking_row(rng, builder, roadside, offset + row_depth / 2)
        if offset + 2 * row_depth < parking_width:
            _add_parking_row(rng, builder, roadside, offset + 1.5 * row_depth)
            aisle_offset = offset + 2 * row_depth + PARKING_AISLE_WIDTH_M / 2
            for _ in range(rng.poisson(roadside.length / 60)):
                x, y = roadside.compute_position(rng.uniform(0, roadside.length), aisle_offset + rng.normal(0, 0.8))
                car = sample_foreground_object(rng, Label.CAR)
                builder.try_add_object(car, MotionPath(x, y, sample_yaw_flip(rng), speed=rng.uniform(0.5, 5)))
        offset += 2 * row_depth + PARKING_AISLE_WIDTH_M


def _add_parking_row(rng: Generator, builder: SceneBuilder, roadside: Roadside, offset: float) -> None:
    """Add one row of perpendicular or angled parking spaces, centered `offset` meters from the lanes."""
    street = builder.street
    min_x, max_x = street.start_x * 0.6, street.end_x + street.start_x * 0.4  # Within 60% of the sensor range.
    occupancy, space_width = rng.uniform(0.15, 0.9), rng.uniform(2.4, 2.9)
    parking_angle = sample_choice(rng, {0.0: 3, 0.45: 1})
    spacing = space_width / cos(parking_angle)
    for space_index in range(1, int(roadside.length / spacing)):
        x, y = roadside.compute_position(space_index * spacing + rng.normal(0, 0.1), offset + rng.normal(0, 0.2))
        if rng.random() < occupancy and min_x < x < max_x:
            path = MotionPath(x, y, roadside.yaw + sample_sign(rng) * pi / 2 + parking_angle + rng.normal(0, 0.03))
            if rng.random() < _DEPARTURE_PROBABILITY:
                path = path._replace(
                    speed=rng.uniform(0.5, 2),
                    turn_angle=rng.normal(0, 1),
                    maneuver_length=9,
                    initial_distance=rng.uniform(0, 4),
                )
            builder.try_add_object(sample_foreground_object(rng, Label.CAR), path)


def _add_parked_two_wheelers(rng: Generator, builder: SceneBuilder, roadside: Roadside, density: float) -> None:
    """Add rows of up to four motorcycles, and racks of up to eight bicycles, on the sidewalk."""
    for _ in range(rng.poisson(density * roadside.length / 110)):
        station, angle = rng.uniform(0, roadside.length), sample_choice(rng, {pi / 2: 2, 1.0: 1, 0.0: 1})
        label, max_count, spacing = sample_choice(rng, {(Label.BICYCLE, 8, 0.55): 3, (Label.MOTORCYCLE, 4, 0.9): 2})
        spacing = spacing * rng.uniform(1, 1.5) / sin(angle) if angle else 2.3
        offset = roadside.profile.curb_offset + roadside.profile.sidewalk_width * rng.random()
        for index in range(1 + int(max_count * rng.random() ** 2)):
            pose = roadside.make_pose(station + spacing * index, offset).add_yaw(angle + rng.normal(0, 0.08))
            two_wheeler = sample_foreground_object(rng, label)
            # Adjacent handlebars may overlap.
            builder.try_add_object(two_wheeler, pose, footprint=(two_wheeler.length, 0.6 * two_wheeler.width))
