"""Placement of buildings, fences, street furniture and everything else on the properties and the median."""

from math import pi

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes import furniture, structures
from mink_core.simulation.meshes.structures import FENCE_SEGMENT_LENGTH_M
from mink_core.simulation.placement.foreground import sample_foreground_object
from mink_core.simulation.placement.primitives import make_box, make_pole, sample_object
from mink_core.simulation.placement.vegetation import add_bush, add_vegetation
from mink_core.simulation.sampling import sample_choice, sample_sign
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import PorousVolume, SceneObject
from mink_core.simulation.scene.street import Roadside, RoadsideProfile

_FENCE_KIND_WEIGHTS: dict[str, dict[str, float]] = {
    "city": {"none": 6, "wall": 1, "railing": 1.5, "wire": 0.5, "hedge": 1},
    "suburb": {"none": 2.5, "wall": 1.5, "railing": 2, "wire": 0.7, "hedge": 3},
    "car_park": {"none": 3, "wall": 1, "railing": 1, "wire": 1.5, "hedge": 2},
    "motorway": {"none": 4, "wall": 1, "wire": 1, "hedge": 2},
}
_VEGETATION_DENSITIES = {"city": 0.7, "suburb": 1.6, "car_park": 0.8, "motorway": 1.7}
_BUILDING_GAPS_M = {"city": 2, "suburb": 6, "car_park": 18, "motorway": 120}
_FLAT_ROOF_PROBABILITIES = {"city": 0.92, "suburb": 0.15, "car_park": 0.7, "motorway": 0.7}
_FURNITURE_SPACING_SCALES = {"city": 1, "suburb": 1.8, "car_park": 1.8, "motorway": 6}


def add_background(rng: Generator, builder: SceneBuilder) -> None:
    """Add the background objects, and the cars that are parked in driveways between the buildings."""
    street = builder.street
    vegetation_density = _VEGETATION_DENSITIES[street.scene_name] * rng.uniform(0.25, 1.6)
    building_gap = _BUILDING_GAPS_M[street.scene_name] * rng.uniform(0.3, 2.2)
    if street.scene_name == "suburb" and rng.random() < 0.2:  # A rural road or a park.
        building_gap, vegetation_density = 80, 1.3 * vegetation_density
    if street.median_half_width:
        _add_median_objects(rng, builder)
    for roadside in street.build_roadsides():
        profile = roadside.profile
        _add_buildings(rng, builder, roadside, profile.building_line_offset, building_gap)
        if not street.is_motorway and profile.setback > 4:
            _add_driveway_cars(rng, builder, roadside)
        _add_fences(rng, builder, roadside)
        _add_street_furniture(rng, builder, roadside)
        add_vegetation(rng, builder, roadside, vegetation_density)
        if roadside.yaw == 0:  # The main street has a second row of buildings.
            _add_buildings(rng, builder, roadside, profile.building_line_offset + 26, building_gap + 10)


def _add_buildings(
    rng: Generator, builder: SceneBuilder, roadside: Roadside, min_offset: float, mean_gap: float
) -> None:
    """Add a row of buildings, mean_gap meters apart, with facades at least min_offset meters from the lanes."""
    station = rng.uniform(0, mean_gap) + roadside.profile.sidewalk_width
    while station < roadside.length:
        has_flat_roof = rng.random() < _FLAT_ROOF_PROBABILITIES[builder.street.scene_name]
        generator = structures.generate_flat_roof_building if has_flat_roof else structures.generate_house
        building = sample_object(rng, generator, Label.BUILDING)
        offset = min_offset + building.width / 2 + rng.exponential(0.1 + roadside.profile.setback / 4)
        pose = roadside.make_pose(station + building.length / 2, offset).add_yaw(rng.normal(0, mean_gap / 150))
        footprint = (building.length * 0.85, building.width - 0.3)
        is_added = station + building.length < roadside.length and builder.try_add_object(building, pose, footprint)
        station += building.length + rng.exponential(mean_gap) if is_added else 4


