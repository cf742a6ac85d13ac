"""Ray-triangle intersection with Embree. `embreex` is imported on first use, because not every platform has it."""

import platform
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from mink_core.errors import InputError


class Intersections(NamedTuple):
    """The nearest intersection of each of N rays with one mesh."""

    distances: np.ndarray
    """(N,) float32, in multiples of the ray direction's length; greater than any sensor range for a miss."""
    triangle_indices: np.ndarray
    """(N,) int32; undefined for a miss."""
    normals: np.ndarray
    """(N, 3) float32 geometric normals, not normalized; undefined for a miss."""


class MeshIntersector:
    """A bounding volume hierarchy over one mesh: vertices (V, 3) and triangles (F, 3) of vertex indices.

    Raises InputError if embreex cannot be imported.
    """

    def __init__(self, vertices: np.ndarray, triangles: np.ndarray) -> None:
        try:
            from embreex.mesh_construction import TriangleMesh
            from embreex.rtcore_scene import EmbreeScene
        except ImportError as error:
            raise InputError(
                f"The simulator requires the package embreex, which cannot be imported on {platform.system()} "
                f"{platform.machine()} ({error}). Install it with `pip install embreex`; it has no wheel for Linux "
                "aarch64. Prediction and data sets of a kind other than `simulator` do not require it."
            ) from error
        self._scene = EmbreeScene(_get_device())
        TriangleMesh(self._scene, vertices.astype(np.float32), triangles.astype(np.int32))

    def intersect_rays(self, origins: np.ndarray, directions: np.ndarray) -> Intersections:
        """Intersect rays with the mesh. origins and directions are (N, 3) float32 in the mesh's frame."""
        result = self._scene.run(origins, directions, output=1)
        return Intersections(result["tfar"], result["primID"], result["Ng"])

    def compute_distances(self, origins: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return only the (N,) `distances` of `intersect_rays`."""
        return self._scene.run(origins, directions, query="DISTANCE")


@cache
def _get_device() -> Any:
    """Return the Embree device that all meshes of the process share."""
    from embreex.rtcore import EmbreeDevice

    return EmbreeDevice()
