"""Construction of triangle meshes from boxes and lofted cross-sections."""

from enum import IntEnum
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

_CIRCLE_ANGLES = np.linspace(0, 2 * np.pi, 10, endpoint=False)
_UNIT_CIRCLE = np.stack([np.cos(_CIRCLE_ANGLES), np.sin(_CIRCLE_ANGLES)], axis=1)
_UNIT_SPHERE_PROFILE = ((-1, 0.3), (-0.5, 0.88), (0, 1), (0.55, 0.85), (1, 0.3))
"""(z, radius) of each horizontal cross-section."""
_UNIT_SQUARE_TRIANGLES = np.array([[0, 0], [1, 0], [1, 1], [0, 0], [1, 1], [0, 1]])
_UNIT_CUBE_TRIANGLES = np.concatenate(
    [np.insert(_UNIT_SQUARE_TRIANGLES, axis, value, axis=1) for axis in range(3) for value in (0, 1)]
).reshape(-1, 3, 3)


class Material(IntEnum):
    """The reflection model of a triangle. The values do not overlap with the terrain's `Label` ids."""

    MATTE = 0
    PAINT = 1
    """Glossy or dark: it drops rays with the object's `paint_drop_probability`."""
    GLASS = 2
    TRANSPARENT = 3
    """Omitted from the mesh, so that rays pass through."""


class MeshBuilder:
    """Accumulates the triangles of one mesh, in meters in the object frame."""

    def __init__(self) -> None:
        self._triangles: list[np.ndarray] = []
        self._materials: list[np.ndarray] = []

    def build_triangles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the vertices (F, 3, 3) and int8 materials (F,) of all triangles that are not transparent."""
        materials = np.concatenate(self._materials)
        opaque_mask = materials != Material.TRANSPARENT
        return np.concatenate(self._triangles)[opaque_mask], materials[opaque_mask]

    def add_loft(self, sections: np.ndarray, material: ArrayLike = Material.MATTE) -> None:
        """Add a capped surface through S polygons, sections (S, K, 3). material is a scalar or (S - 1, K), per quad."""
        section_count, vertex_count = sections.shape[:2]
        # Each cap is a triangle fan: one more section, whose vertices all lie at the centroid.
        vertices = np.empty((section_count + 2, vertex_count, 3))
        vertices[1:-1], vertices[0], vertices[-1] = sections, sections[0].mean(0), sections[-1].mean(0)
        quad_materials = np.empty((section_count + 1, vertex_count), np.int8)
        quad_materials[1:-1] = material
        quad_materials[0] = quad_materials[-1] = quad_materials[1, 0]
        self._triangles.append(vertices.reshape(-1, 3)[_triangulate_tube(section_count + 2, vertex_count)])
        self._materials.append(quad_materials.repeat(2))

    def add_extrusion(self, outline: list[tuple[float, float]], x_bounds: tuple[float, float]) -> None:
        """Add a prism: the polygon `outline` of (y, z) vertices, extruded along x."""
        self.add_loft(np.array([[(x, y, z) for y, z in outline] for x in x_bounds]))

    def add_box(
        self, x_bounds: ArrayLike, y_bounds: ArrayLike, z_bounds: ArrayLike, material: Material = Material.MATTE
    ) -> None:
        """Add an axis-aligned box."""
        bounds = np.array([x_bounds, y_bounds, z_bounds], float)
        self._triangles.append(bounds[np.arange(3), _UNIT_CUBE_TRIANGLES])
        self._materials.append(np.full(len(_UNIT_CUBE_TRIANGLES), material, np.int8))

    def add_cylinder(
        self, start: ArrayLike, end: ArrayLike, radius: float, taper: float = 1.0, material: Material = Material.MATTE
    ) -> None:
        """Add a cylinder from start (3,) to end (3,). The radius at `end` is radius * taper."""
        endpoints = np.array([start, end], float)
        radial_axes = np.linalg.svd(endpoints[1:] - endpoints[:1])[2][1:]
        radii = np.array([radius, radius * taper])
        self.add_loft(endpoints[:, None] + radii[:, None, None] * (_UNIT_CIRCLE @ radial_axes), material)

    def add_tube(self, centers: ArrayLike, radii: ArrayLike, material: Material = Material.MATTE) -> None:
        """Add a loft along the polyline `centers` (S, 3), which must nowhere be parallel to the y axis.

        `radii` is (S, 1) for circular cross-sections, or (S, 2) for ellipses whose second radius is along y.
        """
        centers, radii = np.array(centers, float), np.array(radii, float)[..., None]
        tangents = np.gradient(centers, axis=0)
        normals = tangents[:, ::-1] * (1, 0, -1)
        axes = np.stack([normals, np.cross(tangents, normals)], axis=1)
        axes /= np.linalg.norm(axes, axis=2, keepdims=True)
        self.add_loft(centers[:, None] + _UNIT_CIRCLE @ (radii * axes), material)

    def add_elliptic_loft(self, ellipses: ArrayLike, y: float = 0.0, material: Material = Material.MATTE) -> None:
        """Add a loft through horizontal ellipses (S, 4) of (x, z, x_radius, y_radius), all centered at `y`."""
        x, z, x_radius, y_radius = np.array(ellipses, float).T[..., None]
        coordinates = np.broadcast_arrays(x + x_radius * _UNIT_CIRCLE[:, 0], y + y_radius * _UNIT_CIRCLE[:, 1], z)
        self.add_loft(np.stack(coordinates, -1), material)

    def add_sphere(self, center: ArrayLike, radius: float, material: Material = Material.MATTE) -> None:
        x, y, z = np.array(center, float)
        ellipses = [
            (x, z + radius * unit_z, radius * unit_radius, radius * unit_radius)
            for unit_z, unit_radius in _UNIT_SPHERE_PROFILE
        ]
        self.add_elliptic_loft(ellipses, y, material)

    def add_wheel_rim(self, x: float, radius: float, thickness: float, material: Material = Material.MATTE) -> None:
        """Add a ring of square cross-section in the xz plane, which touches the ground at `x`."""
        radial_directions = np.insert(np.vstack([_UNIT_CIRCLE, _UNIT_CIRCLE[:1]]), 1, 0, axis=1)[:, None]
        radial_insets, y_offsets = np.array([[0, 0, 1, 1], [-0.5, 0.5, 0.5, -0.5]])[..., None] * thickness
        self.add_loft(radial_directions * (radius - radial_insets) + y_offsets * [0, 1, 0] + [x, 0, radius], material)


def triangulate_grid(vertex_indices: np.ndarray) -> np.ndarray:
    """Split each cell of the grid vertex_indices (H, W) in two. Returns (2 (H - 1) (W - 1), 3), in cell order."""
    a, b, c, d = vertex_indices[:-1, :-1], vertex_indices[1:, :-1], vertex_indices[1:, 1:], vertex_indices[:-1, 1:]
    return np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)


@cache
def _triangulate_tube(section_count: int, vertex_count: int) -> np.ndarray:
    """Triangulate a (section_count, vertex_count) grid whose last column connects to its first."""
    vertex_indices = np.arange(section_count * vertex_count).reshape(section_count, vertex_count)
    return triangulate_grid(np.hstack([vertex_indices, vertex_indices[:, :1]]))
