"""Mesh generators for pedestrians. The random draws do not depend on `frame_index`, so all frames show one person."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import MeshBuilder
from mink_core.simulation.meshes.human_body import (
    ANKLE_HEIGHT_M,
    LEG_LENGTH_M,
    SIDES,
    Torso,
    add_limbs,
    add_torso,
    make_joint_pair,
)
from mink_core.simulation.sampling import sample_choice

GAIT_FRAME_COUNT = 14
"""Number of animation frames in one gait cycle: two steps, or one revolution of the crank."""
SEAT_HEIGHT_M = 0.45
_HIP_HEIGHT_M = ANKLE_HEIGHT_M + LEG_LENGTH_M
_ACCESSORY_WEIGHTS = {"none": 12, "bag": 3, "shoulder_bag": 2, "umbrella": 0.8, "suitcase": 0.7, "stroller": 0.8}
_HAND_OFFSET_WEIGHTS = {
    (0.04, 0.05, -0.62): 5,  # Hanging.
    (0.06, 0.0, -0.5): 2,  # In a pocket.
    (0.26, -0.12, -0.22): 2,  # In front of the chest.
    (0.08, -0.06, 0.17): 0.5,  # At the ear.
    (0.5, 0.15, -0.1): 0.5,  # Pointing.
}
"""Each key is the forward, outward and upward offset of a hand from its shoulder, in meters."""


def compute_gait_phases(frame_index: int) -> np.ndarray:
    """Return the phases (2,) of the right and left leg, in radians."""
    return 2 * np.pi * frame_index / GAIT_FRAME_COUNT + SIDES * np.pi / 2


def generate_walking_person(mesh: MeshBuilder, rng: Generator, frame_index: int) -> None:
    torso, ankles = add_walking_torso(mesh, rng, frame_index)
    swing = -rng.uniform(0.03, 0.25) * np.sin(compute_gait_phases(frame_index))
    hands = _sample_hands(rng, torso) + make_joint_pair(swing, 0, 0)
    _add_clothing_and_accessory(mesh, rng, torso, hands)
    add_limbs(mesh, torso, ankles, hands)


def add_walking_torso(mesh: MeshBuilder, rng: Generator, frame_index: int, y: float = 0.0) -> tuple[Torso, np.ndarray]:
    """Add the torso of a person who walks along x at `y`. Returns it, and the ankles (2, 3) at `frame_index`."""
    phases = compute_gait_phases(frame_index)
    ankle_xs = rng.uniform(0.22, 0.4) * np.sin(phases)
    lifts = 0.16 * np.maximum(np.cos(phases + 0.7), 0)
    hip_z = ANKLE_HEIGHT_M + np.sqrt(LEG_LENGTH_M**2 - 0.8 * ankle_xs[0] ** 2) - 0.005
    torso = add_torso(mesh, rng, (0, y, hip_z), rng.uniform(-0.02, 0.16))
    return torso, make_joint_pair(ankle_xs, rng.uniform(0.07, 0.12), ANKLE_HEIGHT_M + lifts) + np.array([0, y, 0])


def generate_running_person(mesh: MeshBuilder, rng: Generator, frame_index: int) -> None:
    phases = compute_gait_phases(frame_index)
    torso = add_torso(mesh, rng, (0, 0, _HIP_HEIGHT_M - 0.04), rng.uniform(0.1, 0.3))
    lifts = rng.uniform(0.25, 0.45) * np.maximum(np.cos(phases + 0.9), 0)
    ankles = make_joint_pair(rng.uniform(0.35, 0.5) * np.sin(phases) - 0.1, 0.08, ANKLE_HEIGHT_M + lifts)
    add_limbs(mesh, torso, ankles, torso.shoulders + make_joint_pair(0.18 - 0.18 * np.sin(phases), 0.02, -0.3))


def generate_stationary_person(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate a person who stands, bends forward or crouches."""
    posture = sample_choice(rng, {"standing": 17, "bending": 2, "crouching": 1})
    if posture == "standing":
        pelvis, lean_rad = (0.0, rng.normal(0, 0.03), _HIP_HEIGHT_M - 0.01), rng.uniform(-0.06, 0.14)
    elif posture == "bending":
        pelvis, lean_rad = (-0.15, 0, _HIP_HEIGHT_M - 0.05), rng.uniform(0.4, 1.3)
    else:
        pelvis, lean_rad = (-0.2, 0, rng.uniform(0.3, 0.5)), rng.uniform(0.3, 0.7)
    torso = add_torso(mesh, rng, pelvis, lean_rad)
    hands = _sample_hands(rng, torso)
    if posture == "standing":
        _add_clothing_and_accessory(mesh, rng, torso, hands)
    add_limbs(mesh, torso, make_joint_pair(rng.normal(0, 0.07, 2), rng.uniform(0.07, 0.2), ANKLE_HEIGHT_M), hands)


