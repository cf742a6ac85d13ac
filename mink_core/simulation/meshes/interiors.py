"""Mesh generators for tunnel linings and indoor furniture."""

from enum import IntEnum

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import Material, MeshBuilder
from mink_core.simulation.scene.motion import convert_street_to_world

LINING_SEGMENT_LENGTH_M = 20.0
RACK_LENGTH_M, RACK_DEPTH_M = 8.4, 1.1
_LINING_OVERLAP_M = 0.01
"""Consecutive segments overlap, so that no ray passes between them."""
_LINING_SECTION_COUNT = 21
_ARCH_VERTEX_COUNT = 25
_NICHE_HEIGHT_M = 2.3
_BAY_DEPTH_M = 3.0


class Recess(IntEnum):
    """What interrupts one wall of a lining segment."""

    NONE = 0
    NICHE = 1
    EMERGENCY_BAY = 2


def sample_lining_profile(rng: Generator, half_width: float) -> np.ndarray:
    """Sample the (K, 2) vertices (y, z) of a box or arched profile, from the right wall's base to the left wall's."""
    if rng.random() < 0.5:
        height, chamfer = rng.uniform((4.7, 0.01), (6.5, 0.6))
        right_roof = [(-half_width, height - chamfer), (chamfer - half_width, height)]
        roof = np.array(right_roof + [(-y, z) for y, z in reversed(right_roof)])
    else:
        spring_z, rise = rng.uniform(2.6, 3.2), half_width * rng.uniform(0.6, 0.9)
        angles = np.linspace(np.pi, 0, _ARCH_VERTEX_COUNT)
        roof = np.column_stack([half_width * np.cos(angles), spring_z + rise * np.sin(angles)])
    left_wall = np.array([(half_width, z) for z in (_NICHE_HEIGHT_M + 0.01, _NICHE_HEIGHT_M, -0.5)])
    return np.vstack([left_wall[::-1] * (-1, 1), roof, left_wall])


def generate_tunnel_lining(
    mesh: MeshBuilder, rng: Generator, half_width: float, curvature: float, recess: Recess, recess_side: int
) -> None:
    """Generate the walls and roof of one segment along an arc of `curvature`. The variant determines the profile."""
    # After the roll, the first edge is the floor. It is transparent, and the loft's caps take their material from it.
    profile = np.roll(sample_lining_profile(rng, half_width), 1, axis=0)
    half_length = LINING_SEGMENT_LENGTH_M / 2 + _LINING_OVERLAP_M
    stations = np.linspace(-half_length, half_length, _LINING_SECTION_COUNT)
    niche_half_length, niche_depth = rng.uniform((0.6, 0.4), (1.6, 1.5))
    recess_half_length = niche_half_length if recess == Recess.NICHE else half_length - 0.5
    if recess != Recess.NONE:
        stations = np.sort(np.r_[stations, np.outer([-1, 1], recess_half_length + np.array([-0.01, 0.01])).ravel()])
    x, y, z = (np.array(values) for values in np.broadcast_arrays(stations[:, None], *profile.T))
    recess_mask = (np.abs(x) < recess_half_length) & (y * recess_side > 0)
    if recess == Recess.NICHE:
        y[recess_mask & (z <= _NICHE_HEIGHT_M)] += recess_side * niche_depth
    elif recess == Recess.EMERGENCY_BAY:
        y[recess_mask] *= 1 + _BAY_DEPTH_M / half_width
    materials = np.full((len(stations) - 1, len(profile)), Material.MATTE)
    materials[:, 0] = Material.TRANSPARENT
    mesh.add_loft(np.stack([*convert_street_to_world(x, y, curvature), z], axis=-1), materials)


def generate_pallet_rack(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate three bays of uprights and beams, with loads of random size on some of the shelves."""
    level_count, level_height, occupancy = int(rng.integers(2, 4)), rng.uniform(1.3, 1.7), rng.uniform(0.3, 0.95)
    half_length, half_depth = RACK_LENGTH_M / 2, RACK_DEPTH_M / 2
    for y in (-half_depth, half_depth - 0.08):
        for x in np.linspace(-half_length, half_length - 0.1, 4):
            mesh.add_box((x, x + 0.1), (y, y + 0.08), (0, level_count * level_height + 0.3))
        for z in level_height * np.arange(1, level_count + 1):
            mesh.add_box((-half_length, half_length), (y, y + 0.08), (z - 0.12, z))
    for z in level_height * np.arange(level_count):
        for x in np.linspace(-half_length, half_length, 6, endpoint=False) + 0.15:
            if rng.random() < occupancy:
                length, load_half_depth, height = rng.uniform((0.7, 0.35, 0.4), (1.2, half_depth, level_height - 0.2))
                mesh.add_box((x, x + length), (-load_half_depth, load_half_depth), (z, z + height))


def generate_table(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate a table with up to three chairs."""
    half_length, half_width, height = rng.uniform((0.4, 0.3, 0.68), (1.2, 0.55, 0.8))
    _add_legged_slab(mesh, 0, 0, half_length, half_width, height)
    for _ in range(rng.integers(4)):
        side = rng.choice([-1, 1])
        x, y = rng.uniform(-half_length, half_length), side * (half_width + rng.uniform(0, 0.3))
        _add_legged_slab(mesh, x, y, 0.22, 0.22, 0.46)
        mesh.add_box((x - 0.22, x + 0.22), (y + side * 0.18, y + side * 0.22), (0.46, rng.uniform(0.8, 1.2)))


def _add_legged_slab(mesh: MeshBuilder, x: float, y: float, half_length: float, half_width: float, z: float) -> None:
    mesh.add_box((x - half_length, x + half_length), (y - half_width, y + half_width), (z - 0.04, z))
    for leg_x in (x - half_length, x + half_length - 0.04):
        for leg_y in (y - half_width, y + half_width - 0.04):
            mesh.add_box((leg_x, leg_x + 0.04), (leg_y, leg_y + 0.04), (0, z))
