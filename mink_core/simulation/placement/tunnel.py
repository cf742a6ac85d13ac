"""Placement of a tunnel's lining and fixtures."""

from math import ceil

import numpy as np
from numpy.random import Generator

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes.assets import get_mesh_asset
from mink_core.simulation.meshes.interiors import (
    LINING_SEGMENT_LENGTH_M,
    Recess,
    generate_tunnel_lining,
    sample_lining_profile,
)
from mink_core.simulation.placement.primitives import make_box
from mink_core.simulation.sampling import sample_choice, sample_sign
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import SceneObject

_PROFILE_VARIANT_COUNT = 8
_MIN_FIXTURE_Z_M = 4.4
"""Clearance above the tallest truck."""


def add_tunnel(rng: Generator, builder: SceneBuilder, is_featureless: bool) -> None:
    """Enclose the street. A featureless tunnel is invariant under motion along its center line."""
    street = builder.street
    # The lining meshes are cached by width, so it is rounded up to half meters.
    half_width = ceil(2 * (street.half_width + street.profiles[1].property_line_offset)) / 2
    variant = int(rng.integers(_PROFILE_VARIANT_COUNT))
    feature_density = 0.0 if is_featureless else rng.uniform(0.1, 1)
    recess_weights = {Recess.NICHE: 0.5 * feature_density, Recess.EMERGENCY_BAY: 0.12 * feature_density}
    recess_weights[Recess.NONE] = 1 - sum(recess_weights.values())
    for x in _sample_periodic_stations(rng, builder, LINING_SEGMENT_LENGTH_M):
        recess = sample_choice(rng, recess_weights)
        recess_side = 0 if recess == Recess.NONE else sample_sign(rng)
        lining = get_mesh_asset(generate_tunnel_lining, variant, half_width, street.curvature, recess, recess_side)
        builder.add_object(SceneObject(lining, Label.BUILDING), MotionPath(x, 0.0))
    if not is_featureless:
        profile = sample_lining_profile(np.random.default_rng(variant), half_width)
        _add_roof_fixtures(rng, builder, profile, feature_density)
        _add_wall_fixtures(rng, builder, half_width, feature_density)


def _sample_periodic_stations(rng: Generator, builder: SceneBuilder, spacing_m: float) -> list[float]:
    """Return equally spaced x coordinates with a random phase, whose intervals of spacing_m cover the street."""
    street = builder.street
    return np.arange(
        street.start_x - spacing_m * rng.uniform(-0.5, 0.5), street.end_x + spacing_m / 2, spacing_m
    ).tolist()


def _add_roof_fixtures(rng: Generator, builder: SceneBuilder, profile: np.ndarray, feature_density: float) -> None:
    """Add rows of lamps, and signs and jet fans, below the roof of the lining `profile` (K, 2)."""
    half_width = profile[-1, 0]

    def add_fixture(label: Label, x: float, y: float, size: tuple[float, float, float]) -> None:
        roof_z = float(np.interp(y, *profile[3:-3].T))
        builder.add_object(make_box(label, size, max(roof_z - size[2], _MIN_FIXTURE_Z_M)), MotionPath(x, y))

    lamp_size = rng.uniform(0.5, 1.6), rng.uniform(0.2, 0.5), rng.uniform(0.2, 0.4)
    lamp_ys = sample_choice(rng, {(0.0,): 1, (-0.55 * half_width, 0.55 * half_width): 1})
    for x in _sample_periodic_stations(rng, builder, rng.uniform(5, 10) / feature_density**0.5):
        for y in lamp_ys:
            add_fixture(Label.OTHER_OBJECT, x, y, lamp_size)
    for label, size in ((Label.TRAFFIC_SIGN, (0.2, 1.0, 1.0)), (Label.OTHER_STRUCTURE, (3.5, 1.1, 1.1))):
        for x in _sample_periodic_stations(rng, builder, rng.uniform(60, 150) / feature_density):
            for side in (-1, 1):
                add_fixture(label, x, side * 0.3 * half_width, size)


def _add_wall_fixtures(rng: Generator, builder: SceneBuilder, half_width: float, feature_density: float) -> None:
    """Add cabinets and exit signs along both walls."""
    for side in (-1, 1):
        for label, size, bottom_z in (
            (Label.OTHER_OBJECT, (rng.uniform(0.4, 1.2), rng.uniform(0.2, 0.5), rng.uniform(0.8, 1.8)), 0.0),
            (Label.TRAFFIC_SIGN, (0.1, rng.uniform(0.3, 0.6), 0.4), rng.uniform(1, 2)),
        ):
            for x in _sample_periodic_stations(rng, builder, rng.uniform(20, 50) / feature_density):
                builder.add_object(make_box(label, size, bottom_z), MotionPath(x, side * (half_width - size[1] / 2)))
