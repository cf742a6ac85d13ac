"""Background objects that every kind of scene uses: boxes, poles and randomly scaled mesh variants."""

from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes import structures
from mink_core.simulation.meshes.assets import MeshGenerator, get_mesh_asset
from mink_core.simulation.scene.objects import SceneObject

VARIANT_COUNT = 64


def sample_object(rng: Generator, generator: MeshGenerator, label: Label, scale_jitter: float = 0.15) -> SceneObject:
    """Sample a mesh variant, scaled along each axis by a factor within scale_jitter of 1."""
    scale = rng.uniform(1 - scale_jitter, 1 + scale_jitter, 3).tolist()
    return SceneObject(get_mesh_asset(generator, int(rng.integers(VARIANT_COUNT))), label, tuple(scale))


def make_pole(diameter: float, height: float) -> SceneObject:
    return SceneObject(get_mesh_asset(structures.generate_unit_pole, 0), Label.POLE, (diameter, diameter, height))


def make_box(label: Label, size: tuple[float, float, float], bottom_z: float) -> SceneObject:
    return SceneObject(get_mesh_asset(structures.generate_unit_cube, 0), label, size, z_offset_m=bottom_z)
