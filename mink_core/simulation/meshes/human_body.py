"""An articulated human body, 1.72 m tall when upright, which faces +x. Its pose is set by hand and foot positions."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from mink_core.simulation.meshes.builder import Material, MeshBuilder

LEG_LENGTH_M = 0.84
"""From the hip joint to the ankle."""
ANKLE_HEIGHT_M = 0.07
ARM_LENGTH_M = 0.64
SIDES = np.array([-1, 1])
"""The sign of y of the right and left limb, in the order of every (2, 3) array of joints."""
_SHOULDER_DISTANCE_M = 0.49
_HEAD_DISTANCE_M = 0.7
_TORSO_PROFILE = np.array(
    [(-0.1, 0.11, 0.16), (0.02, 0.135, 0.185), (0.2, 0.125, 0.17), (0.38, 0.135, 0.19), (0.5, 0.095, 0.2),
     (0.57, 0.06, 0.075), (0.63, 0.055, 0.055)]
)  # fmt: skip
"""(distance from the hips along the spine, x radius, y radius) of each cross-section, with clothes."""
_MAX_MARGIN_M = 0.04
"""Added to every radius, for loose clothes and for the beam footprint, which widens a real silhouette."""
_LEG_RADII_M = np.array([[0.1], [0.072], [0.05]])
_ARM_RADII_M = np.array([[0.062], [0.052], [0.038]])


class Torso(NamedTuple):
    """The joints of a torso, in meters, to which limbs attach."""

    hips: np.ndarray
    """(2, 3)."""
    shoulders: np.ndarray
    """(2, 3)."""
    limb_thickness: float
    """The scale of the limbs' radii."""
    margin_m: float
    leg_material: Material


def make_joint_pair(x: ArrayLike, half_separation: ArrayLike, z: ArrayLike) -> np.ndarray:
    """Return (2, 3): a right and a left position. Each argument is a scalar or has one value per side."""
    return np.stack(np.broadcast_arrays(x, SIDES * np.asarray(half_separation), z), axis=1)


def add_torso(mesh: MeshBuilder, rng: Generator, pelvis: ArrayLike, lean_rad: float) -> Torso:
    """Add a torso of random build that leans forward from `pelvis` (3,), its head, and possibly a hat or backpack."""
    pelvis = np.array(pelvis, float)
    spine, forward = np.array([[np.sin(lean_rad), 0, np.cos(lean_rad)], [np.cos(lean_rad), 0, -np.sin(lean_rad)]])
    girth = 0.88 + 0.55 * rng.beta(1.6, 3)
    radii = _TORSO_PROFILE[:, 1:] * (girth, girth**0.6) * rng.uniform(0.93, 1.07, (len(_TORSO_PROFILE), 1))
    margin_m = rng.uniform(0, _MAX_MARGIN_M)
    # Dark trousers, jackets and hair return few rays.
    leg_material, torso_material, head_material = (
        Material.PAINT if rng.random() < probability else Material.MATTE for probability in (0.45, 0.15, 0.3)
    )
    mesh.add_tube(pelvis + _TORSO_PROFILE[:, :1] * spine, radii + margin_m, torso_material)
    head = pelvis + _HEAD_DISTANCE_M * spine + rng.uniform(0, 0.06) * forward
    mesh.add_sphere(head, rng.uniform(0.1, 0.115) + margin_m / 2, head_material)
    if rng.random() < 0.25:  # Hood or long hair.
        mesh.add_sphere(head - 0.07 * forward - 0.09 * spine, 0.11)
    if rng.random() < 0.25:  # Backpack.
        half_depth, half_width = rng.uniform((0.07, 0.13), (0.14, 0.19))
        back = pelvis - (0.1 * girth + half_depth) * forward
        sizes = np.outer((0.8, 1, 0.6), (half_depth, half_width))
        mesh.add_tube(back + np.outer((0.05, 0.25, rng.uniform(0.42, 0.56)), spine), sizes)
    shoulders = pelvis + _SHOULDER_DISTANCE_M * spine + make_joint_pair(0, 0.19 * girth**0.6, 0)
    return Torso(pelvis + make_joint_pair(0, 0.09, 0), shoulders, girth**0.6, margin_m, leg_material)


def add_limbs(mesh: MeshBuilder, torso: Torso, ankles: np.ndarray, hands: np.ndarray) -> None:
    """Add legs and arms that extend toward `ankles` (2, 3) and `hands` (2, 3), as far as their lengths allow."""
    for side, hip, shoulder, ankle, hand in zip(SIDES, torso.hips, torso.shoulders, ankles, hands, strict=True):
        leg = _solve_limb(hip, ankle, LEG_LENGTH_M, (1, 0.15 * side, 0.3))
        mesh.add_tube(leg, _LEG_RADII_M * torso.limb_thickness + torso.margin_m / 2, torso.leg_material)
        x, y, z = leg[-1]
        mesh.add_box((x - 0.07, x + 0.19), (y - 0.05, y + 0.05), (z - ANKLE_HEIGHT_M, z + 0.02), torso.leg_material)
        mesh.add_tube(
            _solve_limb(shoulder, hand, ARM_LENGTH_M, (-1, 0.4 * side, -0.5)),
            _ARM_RADII_M * torso.limb_thickness + torso.margin_m,
        )


def _solve_limb(root: np.ndarray, target: np.ndarray, length: float, bend_direction: ArrayLike) -> np.ndarray:
    """Return the joints (3, 3) of two equal segments of total `length`, from `root` (3,) toward `target` (3,)."""
    distance = float(np.linalg.norm(target - root))
    direction, reach = (target - root) / distance, min(distance, length)
    bend = bend_direction - (direction @ bend_direction) * direction
    bend *= np.sqrt(length**2 - reach**2) / 2 / np.linalg.norm(bend)
    return np.array([root, root + direction * reach / 2 + bend, root + direction * reach])
