"""The process-wide cache of meshes. Scenes instance and scale them, since meshing costs more than ray casting."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from mink_core.simulation.embree import MeshIntersector
from mink_core.simulation.meshes.builder import MeshBuilder

MeshGenerator = Callable[..., None]
"""generator(mesh, rng, *arguments) adds the triangles of one random variant to the `MeshBuilder` mesh."""
_BOUNDS_PADDING_M = 1e-3


@dataclass(frozen=True, eq=False)
class MeshAsset:
    """A mesh that is prepared for ray casting."""

    intersector: MeshIntersector
    triangle_materials: np.ndarray
    """(F,) int8 `Material` values."""
    bounds: np.ndarray
    """(2, 3) minimum and maximum corner of the bounding box, in meters."""
    footprint: tuple[float, float]
    """Length and width of the smallest rectangle that is centered on the origin and contains the bounding box."""


@cache
def get_mesh_asset(generator: MeshGenerator, variant: int, *arguments: float) -> MeshAsset:
    """Return the mesh that `generator` produces from the seed `variant`, and build it on first use."""
    mesh = MeshBuilder()
    generator(mesh, np.random.default_rng(variant), *arguments)
    triangles, materials = mesh.build_triangles()
    vertices = triangles.reshape(-1, 3)
    bounds = np.array([vertices.min(0) - _BOUNDS_PADDING_M, vertices.max(0) + _BOUNDS_PADDING_M])
    length, width, _ = (2 * np.abs(bounds).max(0)).tolist()
    intersector = MeshIntersector(vertices, np.arange(len(vertices)).reshape(-1, 3))
    return MeshAsset(intersector, materials, bounds, (length, width))
