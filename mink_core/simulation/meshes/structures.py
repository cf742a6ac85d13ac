"""Mesh generators for buildings, fences, tree trunks and poles. Parts extend below z = 0 to meet sloped terrain."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import Material, MeshBuilder
from mink_core.simulation.sampling import sample_choice

FENCE_SEGMENT_LENGTH_M = 5.0
"""Length of one mesh of a wall, railing or guardrail."""
_SEGMENT_X_BOUNDS = (-FENCE_SEGMENT_LENGTH_M / 2, FENCE_SEGMENT_LENGTH_M / 2)
_FOUNDATION_Z_M = -4.0


def generate_flat_roof_building(mesh: MeshBuilder, rng: Generator) -> None:
    _add_facades(mesh, rng, rng.uniform(4, 17), rng.uniform(5, 9), int(rng.integers(1, 6)))


def generate_house(mesh: MeshBuilder, rng: Generator) -> None:
    half_length, half_width = rng.uniform(3.5, 8), rng.uniform(3.5, 5.5)
    eaves_z = _add_facades(mesh, rng, half_length, half_width, int(rng.integers(1, 3)))
    ridge_z = eaves_z + half_width * rng.uniform(0.3, 1)
    gable = [(-half_width - 0.4, eaves_z), (half_width + 0.4, eaves_z), (0, ridge_z)]
    mesh.add_extrusion(gable, (-half_length - 0.3, half_length + 0.3))


def generate_unit_cube(mesh: MeshBuilder, _rng: Generator) -> None:
    mesh.add_box((-0.5, 0.5), (-0.5, 0.5), (0, 1))


def generate_unit_pole(mesh: MeshBuilder, _rng: Generator) -> None:
    """Generate a tapered pole with a height and a base diameter of 1 m."""
    mesh.add_cylinder((0, 0, -0.05), (0, 0, 1), 0.5, 0.85)


def generate_wall(mesh: MeshBuilder, rng: Generator) -> None:
    height, half_width = rng.uniform(0.5, 2.4), rng.uniform(0.03, 0.2)
    mesh.add_box(_SEGMENT_X_BOUNDS, (-half_width, half_width), (-0.5, height))
    if rng.random() < 0.5:  # Pillar.
        mesh.add_box((-0.2, 0.2), (-half_width - 0.07, half_width + 0.07), (-0.5, height + 0.15))


def generate_railing(mesh: MeshBuilder, rng: Generator) -> None:
    height, bar_spacing, fill_fraction, plinth_z = rng.uniform((0.8, 0.12, 0.12, -0.5), (2.1, 0.3, 0.7, 0.6))
    bar_spacing = sample_choice(rng, {bar_spacing: 3, 1.25: 1})
    for x in np.arange(*_SEGMENT_X_BOUNDS, bar_spacing):
        mesh.add_box((x, x + min(bar_spacing * fill_fraction, 0.12)), (-0.015, 0.015), (-0.3, height))
    for z in (0.3, height * 0.55, height - 0.1):
        mesh.add_box(_SEGMENT_X_BOUNDS, (-0.025, 0.025), (z, z + 0.06))
    mesh.add_box(_SEGMENT_X_BOUNDS, (-0.1, 0.1), (-0.6, plinth_z))


def generate_guardrail(mesh: MeshBuilder, rng: Generator) -> None:
    top_z = rng.uniform(0.7, 1.0)
    if rng.random() < 0.35:  # Concrete barrier.
        outline = [(-0.3, -0.3), (-0.3, 0.1), (-0.12, 0.35), (-0.08, top_z), (0.08, top_z), (0.12, 0.35), (0.3, 0.1)]
    else:  # Steel W-beam on two posts.
        outline = [(0, top_z - 0.32), (-0.09, top_z - 0.24), (-0.02, top_z - 0.16), (-0.09, top_z - 0.08), (0, top_z)]
        for x in (-1.25, 1.25):
            mesh.add_box((x - 0.05, x + 0.05), (0, 0.12), (-0.3, top_z))
    mesh.add_extrusion(outline, _SEGMENT_X_BOUNDS)


def generate_tree_trunk(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate a trunk that splits into two to five branches near z = 3 m."""
    radius, fork_point = rng.uniform(0.08, 0.33), np.array([*rng.normal(0, 0.12, 2), 3.0])
    mesh.add_cylinder((0, 0, -0.3), fork_point, radius, 0.75)
    for _ in range(rng.integers(2, 6)):
        branch_start = fork_point * rng.uniform(0.8, 1)
        branch_end = fork_point + rng.uniform((-1.3, -1.3, 1), (1.3, 1.3, 2.8))
        mesh.add_cylinder(branch_start, branch_end, radius / 2, 0.4)


def _add_facades(mesh: MeshBuilder, rng: Generator, half_length: float, half_width: float, story_count: int) -> float:
    """Add the walls of a building, and return its height.

    Horizontal bands and vertical piers surround a smaller core box; the gaps between them are recessed windows.
    """
    story_height, recess, window_spacing = rng.uniform((2.7, 0.1, 2.0), (3.8, 0.45, 4.5))
    height, pier_half_width = story_height * story_count, window_spacing * rng.uniform(0.08, 0.38)
    z_bounds = (_FOUNDATION_Z_M, height)
    room_depth = min(half_length, half_width) * rng.uniform(0.3, 0.8)
    recess = sample_choice(rng, {recess: 3, room_depth: 1})  # With room_depth, rays reach the interior.
    core_material = sample_choice(rng, {Material.GLASS: 1, Material.MATTE: 1.3})
    mesh.add_box(
        (recess - half_length, half_length - recess),
        (recess - half_width, half_width - recess),
        z_bounds,
        core_material,
    )
    sill_height, lintel_height = rng.uniform((0.3, 0.3), (1.3, 0.8))
    for story_index in range(story_count + 1):
        bottom_z = story_index * story_height - lintel_height if story_index else _FOUNDATION_Z_M
        top_z = min(story_index * story_height + sill_height, height + 0.1)
        mesh.add_box((-half_length, half_length), (-half_width, half_width), (bottom_z, top_z))
    x_pier_count = max(2, round(2 * half_length / window_spacing))
    for x in np.linspace(pier_half_width - half_length, half_length - pier_half_width, x_pier_count):
        mesh.add_box((x - pier_half_width, x + pier_half_width), (-half_width - 0.02, half_width + 0.02), z_bounds)
    y_pier_count = max(2, round(half_width / window_spacing))
    for y in np.linspace(pier_half_width - half_width, half_width - pier_half_width, y_pier_count):
        mesh.add_box((-half_length - 0.02, half_length + 0.02), (y - pier_half_width, y + pier_half_width), z_bounds)
    # Protrusions: a bay window, a porch, an awning or a balcony.
    z_bounds_weights = {z_bounds: 1, (_FOUNDATION_Z_M, 0.6): 1, (2.5, 2.7): 1, (story_height, story_height + 1): 1}
    for _ in range(rng.integers(4)):
        x, half_extent, depth = rng.uniform((1.5 - half_length, 0.6, 0.3), (half_length - 1.5, 1.5, 1.2))
        y_bounds = (-half_width - depth, half_width + depth)
        mesh.add_box((x - half_extent, x + half_extent), y_bounds, sample_choice(rng, z_bounds_weights))
    return height