def generate_seated_person(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate a person on a seat of SEAT_HEIGHT_M at the origin, without the seat."""
    torso = add_torso(mesh, rng, (0, 0, SEAT_HEIGHT_M + 0.09), rng.uniform(-0.15, 0.5))
    ankles = make_joint_pair(rng.uniform(0.32, 0.62, 2), rng.uniform(0.07, 0.2), ANKLE_HEIGHT_M)
    add_limbs(mesh, torso, ankles, make_joint_pair(rng.uniform(0.25, 0.4, 2), 0.12, rng.uniform(0.65, 0.9)))


def _sample_hands(rng: Generator, torso: Torso) -> np.ndarray:
    offsets = np.array([sample_choice(rng, _HAND_OFFSET_WEIGHTS) for _ in SIDES]) + rng.normal(0, 0.025, (2, 3))
    return torso.shoulders + make_joint_pair(*offsets.T)


def _add_clothing_and_accessory(mesh: MeshBuilder, rng: Generator, torso: Torso, hands: np.ndarray) -> None:
    """Add at most one coat or skirt and one accessory to an upright person. Moves `hands` (2, 3) to its handle."""
    if rng.random() < 0.3:
        hem_z, hem_radius = rng.uniform((0.25, 0.17), (0.72, 0.25))
        waist = np.array([0.14, 0.19]) * torso.limb_thickness + torso.margin_m
        mesh.add_elliptic_loft([(0, hem_z, hem_radius, hem_radius + 0.04), (0.01, 1.05, *waist)])
    accessory, side_index = sample_choice(rng, _ACCESSORY_WEIGHTS), rng.integers(2)
    side = SIDES[side_index]
    half_length, thickness, height = rng.uniform((0.12, 0.08, 0.22), (0.22, 0.2, 0.42))
    if accessory in ("bag", "shoulder_bag"):
        x, top_z = -0.05, 1.1
        if accessory == "bag":
            x, top_z = 0.03, 0.75
            hands[side_index] = x, side * 0.28, top_z + 0.03
        mesh.add_box(
            (x - half_length, x + half_length), (side * 0.2, side * (0.22 + thickness)), (top_z - height, top_z)
        )
    elif accessory == "umbrella":
        hands[side_index] = 0.22, side * 0.08, 1.25
        radius = 0.3 + half_length
        canopy = [(0.1, z, radius * scale, radius * scale) for z, scale in ((1.8, 1), (1.94, 0.7), (2.02, 0.1))]
        mesh.add_elliptic_loft(canopy, side * 0.08)
    elif accessory == "suitcase":
        hands[side_index] = -0.25, side * 0.28, 0.85
        centers = [(-0.8, side * 0.3, 0.08), (-0.5, side * 0.3, 0.3 + height)]
        mesh.add_tube(centers, [(0.06 + thickness / 2, half_length + 0.04)] * 2)
    elif accessory == "stroller":
        hands[:] = make_joint_pair(0.38, 0.2, 1.02)
        mesh.add_tube(
            [(0.6, 0, 0.55 + height), (0.8, 0, 0.58), (1.2, 0, 0.48)], [(0.16, 0.22), (0.2, 0.25), (0.1, 0.2)]
        )
        for hand in hands:
            mesh.add_cylinder(hand, (1.1, hand[1], 0.1), 0.025)
            for x in (0.55, 1.1):
                mesh.add_sphere((x, hand[1], 0.1), 0.1)
