from collections import Counter

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.linalg import sqrtm
from scipy.spatial import KDTree

from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, transform_points
from mink_core.simulation import HARD_SCENES, SimulatorConfig, simulate_pair, simulate_scan
from mink_core.simulation.drive import MIN_SUBTRACTED_POINT_COUNT, SimulatedDrive
from mink_core.simulation.hard_scenes import apply_hard_scenes
from mink_core.simulation.labels import Label
from mink_core.simulation.lidar.ray_casting import cast_rays
from mink_core.simulation.lidar.ray_generation import generate_rays
from mink_core.simulation.scene.state import EGO_INDEX

NOISE_FREE_SETTINGS = {
    "sensor": "hdl32",
    "columns": (400, 400),
    "rate_hz": (10, 10),
    "max_range": (60, 60),
    "sensor_frame": True,
    "range_noise": False,
    "missing_returns": False,
    "sweep_timing": False,
}


def make_config(**overrides):
    return SimulatorConfig(**NOISE_FREE_SETTINGS | overrides)


def compute_residual_flow(pair):
    return pair.flow - compute_rigid_flow(pair.ego_motion, pair.source.points)


def cast_background_sweep(drive, world_from_vehicle):
    """Return the hits of one instantaneous sweep from world_from_vehicle (4, 4), with all vehicles out of range."""
    world_from_object = drive.compute_poses(np.zeros(3))
    world_from_object[drive.scene.foreground_mask, :, 2, 3] = -1000
    rays = generate_rays(drive.rig.units, np.zeros(1), np.array([world_from_vehicle] * 3), False)
    return cast_rays(drive.scene, world_from_object, 0, rays, 0.02, 60.0, False, seed=0)


@pytest.mark.parametrize("name", HARD_SCENES)
def test_flow_of_hard_scene_is_ego_flow_except_on_dynamic_objects(name):
    pair = simulate_pair(3, make_config(**HARD_SCENES[name]))
    dynamic_mask, ego_mask = pair.source.labels >= 252, pair.source.labels == Label.UNLABELED
    residual_norms = np.linalg.norm(compute_residual_flow(pair), axis=1)
    assert len(pair.source.points) >= MIN_SUBTRACTED_POINT_COUNT
    assert np.isfinite(pair.target.points).all()
    assert not residual_norms[~dynamic_mask & ~ego_mask].any()
    assert (residual_norms[dynamic_mask] > 0).all()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("is_featureless", [True, False])
def test_only_featureless_tunnel_has_equal_background_ranges_after_moving_along_it(seed, is_featureless):
    drive = SimulatedDrive(seed, 1, make_config(scene="tunnel", featureless_fraction=is_featureless, ego_speed=(0, 0)))
    pose = drive.compute_poses(np.zeros(1))[EGO_INDEX, 0]
    # The lining segments are static and equally spaced, so the square root of their relative pose follows the tunnel.
    first_lining_index = np.flatnonzero(drive.scene.labels == Label.BUILDING)[0]
    first, second = drive.compute_poses(np.zeros(1))[first_lining_index : first_lining_index + 2, 0]
    half_step = sqrtm(second @ invert_transform(first)).real
    hits, moved_hits = cast_background_sweep(drive, pose), cast_background_sweep(drive, half_step @ pose)
    normal_distances = (np.abs(hits.ranges - moved_hits.ranges) * hits.incidence_cosines)[hits.ranges < 50]
    assert len(normal_distances) > 2000
    assert ((normal_distances > 0.02).mean() < 0.001) == is_featureless


@pytest.mark.parametrize("seed", range(8))
def test_indoor_scene_encloses_a_low_slow_sensor_with_people(seed):
    drive = SimulatedDrive(seed, 1, make_config(scene="indoor", max_range=(130, 130)))
    pair = drive.build_pair(drive.render_scan(0), drive.render_scan(1))
    assert len(pair.source.points) >= 0.999 * 32 * 400
    assert 0.3 <= pair.source.pose[2, 3] <= 1.21
    assert np.linalg.norm(pair.ego_motion[:3, 3]) / pair.dt < 3
    assert set(drive.scene.labels[drive.scene.foreground_mask]) <= {Label.PERSON, 254}
    assert drive.scene.foreground_mask.any()