def _add_driveway_cars(rng: Generator, builder: SceneBuilder, roadside: Roadside) -> None:
    profile = roadside.profile
    for pose in roadside.sample_poses(rng, 30, profile.property_line_offset + 2.5, profile.building_line_offset):
        builder.try_add_object(sample_foreground_object(rng, Label.CAR), pose.add_yaw(sample_sign(rng) * pi / 2))


def _add_fences(rng: Generator, builder: SceneBuilder, roadside: Roadside) -> None:
    """Divide a roadside into properties, and give each a wall, railing, wire fence or hedge, or no fence."""
    is_motorway, profile = builder.street.is_motorway, roadside.profile
    start_station = 0.0
    while start_station < roadside.length:
        kind = sample_choice(rng, _FENCE_KIND_WEIGHTS[builder.street.scene_name])
        end_station = start_station + rng.uniform(8, 120 if is_motorway else 40)
        segment = _sample_fence_segment(rng, kind, is_motorway)
        if kind != "none":
            if is_motorway:
                curb_distance = profile.sidewalk_width + 2
            else:  # 15% of fences are at the curb, directly beside the parked vehicles.
                curb_distance = profile.sidewalk_width if rng.random() < 0.85 else 0.25
            offset = profile.curb_offset + curb_distance + segment.width / 2
            _add_fence_line(builder, roadside, segment, (start_station, min(end_station, roadside.length)), offset)
            if not is_motorway:  # Continue along the side of the property.
                x, y = roadside.compute_position(start_station, profile.property_line_offset + segment.width)
                yaw = roadside.yaw + roadside.side * pi / 2 + rng.normal(0, 0.15)
                property_side = Roadside(x, y, yaw, 1, rng.uniform(0, 18), profile)
                _add_fence_line(builder, property_side, segment, (0, property_side.length), 0)
        start_station = end_station


def _sample_fence_segment(rng: Generator, kind: str, is_motorway: bool) -> SceneObject:
    """Sample one segment of a fence. The kind "none" consumes the same random draws as "railing"."""
    if kind == "hedge":
        size = (FENCE_SEGMENT_LENGTH_M * 1.15, rng.uniform(0.6, 1.8), rng.uniform(0.9, 2.9))
        foliage = PorousVolume(density=rng.uniform(0.5, 3), roundness=0.0)
        return SceneObject(foliage, Label.VEGETATION, size, z_offset_m=-0.2)
    if kind == "wire":
        wire_mesh = PorousVolume(density=rng.uniform(0.3, 0.8), roundness=0.0)
        return SceneObject(wire_mesh, Label.FENCE, (FENCE_SEGMENT_LENGTH_M * 1.1, 0.05, rng.uniform(1.2, 2.6)))
    generator = structures.generate_wall if kind == "wall" else structures.generate_railing
    segment = sample_object(rng, generator, Label.FENCE)
    segment.scale = (1.0, 1.0, 2.0 if is_motorway else segment.scale[2])
    return segment


def _add_fence_line(
    builder: SceneBuilder, roadside: Roadside, segment: SceneObject, station_bounds: tuple[float, float], offset: float
) -> None:
    """Repeat `segment` end to end along the terrain within station_bounds, omitting the instances that collide."""
    segment.follows_slope = True
    start_station, end_station = station_bounds
    for index in range(int((end_station - start_station) / FENCE_SEGMENT_LENGTH_M)):
        pose = roadside.make_pose(start_station + (index + 0.5) * FENCE_SEGMENT_LENGTH_M, offset)
        builder.try_add_object(segment, pose, footprint=(0.75 * FENCE_SEGMENT_LENGTH_M, 0.8 * segment.width))


def _add_traffic_sign(rng: Generator, builder: SceneBuilder, pose: MotionPath) -> None:
    pole_height, pole_diameter = rng.uniform(1.6, 3.6), rng.uniform(0.05, 0.12)
    if builder.try_add_object(make_pole(pole_diameter, pole_height), pose):
        width, height = rng.uniform(0.3, 0.9, 2) * sample_choice(rng, {1: 8, 2.2: 1})
        sign = make_box(Label.TRAFFIC_SIGN, (pole_diameter + 0.02, width, height), pole_height - 0.3)
        builder.add_object(sign, pose.add_yaw(sample_choice(rng, {0.0: 3, pi / 2: 1})))


