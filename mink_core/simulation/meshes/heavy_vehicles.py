"""Mesh generators for trucks, buses, trams and trailers. An articulated vehicle is one rigid mesh."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mink_core.simulation.meshes.builder import Material, MeshBuilder
from mink_core.simulation.meshes.vehicles import add_cabin, add_wheels
from mink_core.simulation.sampling import sample_choice


class _BusStyle(NamedTuple):
    """Dimensions in meters."""

    length: float
    half_width: float
    z_bounds: tuple[float, float, float]
    """Heights of the floor, the beltline and the roof."""
    wheel_radius: float
    section_count: int = 1
    upper_deck_height: float = 0.0


class _TruckStyle(NamedTuple):
    """Dimensions in meters."""

    length_bounds: tuple[float, float]
    half_width: float
    wheel_radius: float
    cab_height: float
    max_height: float
    rear_axle_count: int
    is_articulated: bool = False


_BUS_STYLE_WEIGHTS = {
    _BusStyle(11.8, 1.26, (0.3, 1.25, 2.9), 0.48): 5,  # City bus.
    _BusStyle(18.0, 1.26, (0.3, 1.25, 2.9), 0.48, section_count=2): 1.5,  # Articulated bus.
    _BusStyle(12.8, 1.27, (0.38, 2.0, 3.55), 0.52): 2,  # Coach.
    _BusStyle(10.8, 1.26, (0.28, 1.25, 2.3), 0.48, upper_deck_height=2.0): 1,  # Double-decker.
    _BusStyle(7.2, 1.05, (0.4, 1.4, 2.65), 0.38): 1.5,  # Minibus.
    _BusStyle(10.5, 1.2, (0.65, 1.85, 3.0), 0.5): 0.7,  # School bus.
    _BusStyle(27.0, 1.2, (0.16, 1.1, 3.2), 0.3, section_count=3): 1.2,  # Tram.
}
_TRUCK_STYLE_WEIGHTS = {
    _TruckStyle((5.5, 7.2), 1.05, 0.37, 2.25, 3.15, 1): 3.5,  # Light.
    _TruckStyle((7.0, 9.5), 1.22, 0.46, 2.65, 3.6, 1): 3,  # Medium.
    _TruckStyle((8.0, 11.0), 1.26, 0.53, 3.1, 3.8, 2): 2,  # Heavy.
    _TruckStyle((14.0, 18.5), 1.27, 0.52, 3.45, 3.95, 3, is_articulated=True): 2.5,  # With a semi-trailer.
}
_TRUCK_CARGO_WEIGHTS = {"box": 7, "tank": 1, "side_walls": 1.3, "pallets": 1.3, "dump": 1.5, "rounded": 1}
_TRAILER_CARGO_WEIGHTS = {"box": 3, "side_walls": 2, "pallets": 1, "rounded": 3}


def generate_bus(mesh: MeshBuilder, rng: Generator) -> None:
    style = sample_choice(rng, _BUS_STYLE_WEIGHTS)
    half_length, half_width = style.length / 2 * rng.uniform(0.92, 1.08), style.half_width
    floor_z, beltline_z, roof_z = np.multiply(style.z_bounds, rng.uniform(0.95, 1.05, 3))
    x_bounds = (-half_length, half_length)
    add_cabin(mesh, rng, x_bounds, half_width, (floor_z, beltline_z, roof_z))
    if style.upper_deck_height:
        add_cabin(mesh, rng, x_bounds, half_width, (roof_z - 0.1, roof_z + 0.7, roof_z + style.upper_deck_height))
    joint_xs = np.linspace(-half_length, half_length, style.section_count + 1)
    section_length = joint_xs[1] - joint_xs[0]
    for x in joint_xs[1:-1]:  # Bellows.
        mesh.add_box((x - 0.6, x + 0.6), (-half_width - 0.02, half_width + 0.02), (floor_z + 0.05, roof_z))
    if not style.upper_deck_height:
        for x in joint_xs[:-1]:  # Roof equipment.
            mesh.add_box(
                x + section_length * rng.uniform((0.1, 0.45), (0.3, 0.8)), (-0.8, 0.8), (roof_z, roof_z + 0.28)
            )
    axle_xs = [*(joint_xs[:-1] + 0.27 * section_length), half_length - 0.21 * section_length]
    add_wheels(mesh, axle_xs, half_width + 0.01, style.wheel_radius)


def generate_truck(mesh: MeshBuilder, rng: Generator) -> None:
    style = sample_choice(rng, _TRUCK_STYLE_WEIGHTS)
    half_length, half_width, wheel_radius = rng.uniform(*style.length_bounds) / 2, style.half_width, style.wheel_radius
    cargo = sample_choice(rng, _TRUCK_CARGO_WEIGHTS)
    deck_z, top_z = 2 * wheel_radius + rng.uniform(0.12, 0.28), style.max_height * rng.uniform(0.88, 1.03)
    cab_rear_x = _add_truck_cab(mesh, rng, style, half_length, top_z if cargo == "box" else 0)
    cargo_front_x = cab_rear_x - (rng.uniform(0.4, 1.1) if style.is_articulated else rng.uniform(0.05, 0.35))
    _add_cargo_body(mesh, rng, cargo, (-half_length, cargo_front_x), half_width, (deck_z, top_z))

    rear_axle_x = -half_length + (cargo_front_x + half_length) * rng.uniform(0.24, 0.34) / style.rear_axle_count**0.5
    axle_xs = [rear_axle_x + 2.5 * wheel_radius * index for index in range(style.rear_axle_count)]
    gap_bounds = (axle_xs[-1] + wheel_radius + 0.2, cab_rear_x - (3.4 if style.is_articulated else 0.2))
    if style.is_articulated:
        axle_xs.append(cab_rear_x - 2.4)
    add_wheels(mesh, [*axle_xs, half_length - rng.uniform(0.95, 1.4)], half_width - 0.02, wheel_radius)
    mesh.add_box((-half_length + 0.3, cab_rear_x), (-0.43, 0.43), (deck_z - 0.4, deck_z - 0.1))  # Chassis.
    for x in axle_xs:
        mesh.add_cylinder((x, -half_width * 0.9, wheel_radius), (x, half_width * 0.9, wheel_radius), 0.13)
    mesh.add_box((-half_length + 0.05, -half_length + 0.15), (-half_width * 0.95, half_width * 0.95), (0.45, 0.58))
    side_equipment = sample_choice(rng, {"none": 1, "rails": 2, "skirt": 0.6})
    for side in (-1, 1):
        flap_x = rear_axle_x - wheel_radius - 0.15
        mesh.add_box((flap_x, flap_x + 0.03), (side * (half_width - 0.55), side * half_width), (0.22, deck_z - 0.1))
        tank_x_bounds = (cab_rear_x - rng.uniform(0.7, 1.5), cab_rear_x - 0.1)
        mesh.add_box(tank_x_bounds, (side * 0.5, side * half_width * 0.95), (0.38, deck_z - 0.25))
        for z_bounds in {"none": [], "rails": [(0.42, 0.52), (0.7, 0.8)], "skirt": [(0.3, deck_z)]}[side_equipment]:
            mesh.add_box(gap_bounds, (side * (half_width - 0.06), side * (half_width - 0.02)), z_bounds)


def generate_trailer(mesh: MeshBuilder, rng: Generator) -> None:
    half_length, half_width = rng.uniform(1.6, 3.6), rng.uniform(0.8, 1.15)
    cargo = sample_choice(rng, _TRAILER_CARGO_WEIGHTS)
    z_bounds = (0.55, rng.uniform(2.3 if cargo == "rounded" else 1.5, 2.7))
    _add_cargo_body(mesh, rng, cargo, (-half_length, half_length - 1), half_width, z_bounds)
    mesh.add_cylinder((half_length - 1, 0, 0.5), (half_length, 0, 0.5), 0.06)  # Drawbar.
    add_wheels(mesh, [-0.6], half_width + 0.1, 0.3)


def _add_truck_cab(
    mesh: MeshBuilder, rng: Generator, style: _TruckStyle, front_x: float, fairing_top_z: float
) -> float:
    """Add a cab-over or conventional cab, possibly with a roof fairing up to fairing_top_z. Returns its rear x."""
    hood_length = sample_choice(rng, {0.0: 3, style.wheel_radius * rng.uniform(2, 3.2): 2})
    roof_z, half_width = style.cab_height * rng.uniform(0.92, 1.06), style.half_width * rng.uniform(0.88, 0.98)
    floor_z, beltline_z = style.wheel_radius * 0.85, roof_z * rng.uniform(0.55, 0.62)
    cab_front_x = front_x - hood_length
    rear_x = cab_front_x - rng.uniform(1.5, 1.9) - 0.5 * style.is_articulated
    add_cabin(mesh, rng, (rear_x, cab_front_x), half_width, (floor_z, beltline_z, roof_z))
    if hood_length:
        _add_wedge(mesh, (cab_front_x - 0.1, front_x), half_width * 0.8, floor_z, (beltline_z, beltline_z * 0.8))
        mesh.add_box((front_x - 0.2, front_x), (-half_width, half_width), (floor_z, floor_z + 0.3))  # Bumper.
    if fairing_top_z > roof_z and rng.random() < 0.55:
        _add_wedge(mesh, (rear_x, cab_front_x - 0.5), half_width * 0.9, roof_z - 0.1, (fairing_top_z, roof_z))
    return rear_x


def _add_wedge(
    mesh: MeshBuilder, x_bounds: tuple[float, float], half_width: float, bottom_z: float, top_zs: tuple[float, float]
) -> None:
    """Add a box whose top slopes from top_zs[0] at the rear to top_zs[1] at the front."""
    sections = [
        [(x, -half_width, bottom_z), (x, half_width, bottom_z), (x, half_width, top_z), (x, -half_width, top_z)]
        for x, top_z in zip(x_bounds, top_zs, strict=True)
    ]
    mesh.add_loft(np.array(sections), Material.PAINT)


def _add_cargo_body(
    mesh: MeshBuilder,
    rng: Generator,
    kind: str,
    x_bounds: tuple[float, float],
    half_width: float,
    z_bounds: tuple[float, float],
) -> None:
    """Add the deck of a truck or trailer, and a body of `kind` on it. z_bounds is the deck and the maximum height."""
    (rear_x, front_x), (deck_z, max_z), y_bounds = x_bounds, z_bounds, (-half_width, half_width)
    mesh.add_box(x_bounds, y_bounds, (deck_z - 0.15, deck_z))
    if kind == "box":
        mesh.add_box(x_bounds, y_bounds, z_bounds, sample_choice(rng, {Material.MATTE: 3, Material.PAINT: 1}))
        if rng.random() < 0.3:  # Folded tail lift.
            mesh.add_box((rear_x - 0.12, rear_x), (-half_width * 0.95, half_width * 0.95), (deck_z - 0.2, deck_z + 1.4))
    elif kind == "tank":
        z_radius = min(half_width, (max_z - deck_z) / 2) * rng.uniform(0.75, 1)
        centers = [(x, 0, deck_z + z_radius) for x in (rear_x, rear_x + 0.35, front_x - 0.35, front_x)]
        mesh.add_tube(centers, np.outer((0.6, 1, 1, 0.6), (z_radius, half_width)), Material.PAINT)
    elif kind == "rounded":  # A garbage compactor or a caravan.
        outline = np.array([(-1, 0), (1, 0), (1, 0.85), (0.8, 1), (-0.8, 1), (-1, 0.85)]) * (half_width, max_z - deck_z)
        xs, height_scales = (rear_x, rear_x + 0.7, front_x - 0.4, front_x), (rng.uniform(0.5, 0.9), 1, 1, 0.8)
        mesh.add_loft(
            np.array(
                [[(x, y, deck_z + z * scale) for y, z in outline] for x, scale in zip(xs, height_scales, strict=True)]
            )
        )
    elif kind == "pallets":
        mesh.add_box((front_x - 0.08, front_x), y_bounds, (deck_z, deck_z + 0.5 * (max_z - deck_z)))
        for x in np.arange(rear_x, front_x - 1, 1.3):
            pallet_y_bounds = half_width * rng.uniform(0.3, 1, 2) * (-1, 1)
            mesh.add_box((x, x + 1), pallet_y_bounds, (deck_z, rng.uniform(deck_z + 0.1, max_z)))
    else:  # An open bed: low side walls, or the high ribbed walls of a dump body.
        top_z = deck_z + (max_z - deck_z) * (rng.uniform(0.45, 0.75) if kind == "dump" else rng.uniform(0.15, 0.35))
        for y in (-half_width + 0.08, half_width - 0.12):
            mesh.add_box(x_bounds, (y, y + 0.04), (deck_z, top_z))
        for x in (rear_x, front_x - 0.05):
            mesh.add_box((x, x + 0.05), y_bounds, (deck_z, top_z))
        if kind == "dump":
            mesh.add_box((front_x - 0.3, front_x + 0.6), y_bounds, (top_z + 0.3, top_z + 0.4))  # Cab shield.
            for x in np.arange(rear_x, front_x, 0.9):
                mesh.add_box((x, x + 0.12), y_bounds, (deck_z, top_z))
