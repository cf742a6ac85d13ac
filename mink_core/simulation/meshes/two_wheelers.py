"""Mesh generators for bicycles, motorcycles and scooters, with and without riders."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import Material, MeshBuilder
from mink_core.simulation.meshes.human_body import ANKLE_HEIGHT_M, add_limbs, add_torso, make_joint_pair
from mink_core.simulation.meshes.people import add_walking_torso, compute_gait_phases

_CRANK = (-0.08, 0, 0.29)
_CRANK_LENGTH_M = 0.17
_BICYCLE_SADDLE_X = -0.27


def generate_bicycle(mesh: MeshBuilder, rng: Generator) -> None:
    _add_bicycle(mesh, rng)


def generate_bicyclist(mesh: MeshBuilder, rng: Generator, frame_index: int) -> None:
    saddle_z, grips = _add_bicycle(mesh, rng)
    lean_rad = np.interp(grips[0, 2] - saddle_z, (-0.1, 0.25), (0.95, 0.15))  # Racing to upright.
    torso = add_torso(mesh, rng, (_BICYCLE_SADDLE_X, 0, saddle_z + 0.08), lean_rad)
    phases = compute_gait_phases(frame_index)
    pedals = make_joint_pair(_CRANK_LENGTH_M * np.cos(phases), 0.14, -_CRANK_LENGTH_M * np.sin(phases)) + _CRANK
    add_limbs(mesh, torso, pedals + np.array([-0.08, 0, ANKLE_HEIGHT_M]), grips)


def generate_stationary_bicyclist(mesh: MeshBuilder, rng: Generator) -> None:
    """Generate a rider who stands astride a bicycle."""
    _, grips = _add_bicycle(mesh, rng)
    torso = add_torso(mesh, rng, (-0.1, 0, 0.88), rng.uniform(0.05, 0.45))
    add_limbs(
        mesh, torso, make_joint_pair(rng.normal(-0.05, 0.1, 2), 0.24, (ANKLE_HEIGHT_M, rng.uniform(0.07, 0.4))), grips
    )


def generate_person_pushing_bicycle(mesh: MeshBuilder, rng: Generator, frame_index: int) -> None:
    _, grips = _add_bicycle(mesh, rng)
    add_limbs(mesh, *add_walking_torso(mesh, rng, frame_index, y=0.42), grips)


def generate_kick_scooter_rider(mesh: MeshBuilder, rng: Generator) -> None:
    deck_z = 0.15
    mesh.add_box((-0.5, 0.4), (-0.08, 0.08), (0.06, deck_z))
    for x in (-0.45, 0.47):
        mesh.add_wheel_rim(x, 0.11, 0.07)
    mesh.add_cylinder((0.47, 0, 0.1), (0.33, 0, 1.15), 0.03)
    grips = _add_handlebar(mesh, 0.33, 0.23, 1.15)
    torso = add_torso(mesh, rng, (-0.1, 0, deck_z + 0.88), rng.uniform(0, 0.25))
    add_limbs(mesh, torso, make_joint_pair((-0.25, 0.05), 0.04, deck_z + ANKLE_HEIGHT_M), grips)


def generate_motorcycle(mesh: MeshBuilder, rng: Generator) -> None:
    _add_motorcycle(mesh, rng)


def generate_motorcyclist(mesh: MeshBuilder, rng: Generator) -> None:
    is_scooter, seat_z, grips = _add_motorcycle(mesh, rng)
    lean_rad = rng.uniform(0, 0.25) if is_scooter else rng.uniform(0.15, 0.75)
    torso = add_torso(mesh, rng, (-0.22, 0, seat_z + 0.08), lean_rad)
    add_limbs(mesh, torso, make_joint_pair(0.2 if is_scooter else -0.15, 0.15 if is_scooter else 0.27, 0.38), grips)
    if rng.random() < 0.15:  # Passenger.
        passenger = add_torso(mesh, rng, (-0.6, 0, seat_z + 0.14), lean_rad / 2)
        add_limbs(mesh, passenger, make_joint_pair(-0.45, 0.3, 0.45), make_joint_pair(-0.2, 0.2, seat_z + 0.3))


def _add_handlebar(mesh: MeshBuilder, x: float, half_width: float, z: float) -> np.ndarray:
    """Add a handlebar and return its grips (2, 3)."""
    grips = make_joint_pair(x, half_width, z)
    mesh.add_cylinder(grips[0], grips[1], 0.025)
    return grips


def _add_bicycle(mesh: MeshBuilder, rng: Generator) -> tuple[float, np.ndarray]:
    """Add a bicycle, and return its saddle height and its grips (2, 3). Tubes are widened by a beam's footprint."""
    wheel_radius, saddle_z, handlebar_z = rng.uniform((0.3, 0.85, 0.88), (0.37, 0.98, 1.15))
    rear_hub, front_hub = (-0.53, 0, wheel_radius), (0.55, 0, wheel_radius)
    saddle, stem = (_BICYCLE_SADDLE_X, 0, saddle_z), (0.36, 0, handlebar_z)
    for x, _, z in (rear_hub, front_hub):
        mesh.add_wheel_rim(x, wheel_radius, rng.uniform(0.05, 0.09), Material.PAINT)
        for dx, dz in wheel_radius * np.array([(0.95, 0.2), (-0.3, 0.92)]):  # The spokes return some rays.
            mesh.add_cylinder((x - dx, 0, z - dz), (x + dx, 0, z + dz), 0.012)
    tubes = ((rear_hub, _CRANK), (rear_hub, saddle), (_CRANK, saddle), (_CRANK, stem), (stem, front_hub))
    for start, end in (*tubes, ((-0.2, 0, rng.uniform(0.45, 0.8)), (0.4, 0, 0.85))):
        mesh.add_cylinder(start, end, 0.033, material=Material.PAINT)
    mesh.add_box((-0.4, -0.14), (-0.08, 0.08), (saddle_z - 0.05, saddle_z + 0.02))
    if rng.random() < 0.5:  # Luggage rack, bare or with panniers.
        half_width, bottom_z = (0.07, 0.7) if rng.random() < 0.6 else (0.22, 0.42)
        mesh.add_box((-0.82, -0.42), (-half_width, half_width), (bottom_z, 0.77))
    if rng.random() < 0.3:  # Basket in front or behind.
        x = 0.6 if rng.random() < 0.5 else -0.65
        mesh.add_box((x - 0.15, x + 0.15), (-0.17, 0.17), (0.77, 1.0))
    return saddle_z, _add_handlebar(mesh, 0.34, rng.uniform(0.21, 0.33), handlebar_z)