def _add_street_furniture(rng: Generator, builder: SceneBuilder, roadside: Roadside) -> None:
    profile = roadside.profile
    curb, property_line = profile.curb_offset, profile.property_line_offset
    spacing_scale = _FURNITURE_SPACING_SCALES[builder.street.scene_name] * rng.uniform(0.6, 1.6)
    for pose in roadside.sample_poses(rng, 30, curb + 0.3, curb + 0.8):
        streetlight = sample_object(rng, furniture.generate_streetlight, Label.POLE)
        # The arm must extend over the lanes.
        builder.try_add_object(streetlight, pose.add_yaw(pi * (roadside.side > 0)), footprint=(0.3, 0.3))
    for pose in roadside.sample_poses(rng, 22 * spacing_scale, curb + 0.3, property_line):
        _add_traffic_sign(rng, builder, pose)
    for pose in roadside.sample_poses(rng, 9 * spacing_scale, curb - 0.3, property_line + min(profile.setback, 3)):
        yaw_offset = sample_choice(rng, {0.0: 3, pi / 2: 1, rng.uniform(0, pi): 1})
        clutter = sample_object(rng, furniture.generate_clutter, Label.OTHER_OBJECT, scale_jitter=0.25)
        builder.try_add_object(clutter, pose.add_yaw(yaw_offset))
    for pose in roadside.sample_poses(rng, 18 * spacing_scale, property_line - 1, profile.building_line_offset + 2):
        yaw_offset = sample_choice(rng, {0.0: 2, rng.uniform(0, pi): 1})
        structure = sample_object(rng, furniture.generate_random_structure, Label.OTHER_STRUCTURE, scale_jitter=0.35)
        builder.try_add_object(structure, pose.add_yaw(yaw_offset))
    for pose in roadside.sample_poses(rng, 150 * spacing_scale, curb + 1.2, property_line + 1.2):
        builder.try_add_object(sample_object(rng, furniture.generate_bus_shelter, Label.OTHER_STRUCTURE), pose)
    if rng.random() < 0.25:
        _add_bollards(rng, builder, roadside)


def _add_bollards(rng: Generator, builder: SceneBuilder, roadside: Roadside) -> None:
    start_station, spacing, diameter, height = rng.uniform((0, 1.2, 0.08, 0.6), (roadside.length, 3, 0.3, 1.2))
    bollard = make_pole(diameter, height)
    for index in range(int(min(roadside.length - start_station, 20) / spacing)):
        x, y = roadside.compute_position(start_station + index * spacing, roadside.profile.curb_offset + 0.35)
        builder.try_add_object(bollard, MotionPath(x, y))


def _add_median_objects(rng: Generator, builder: SceneBuilder) -> None:
    """Add signs and bushes on the median, and on a motorway also guardrails and overpasses."""
    street = builder.street
    half_width = street.median_half_width
    center_line = Roadside(street.start_x, 0.0, 0.0, 1, street.end_x - street.start_x, RoadsideProfile(0, 0, 0))
    if street.is_motorway:
        guardrail = sample_object(rng, structures.generate_guardrail, Label.FENCE, scale_jitter=0.0)
        offsets = [sample_sign(rng) * (half_width - 0.5)]
        offsets += [side * (street.half_width + profile.curb_offset + 0.4) for side, profile in street.profiles.items()]
        for offset in offsets:
            if rng.random() < 0.8:
                _add_fence_line(builder, center_line, guardrail, (0, center_line.length), offset)
        for pose in center_line.sample_poses(rng, 900, 0, 0):
            overpass_size = (rng.uniform(1, 14), 4 * street.half_width, 1.5)
            builder.add_object(make_box(Label.OTHER_STRUCTURE, overpass_size, bottom_z=5.2), pose)
    for pose in center_line.sample_poses(rng, rng.uniform(6, 40), -half_width / 3, half_width / 3):
        if all(abs(pose.x - side_street.x) > side_street.curb_distance + 2 for side_street in street.side_streets):
            add_sign_or_bush = sample_choice(rng, {_add_traffic_sign: 1, add_bush: 2 * (half_width > 1.5)})
            add_sign_or_bush(rng, builder, pose)