@pytest.mark.parametrize("scene_name", ["tunnel", "indoor"])
def test_enclosed_scene_surrounds_the_sensor_at_the_end_of_a_long_drive(scene_name):
    speed = 25 if scene_name == "tunnel" else 2
    config = make_config(scene=scene_name, rate_hz=(1, 1), ego_speed=(speed, speed), max_range=(100, 100))
    scan = SimulatedDrive(1, 20, config).render_scan(20)
    assert np.linalg.norm(scan.pose[:2, 3]) > 15 * speed
    assert len(scan.points) > 0.98 * 32 * 400


@pytest.mark.parametrize("seed", range(4))
def test_dense_traffic_has_large_vehicles_near_ego_speed_on_both_sides(seed):
    drive = SimulatedDrive(seed, 1, make_config(**HARD_SCENES["dense_traffic"], ego_speed=(22, 22)))
    poses = drive.compute_poses(np.zeros(1))[:, 0]
    x, y, _ = transform_points(invert_transform(poses[EGO_INDEX]), poses[:, :3, 3]).T
    lengths = np.array([scene_object.length for scene_object in drive.scene.objects])
    speeds = np.array([path.speed for path in drive.scene.paths])
    mask = (
        np.isin(drive.scene.labels, (257, 258))
        & (np.abs(x) < lengths / 2)
        & (np.abs(y) < 4.5)
        & (np.abs(speeds - 22) < 5)
    )
    assert sorted(np.sign(y[mask])) == [-1, 1]


def test_fast_traffic_has_visible_vehicles_above_50_mps_in_both_directions():
    velocities = []
    for seed in range(4):
        pair = simulate_pair(seed, make_config(**HARD_SCENES["fast_traffic"]))
        velocities.append(compute_residual_flow(pair) @ pair.target.pose[0, :3] / pair.dt)
    velocities = np.concatenate(velocities)
    assert 50 < velocities.max() < 75
    assert -75 < velocities.min() < -50


@pytest.mark.parametrize("seed", range(3))
def test_roadside_sensor_is_stationary_high_and_tilted(seed):
    drive = SimulatedDrive(seed, 1, make_config(mount="roadside", ego_speed=(10, 10)))
    pair = drive.build_pair(drive.render_scan(0), drive.render_scan(1))
    pose = pair.source.pose
    np.testing.assert_allclose(pair.ego_motion, np.eye(4), atol=1e-9)
    assert 3 <= pose[2, 3] - drive.scene.terrain.query_heights(pose[None, :2, 3])[0] <= 7
    assert 0 < np.degrees(np.arccos(pose[2, 2])) < 17
    assert (pair.source.labels >= 252).any()


def test_subtract_background_keeps_exactly_the_foreground():
    scan, subtracted = (
        simulate_scan(0, make_config(scene="car_park", mount="roadside", subtract_background=is_subtracted))
        for is_subtracted in (False, True)
    )
    np.testing.assert_array_equal(subtracted.points, scan.points[scan.foreground == 1])


def test_subtract_background_leaves_minimum_point_count_on_nearly_empty_road():
    scan = simulate_scan(0, make_config(mount="roadside", subtract_background=True, beams=(8, 8), columns=(60, 60)))
    assert (scan.foreground == 1).sum() < len(scan.points) == MIN_SUBTRACTED_POINT_COUNT


@pytest.mark.parametrize(("sensor", "fov_deg"), [("hdl32", 40), ("sectors", 40), ("bumpers", 120)])
def test_horizontal_fov_faces_forward(sensor, fov_deg):
    drive = SimulatedDrive(1, 1, make_config(sensor=sensor, horizontal_fov_deg=fov_deg))
    rays = transform_points(drive.rig.vehicle_from_scan, drive.render_scan(0).points) - drive.rig.units[0].position
    azimuths_deg = np.degrees(np.arctan2(rays[:, 1], rays[:, 0]))
    np.testing.assert_allclose([azimuths_deg.min(), azimuths_deg.max()], [-fov_deg / 2, fov_deg / 2], atol=2.5)


@pytest.mark.parametrize("weather", ["rain", "snow", "spray"])
def test_weather_adds_resampled_airborne_returns_and_shortens_range(weather):
    settings = {"scene": "motorway", "ego_speed": (0, 0), "airborne_fraction": (0.08, 0.08)}
    pair, clear_scan = (
        simulate_pair(2, make_config(**settings, weather=weather)),
        simulate_scan(2, make_config(**settings)),
    )
    scan, airborne_mask = pair.source, pair.source.labels == Label.OUTLIER
    ranges = np.linalg.norm(scan.points, axis=1)
    assert airborne_mask.mean() == pytest.approx(0.08, abs=0.005)
    assert (ranges[airborne_mask] < 15).mean() > 0.8
    assert not scan.foreground[airborne_mask].any()
    assert ranges.max() < 0.91 * 60 < np.linalg.norm(clear_scan.points, axis=1).max()
    solid_mask = ~airborne_mask & ~np.isin(scan.labels, (Label.VEGETATION, Label.FENCE))
    assert KDTree(clear_scan.points).query(scan.points[solid_mask])[0].max() < 1e-4
    assert np.median(KDTree(pair.target.points).query(scan.points[airborne_mask])[0]) > 0.05


