"""Mesh generators for street furniture: background objects, many of them the size of a pedestrian or a vehicle."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import Material, MeshBuilder
from mink_core.simulation.sampling import sample_choice


def generate_streetlight(mesh: MeshBuilder, rng: Generator) -> None:
    height, arm_length = rng.uniform((4, 0.3), (10, 3.5))
    mesh.add_cylinder((0, 0, -0.3), (0, 0, height), rng.uniform(0.06, 0.17), 0.6)
    mesh.add_cylinder((0, 0, height - 0.3), (0, arm_length, height), 0.05)
    housing_height = sample_choice(rng, {0.15: 2, 0.9: 1})
    mesh.add_box((-0.15, 0.15), (arm_length - 0.3, arm_length + 0.2), (height - housing_height, height))


def generate_bus_shelter(mesh: MeshBuilder, rng: Generator) -> None:
    half_length, half_width, height = rng.uniform((1.4, 0.6, 2.1), (3, 1.1, 2.7))
    x_bounds, y_bounds = (-half_length, half_length), (-half_width, half_width)
    mesh.add_box(x_bounds, y_bounds, (height - 0.12, height))  # Roof.
    rear_wall_material = sample_choice(rng, {Material.GLASS: 2, Material.MATTE: 1})
    mesh.add_box(x_bounds, (half_width - 0.05, half_width), (0.2, height), rear_wall_material)
    mesh.add_box((-half_length, 0.15 - half_length), y_bounds, (0.15, height))  # Side wall.
    mesh.add_box((-half_length / 2, half_length / 2), (0, half_width), (0.4, 0.48))  # Bench.
    for y in y_bounds:
        mesh.add_cylinder((half_length, y, 0), (half_length, y, height), 0.05)


def generate_random_structure(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate random boxes and bars, which represent unmodeled structures such as sheds, stairs and roadworks."""
    extent = rng.uniform((0.4, 0.3, 0.7), (2.8, 1.3, 3.0))
    for _ in range(rng.integers(2, 9)):
        corners = rng.uniform((-1, -1, -0.4), 1, (2, 3)) * extent
        if rng.random() < 0.6:
            mesh.add_box(*np.sort(corners, axis=0).T)
        else:
            start, end = (*corners[0, :2], 0), (*corners[rng.integers(2), :2], extent[2])
            mesh.add_cylinder(start, end, rng.uniform(0.03, 0.15))


def generate_clutter(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate a small object of a random kind."""
    generator_weights = {
        _generate_trash_can: 3,
        _generate_utility_cabinet: 3,
        _generate_bench: 1.5,
        _generate_parking_meter: 1.5,
        _generate_traffic_cone: 1,
        _generate_dumpster: 1,
        _generate_debris_pile: 2,
        _generate_signboard: 1,
    }
    sample_choice(rng, generator_weights)(mesh, rng)


def _generate_trash_can(mesh: MeshBuilder, rng: Generator) -> None:
    radius, height = rng.uniform((0.15, 0.6), (0.4, 1.25))
    mesh.add_elliptic_loft(
        [(0, 0, radius * 0.8, radius * 0.8), (0, height, radius, radius), (0, height + 0.1, 0.1, 0.1)]
    )


def _generate_utility_cabinet(mesh: MeshBuilder, rng: Generator) -> None:
    half_length, half_width, height = rng.uniform((0.2, 0.15, 0.6), (0.8, 0.4, 1.9))
    mesh.add_box((-half_length, half_length), (-half_width, half_width), (-0.1, height))


def _generate_bench(mesh: MeshBuilder, rng: Generator) -> None:
    mesh.add_box((-0.9, 0.9), (-0.25, 0.25), (0.4, 0.47))
    mesh.add_box((-0.9, 0.9), (0.2, 0.26), (0.55, 0.9))
    for x in (-0.75, 0.7):
        mesh.add_box((x, x + 0.06), (-0.22, 0.25), (0, 0.45))


def _generate_parking_meter(mesh: MeshBuilder, rng: Generator) -> None:
    pole_height, half_length = rng.uniform((0.7, 0.08), (1.3, 0.25))
    mesh.add_cylinder((0, 0, 0), (0, 0, pole_height), rng.uniform(0.03, 0.1))
    mesh.add_box((-half_length, half_length), (-0.1, 0.1), (pole_height, pole_height + rng.uniform(0.2, 0.5)))


def _generate_traffic_cone(mesh: MeshBuilder, rng: Generator) -> None:
    mesh.add_cylinder((0, 0, 0), (0, 0, rng.uniform(0.5, 1.1)), rng.uniform(0.14, 0.3), rng.uniform(0.15, 0.8))


def _generate_dumpster(mesh: MeshBuilder, rng: Generator) -> None:
    half_length, half_width, height = rng.uniform((0.7, 0.5, 1.0), (2.2, 1.0, 2.2))
    top_xy = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (half_length, half_width)
    bottom_xy = top_xy * (rng.uniform(0.7, 1), 1)
    mesh.add_loft(np.array([np.c_[bottom_xy, np.zeros(4)], np.c_[top_xy, np.full(4, height)]]))


def _generate_debris_pile(mesh: MeshBuilder, rng: Generator) -> None:
    for x, y, z, radius in rng.uniform((-0.6, -0.3, 0, 0.2), (0.6, 0.3, 0.4, 0.55), (rng.integers(1, 5), 4)):
        mesh.add_sphere((x, y, z), radius)


def _generate_signboard(mesh: MeshBuilder, rng: Generator) -> None:
    half_length, bottom_z, top_z = rng.uniform((0.3, 0.1, 1.0), (1.2, 0.8, 2.4))
    mesh.add_box((-half_length, half_length), (-0.04, 0.04), (bottom_z, top_z))
    for x in (-half_length, half_length):
        mesh.add_cylinder((x, 0, 0), (x, 0, top_z), 0.035)
