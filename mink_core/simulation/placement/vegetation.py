"""Placement of trees, bushes and undergrowth."""

from math import pi

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes.assets import get_mesh_asset
from mink_core.simulation.meshes.structures import generate_tree_trunk
from mink_core.simulation.sampling import sample_choice
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import PorousVolume, SceneObject
from mink_core.simulation.scene.street import Roadside

_TRUNK_VARIANT_COUNT = 32
_BUSH_SIZE_WEIGHTS = {
    (0.8, 0.8, 1.9): 2,  # The size of a pedestrian.
    (4.0, 2.0, 1.8): 2,  # The size of a car.
    (1.5, 1.3, 0.9): 2.5,
    (2.0, 2.0, 3.2): 1.5,
    (5.0, 3.5, 4.5): 2,
}


def add_vegetation(rng: Generator, builder: SceneBuilder, roadside: Roadside, density: float) -> None:
    """Add plants along a roadside. The expected number beyond the sidewalk is proportional to `density`."""
    profile = roadside.profile
    curb, property_line, building_line = profile.curb_offset, profile.property_line_offset, profile.building_line_offset
    if not builder.street.is_motorway and rng.random() < 0.55:
        for pose in roadside.sample_poses(rng, 11, curb + 0.5, curb + 0.9):
            _add_tree(rng, builder, pose, crown_count=2, min_crown_z=2.0)
    for pose in roadside.sample_poses(rng, 16 / density, property_line + 1, building_line + 6):
        _add_tree(rng, builder, pose, crown_count=2, min_crown_z=0.9)
    for pose in roadside.sample_poses(rng, 20 / density, property_line + 10, property_line + 45):
        _add_tree(rng, builder, pose, crown_count=1, min_crown_z=0.0)
    for pose in roadside.sample_poses(rng, 9 / density, property_line - 0.5, property_line + 2.5):
        add_bush(rng, builder, pose)
    for pose in roadside.sample_poses(rng, 9 / density, property_line + 2, building_line + 8):
        add_bush(rng, builder, pose)
    for pose in roadside.sample_poses(rng, 25 / density, property_line + 1.5, building_line + 2):
        size = (rng.uniform(2, 9), rng.uniform(1, 3), rng.uniform(0.5, 1.8))
        foliage = PorousVolume(density=rng.uniform(0.3, 1.5), roundness=0.8)
        undergrowth = SceneObject(foliage, Label.VEGETATION, size, z_offset_m=-size[2] / 2, follows_slope=True)
        builder.add_object(undergrowth, pose)


def add_bush(rng: Generator, builder: SceneBuilder, pose: MotionPath) -> None:
    size = sample_choice(rng, _BUSH_SIZE_WEIGHTS) * rng.uniform(0.7, 1.35, 3)
    foliage = PorousVolume(density=0.25 + 2.5 * rng.random() ** 2, roundness=rng.uniform(0.3, 1))
    bush = SceneObject(foliage, Label.VEGETATION, tuple(size.tolist()), z_offset_m=-0.2 * size[2])
    builder.try_add_object(bush, pose.add_yaw(rng.normal(0, 0.3)), footprint=(0.8 * bush.length, 0.8 * bush.width))


def _add_tree(rng: Generator, builder: SceneBuilder, pose: MotionPath, crown_count: int, min_crown_z: float) -> None:
    """Add a trunk and crown_count ellipsoids of foliage, which start above min_crown_z meters."""
    scale = rng.uniform(0.5, 1.6)
    leafless_density = 0.03
    foliage = PorousVolume(density=sample_choice(rng, {rng.uniform(0.1, 0.6): 6, leafless_density: 1}), roundness=1.0)
    trunk_mesh = get_mesh_asset(generate_tree_trunk, int(rng.integers(_TRUNK_VARIANT_COUNT)))
    trunk = SceneObject(trunk_mesh, Label.TRUNK, (scale, scale, scale))
    if not builder.try_add_object(trunk, pose._replace(yaw=rng.uniform(0, 2 * pi)), footprint=(0.6, 0.6)):
        return
    for _ in range(crown_count):
        diameter, height = scale * rng.uniform(2.5, 6), scale * rng.uniform(2.5, 6)
        crown_z = min_crown_z + scale * rng.uniform(0.3, 2.2)
        crown = SceneObject(foliage, Label.VEGETATION, (diameter, diameter * rng.uniform(0.8, 1.2), height), crown_z)
        builder.add_object(crown, MotionPath(pose.x + rng.normal(0, 0.7 * scale), pose.y + rng.normal(0, 0.7 * scale)))
