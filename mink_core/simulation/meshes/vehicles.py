"""Mesh generators for cars, and the parts that all vehicles share. The beltline is the lower edge of the windows."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import Material, MeshBuilder
from mink_core.simulation.sampling import sample_choice

# Each key holds the length, width, height and beltline height in meters, then four fractions of the length from the
# rear: the base of the rear window, the rear and front ends of the roof, and the base of the windshield.
_CAR_STYLE_WEIGHTS = {
    (4.65, 1.80, 1.44, 0.94, 0.13, 0.29, 0.56, 0.73): 3,  # Sedan.
    (4.05, 1.74, 1.48, 0.95, 0.04, 0.15, 0.56, 0.77): 3,  # Hatchback.
    (4.65, 1.80, 1.49, 0.94, 0.04, 0.11, 0.57, 0.74): 1.2,  # Station wagon.
    (3.30, 1.62, 1.52, 0.95, 0.04, 0.11, 0.60, 0.82): 0.5,  # City car.
    (4.70, 1.90, 1.73, 1.12, 0.04, 0.11, 0.58, 0.73): 3,  # SUV.
    (4.85, 1.90, 1.82, 1.10, 0.04, 0.07, 0.66, 0.83): 1,  # Minivan.
    (5.50, 2.00, 2.35, 1.28, 0.04, 0.05, 0.73, 0.86): 1,  # Van.
    (5.60, 2.00, 1.90, 1.28, 0.34, 0.37, 0.63, 0.75): 1,  # Pickup truck.
}
_SECTION_VERTEX_COUNT = 12
_SIDE_WINDOW_QUAD_INDICES = [3, 7]
_TOP_QUAD_INDICES = [4, 5, 6]


class _BodySection(NamedTuple):
    """A cross-section of a vehicle body at `x`, in meters."""

    x: float
    half_width: float
    floor_z: float
    beltline_z: float
    top_z: float
    roof_inset: float = 0.0
    """Inward offset of each side at the roof, relative to the beltline."""

    def compute_vertices(self) -> np.ndarray:
        """Return the polygon (_SECTION_VERTEX_COUNT, 3): up the left side, then down the right side."""
        x, half_width, floor_z, beltline_z, top_z, roof_inset = self
        roof_y, door_height = half_width * 0.95 - roof_inset, beltline_z - floor_z
        y = np.array([half_width * 0.9, half_width, half_width, half_width * 0.95, roof_y, roof_y * 0.65])
        z = np.array(
            [floor_z, floor_z + 0.25 * door_height, beltline_z - 0.2 * door_height, beltline_z, top_z - 0.05, top_z]
        )
        return np.column_stack([np.full(_SECTION_VERTEX_COUNT, x), np.r_[y, -y[::-1]], np.r_[z, z[::-1]]])


def generate_car(mesh: MeshBuilder, rng: Generator) -> None:
    style = np.array(sample_choice(rng, _CAR_STYLE_WEIGHTS))
    length, width, height, beltline_z = style[:4] * rng.uniform(0.96, 1.04, 4)
    rear_window_x, roof_rear_x, roof_front_x, windshield_x = (style[4:] + rng.uniform(0, 0.025) - 0.5) * length
    half_length, half_width, pillar_x = length / 2, width / 2, (roof_rear_x + roof_front_x) / 2
    floor_z = rng.uniform(0.13, 0.19) * height**0.9
    roof_inset = rng.uniform(0.12, 0.26)
    bumper_ratio = rng.uniform(0.55, 0.8)  # Bumper width over body width.
    hood_z = beltline_z * rng.uniform(0.72, 0.9)
    rear_bumper_z, front_bumper_z = beltline_z * 0.65, hood_z * 0.7
    section_parameters = [
        (-half_length, half_width * (bumper_ratio + 0.1), floor_z + 0.18, rear_bumper_z, rear_bumper_z + 0.06, 0.03),
        (-half_length + 0.1, half_width * 0.92, floor_z + 0.1, beltline_z - 0.08, beltline_z, 0.06),
        (rear_window_x, half_width * 0.97, floor_z + 0.05, beltline_z, beltline_z + 0.07, 0.08),
        (roof_rear_x, half_width, floor_z, beltline_z, height - 0.04, roof_inset),
        (roof_rear_x + 0.2, half_width, floor_z, beltline_z, height - 0.02, roof_inset),
        (pillar_x - 0.08, half_width, floor_z, beltline_z, height, roof_inset),
        (pillar_x + 0.08, half_width, floor_z, beltline_z, height, roof_inset),
        (roof_front_x, half_width, floor_z, beltline_z, height - 0.04, roof_inset),
        (windshield_x, half_width, floor_z, beltline_z - 0.04, beltline_z + 0.04, 0.08),
        (half_length - 0.42, half_width * 0.96, floor_z, hood_z, hood_z + 0.08, 0.08),
        (half_length - 0.13, half_width * (bumper_ratio + 0.12), floor_z + 0.02, hood_z - 0.1, hood_z - 0.02, 0.08),
        (half_length, half_width * bumper_ratio * 0.85, floor_z + 0.08, front_bumper_z, front_bumper_z + 0.06, 0.03),
    ]
    materials = np.full((len(section_parameters) - 1, _SECTION_VERTEX_COUNT), Material.PAINT)
    side_windows, rear_window, windshield = np.where(rng.random(3) < 0.7, Material.TRANSPARENT, Material.GLASS)
    materials[np.ix_([6, 7], _SIDE_WINDOW_QUAD_INDICES)] = side_windows
    materials[7, _TOP_QUAD_INDICES] = windshield
    if height < 2.1:  # Vans have no windows behind the center pillar.
        materials[4, _SIDE_WINDOW_QUAD_INDICES], materials[2, _TOP_QUAD_INDICES] = side_windows, rear_window
    sections = [_BodySection(*parameters) for parameters in section_parameters]
    mesh.add_loft(np.array([section.compute_vertices() for section in sections]), materials)

    # The interior and four seats, which rays reach through transparent windows.
    interior_y_bounds = (-half_width * 0.85, half_width * 0.85)
    mesh.add_box((rear_window_x, windshield_x), interior_y_bounds, (floor_z + 0.1, beltline_z - 0.3))
    for x in (pillar_x, max(pillar_x - 0.85, roof_rear_x)):
        seat = [(x + 0.1, 0.5, 0.1, 0.26), (x, beltline_z + 0.05, 0.08, 0.23), (x, beltline_z + 0.33, 0.06, 0.1)]
        for y in (-0.38, 0.38):
            mesh.add_elliptic_loft(seat, y)
    add_wheels(mesh, [-0.3 * length, 0.31 * length], half_width + 0.01, 0.2 + 0.08 * height)
    _add_mirrors(mesh, windshield_x - 0.3, half_width, beltline_z, 0.13)
    if rng.random() < 0.1:  # Roof box.
        z_bounds = (height, height + rng.uniform(0.08, 0.35))
        mesh.add_box((roof_rear_x + 0.1, roof_front_x), (-0.35, 0.35), z_bounds, Material.PAINT)


def generate_ego_vehicle(mesh: MeshBuilder, _rng: Generator) -> None:
    """Generate the surfaces that a roof-mounted sensor sees of its own vehicle, with the roof at z = 1."""
    mesh.add_box((-1.2, 0.7), (-0.6, 0.6), (0.6, 1.0))
    mesh.add_box((-1.9, 2.2), (-0.85, 0.85), (0.2, 0.65))


def add_wheels(mesh: MeshBuilder, axle_xs: list[float], half_width: float, radius: float) -> None:
    for x in axle_xs:
        for side in (-1, 1):
            mesh.add_cylinder((x, side * (half_width - 0.8 * radius), radius), (x, side * half_width, radius), radius)


def _add_mirrors(mesh: MeshBuilder, x: float, half_width: float, z: float, height: float) -> None:
    for side in (-1, 1):
        mesh.add_box((x - 0.1, x), (side * (half_width - 0.1), side * (half_width + 0.12)), (z, z + height))


def add_cabin(
    mesh: MeshBuilder,
    rng: Generator,
    x_bounds: tuple[float, float],
    half_width: float,
    z_bounds: tuple[float, float, float],
) -> None:
    """Add a bus body or truck cab: vertical sides with a row of windows, and a steep windshield.

    `z_bounds` holds the heights of the floor, the beltline and the roof.
    """
    (rear_x, front_x), (floor_z, beltline_z, top_z) = x_bounds, z_bounds
    windshield_dx = rng.uniform(0.15, 0.5)
    pillar_xs = np.linspace(rear_x + 0.3, front_x - windshield_dx - 0.15, max(2, round((front_x - rear_x) / 1.4)))
    sections = [_BodySection(rear_x, half_width * 0.93, floor_z + 0.1, beltline_z, top_z - 0.1)]
    for pillar_x in pillar_xs:
        sections += [_BodySection(x, half_width, floor_z, beltline_z, top_z) for x in (pillar_x, pillar_x + 0.15)]
    sections.append(_BodySection(front_x, half_width * 0.92, floor_z, beltline_z, beltline_z + 0.08))
    materials = np.full((len(sections) - 1, _SECTION_VERTEX_COUNT), Material.PAINT)
    side_windows = sample_choice(rng, {Material.TRANSPARENT: 2, Material.GLASS: 2, Material.PAINT: 0.6})
    materials[2::2, _SIDE_WINDOW_QUAD_INDICES] = side_windows
    materials[-1, _TOP_QUAD_INDICES] = sample_choice(rng, {Material.TRANSPARENT: 1, Material.GLASS: 1})
    mesh.add_loft(np.array([section.compute_vertices() for section in sections]), materials)
    roof_x_bounds = (rear_x + 0.05, front_x - windshield_dx * 0.6)
    mesh.add_box(
        roof_x_bounds,
        (-half_width * 0.97, half_width * 0.97),
        (top_z - 0.25 * (top_z - beltline_z), top_z - 0.06),
        Material.PAINT,
    )
    for x in pillar_xs[:-1]:  # Seat rows, on both sides of the aisle.
        for side in (-1, 1):
            mesh.add_box((x + 0.3, x + 0.45), (side * 0.25, side * half_width * 0.85), (floor_z, beltline_z + 0.3))
    _add_mirrors(mesh, front_x - windshield_dx, half_width + 0.08, beltline_z + 0.3, 0.4)
