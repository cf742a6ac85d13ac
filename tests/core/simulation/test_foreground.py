from dataclasses import replace

import numpy as np
import pytest

from mink_core.simulation.labels import Label
from mink_core.simulation.meshes import heavy_vehicles, people, two_wheelers
from mink_core.simulation.meshes.assets import get_mesh_asset
from mink_core.simulation.meshes.builder import MeshBuilder
from mink_core.simulation.meshes.structures import generate_unit_cube
from mink_core.simulation.placement.foreground import (
    ANIMATED_VARIANT_COUNTS,
    RIGID_VARIANT_COUNTS,
    sample_foreground_object,
)
from mink_core.simulation.placement.pedestrians import add_bystanders
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.objects import SceneObject
from mink_core.simulation.scene.street import sample_street

VARIANT_COUNTS = RIGID_VARIANT_COUNTS | ANIMATED_VARIANT_COUNTS


def build_triangles(generator, variant, frame_index=3):
    mesh = MeshBuilder()
    generator(mesh, np.random.default_rng(variant), *[frame_index] * (generator in ANIMATED_VARIANT_COUNTS))
    return mesh.build_triangles()[0]


@pytest.mark.parametrize(
    ("generator", "min_size", "max_size"),
    [
        (people.generate_walking_person, (0.3, 0.45, 1.6), (1.8, 1.2, 2.1)),
        (people.generate_running_person, (0.4, 0.45, 1.55), (1.4, 0.9, 1.8)),
        (people.generate_stationary_person, (0.25, 0.45, 0.9), (1.7, 1.2, 2.1)),
        (people.generate_seated_person, (0.6, 0.45, 1.2), (1.3, 0.9, 1.45)),
        (two_wheelers.generate_bicycle, (1.6, 0.4, 0.85), (1.9, 0.7, 1.2)),
        (two_wheelers.generate_bicyclist, (1.6, 0.5, 1.4), (1.9, 0.9, 1.95)),
        (two_wheelers.generate_stationary_bicyclist, (1.6, 0.5, 1.5), (1.9, 0.9, 1.8)),
        (two_wheelers.generate_person_pushing_bicycle, (1.6, 0.8, 1.6), (1.9, 1.2, 1.8)),
        (two_wheelers.generate_kick_scooter_rider, (1.1, 0.45, 1.75), (1.3, 0.9, 1.95)),
        (two_wheelers.generate_motorcycle, (1.6, 0.6, 0.95), (2.25, 0.8, 1.55)),
        (two_wheelers.generate_motorcyclist, (1.6, 0.6, 1.35), (2.25, 1.0, 1.85)),
        (heavy_vehicles.generate_truck, (5.4, 2.0, 2.0), (18.7, 3.0, 4.2)),
        (heavy_vehicles.generate_bus, (6.5, 2.0, 2.6), (29.5, 3.0, 4.5)),
    ],
)
def test_meshes_stand_on_the_ground_and_have_realistic_sizes(generator, min_size, max_size):
    for variant in range(VARIANT_COUNTS[generator]):
        vertices = build_triangles(generator, variant).reshape(-1, 3)
        assert vertices[:, 2].min() == pytest.approx(0, abs=0.07)
        np.testing.assert_array_less(min_size, np.ptp(vertices, axis=0))
        np.testing.assert_array_less(np.ptp(vertices, axis=0), max_size)


@pytest.mark.parametrize("generator", ANIMATED_VARIANT_COUNTS)
def test_animation_frames_show_one_body_in_continuous_motion(generator):
    for variant in range(3):
        frames = [build_triangles(generator, variant, index) for index in range(people.GAIT_FRAME_COUNT + 1)]
        np.testing.assert_allclose(frames[0], frames[-1], atol=1e-6)
        assert 0.03 < np.abs(np.diff(frames, axis=0)).max() < 0.35


@pytest.mark.parametrize(
    ("label", "speed", "expected"),
    [
        (Label.PERSON, 1.3, people.generate_walking_person),
        (Label.PERSON, 3.0, people.generate_running_person),
        (Label.BICYCLIST, 1.0, two_wheelers.generate_person_pushing_bicycle),
        (Label.BICYCLIST, 5.0, two_wheelers.generate_bicyclist),
    ],
)
def test_speed_selects_the_gait(label, speed, expected):
    assert sample_foreground_object(np.random.default_rng(0), label, speed).animation.generator is expected


def test_stationary_person_is_not_animated():
    assert sample_foreground_object(np.random.default_rng(0), Label.PERSON).animation is None


def test_mesh_cache_is_bounded():
    animated_count = people.GAIT_FRAME_COUNT * sum(ANIMATED_VARIANT_COUNTS.values())
    assert animated_count + sum(RIGID_VARIANT_COUNTS.values()) < 1700


def test_bystanders_are_beside_a_wall_on_the_side_of_the_street():
    rng = np.random.default_rng(1)
    builder = SceneBuilder(rng, replace(sample_street(rng, "city", 0, 60), curvature=1e-5), 0.1)
    wall = SceneObject(get_mesh_asset(generate_unit_cube, 0), Label.BUILDING, (30, 4, 5))
    builder.try_add_object(wall, MotionPath(0, 12))
    for _ in range(3):
        add_bystanders(rng, builder)
    labels, ys = zip(*((item.label, pose.y) for item, pose in builder.list_static_objects()[1:]), strict=True)
    assert set(labels) == {Label.PERSON, Label.BICYCLE}
    assert 9.5 < max(ys) < 10
    assert np.median(ys) > 9