def test_spray_is_concentrated_behind_the_moving_ego_vehicle():
    rear_fractions = {}
    for weather in ("rain", "spray"):
        config = make_config(scene="motorway", ego_speed=(30, 30), weather=weather, airborne_fraction=(0.05, 0.05))
        drive = SimulatedDrive(1, 1, config)
        scan = drive.render_scan(0)
        x, y, _ = transform_points(drive.rig.vehicle_from_scan, scan.points[scan.labels == Label.OUTLIER]).T
        rear_fractions[weather] = ((x < -2) & (np.abs(y) < 2)).mean()
    assert rear_fractions["spray"] > 2 * rear_fractions["rain"]


@pytest.mark.parametrize("return_count", [2, 10])
def test_multiple_returns_lie_on_the_beam_and_include_second_surfaces(return_count):
    single, scan = (
        simulate_scan(1, make_config(scene="suburb", returns_per_beam=(count, count))) for count in (1, return_count)
    )
    points, labels = scan.points.reshape(return_count, -1, 3), scan.labels.reshape(return_count, -1)
    np.testing.assert_array_equal(points[0], single.points)
    assert np.abs(np.cross(points[1], points[0])).max() < 0.01
    second_mask = np.linalg.norm(points[1] - points[0], axis=1) > 0.4
    assert 0.002 < second_mask.mean() < 0.3
    assert (labels[0, second_mask] == Label.VEGETATION).any()
    assert (labels[0, second_mask] != labels[1, second_mask]).any()
    np.testing.assert_array_equal(labels[0, ~second_mask], labels[1, ~second_mask])
    assert (points[2:] == points[0]).all()


def test_repeated_returns_have_independent_range_noise():
    scan = simulate_scan(1, make_config(returns_per_beam=(3, 3), range_noise=True))
    ranges = np.linalg.norm(scan.points, axis=1).reshape(3, -1)
    assert 0.004 < np.std(ranges[2] - ranges[0]) < 0.031


def test_eight_beams_give_eight_rings():
    scan = simulate_scan(0, make_config(**HARD_SCENES["eight_beams"]))
    elevations = np.arcsin(scan.points[:, 2] / np.linalg.norm(scan.points, axis=1))
    assert np.unique(scan.pixels[:, 0]).tolist() == list(range(8))
    assert max(np.ptp(elevations[scan.pixels[:, 0] == ring]) for ring in range(8)) < 1e-3


def test_hard_fraction_mixes_all_entries_into_valid_configurations():
    config, rng, counts = SimulatorConfig(hard_fraction=0.5), np.random.default_rng(0), Counter()
    for _ in range(1000):
        mixed = SimulatorConfig(**dict(apply_hard_scenes(rng, config)))
        counts.update(name for name, settings in HARD_SCENES.items() if settings.items() <= dict(mixed).items())
        counts["unchanged"] += mixed == config
    assert counts.pop("unchanged") == pytest.approx(500, abs=50)
    assert counts.keys() == HARD_SCENES.keys()


def test_hard_fraction_preserves_configured_keys():
    config, rng = SimulatorConfig(hard_fraction=1, scene="indoor", beams=(32, 32)), np.random.default_rng(0)
    for _ in range(100):
        mixed = apply_hard_scenes(rng, config)
        assert mixed != config
        assert (mixed.scene, mixed.beams, mixed.mount, mixed.weather) == ("indoor", (32, 32), "vehicle", "clear")


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"scene": "tunnel", "mount": "roadside"}, "mount=roadside requires an outdoor scene, but scene=tunnel"),
        ({"returns_per_beam": (1, 11)}, "returns_per_beam"),
        ({"horizontal_fov_deg": 0}, "horizontal_fov_deg"),
        ({"airborne_fraction": (0.1, 0.05)}, "the lower bound 0.1 exceeds the upper bound 0.05"),
    ],
)
def test_config_rejects_invalid_hard_scene_settings(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        SimulatorConfig(**settings)