def _add_motorcycle(mesh: MeshBuilder, rng: Generator) -> tuple[bool, float, np.ndarray]:
    """Add a motorcycle or motor scooter. Returns whether it is a scooter, its seat height and its grips (2, 3)."""
    is_scooter = rng.random() < 0.5
    half_width, seat_z, handlebar_z = rng.uniform((0.16, 0.74, 0.95), (0.25, 0.85, 1.12))
    wheel_radius, axle_x = (rng.uniform(0.21, 0.27), 0.64) if is_scooter else (rng.uniform(0.29, 0.34), 0.73)
    for x in (-axle_x, axle_x):
        mesh.add_cylinder((x, -0.07, wheel_radius), (x, 0.07, wheel_radius), wheel_radius)
    mesh.add_cylinder((axle_x, 0, wheel_radius), (0.38, 0, handlebar_z), 0.07)  # Fork.
    if is_scooter:
        mesh.add_box((-0.2, 0.42), (-half_width, half_width), (0.18, 0.3))  # Footboard.
        rear_body = [(-0.4, 0.28, 0.35, half_width * 0.8), (-0.48, 0.55, 0.48, half_width), (-0.45, seat_z, 0.42, 0.15)]
        mesh.add_elliptic_loft(rear_body, material=Material.PAINT)
        leg_shield = [(0.42, 0.25, 0.06, half_width), (0.55, 0.65, 0.17, half_width), (0.42, handlebar_z, 0.08, 0.14)]
        mesh.add_elliptic_loft(leg_shield, material=Material.PAINT)
    else:
        mesh.add_elliptic_loft([(0, 0.17, 0.33, half_width * 0.8), (0, 0.45, 0.42, half_width), (0, 0.68, 0.4, 0.15)])
        tail_to_tank = [(-1.0, 0, seat_z + 0.08), (-0.3, 0, seat_z - 0.1), (0.15, 0, seat_z), (0.68, 0, seat_z + 0.02)]
        mesh.add_tube(tail_to_tank, [(0.04, 0.08), (0.1, 0.16), (0.17, half_width), (0.12, 0.13)], Material.PAINT)
        mesh.add_cylinder((-0.2, -0.2, 0.28), (-0.9, -0.2, 0.48), 0.06)  # Exhaust.
    if rng.random() < 0.35:  # Windshield.
        mesh.add_elliptic_loft([(0.55, 0.9, 0.1, 0.22), (0.42, rng.uniform(1.2, 1.5), 0.02, 0.16)], 0, Material.PAINT)
    if rng.random() < 0.35:  # Top case.
        mesh.add_box((-1.1, -0.75), (-0.21, 0.21), (seat_z + 0.05, seat_z + 0.35), Material.PAINT)
    return is_scooter, seat_z, _add_handlebar(mesh, 0.36, 0.35, handlebar_z)
