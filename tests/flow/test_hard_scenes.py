"""Hard scenes give the right motion, or an error that says why it cannot be known."""

import numpy as np
import pytest

from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, make_yaw_transform, transform_points
from mink_core.simulation import HARD_SCENES, SimulatorConfig, simulate_pair
from mink_flow import FlowEstimator, FlowResult, InputError, Scan

BORE = [
    ((-500, -9, -3), (500, 9, -1.8)),
    ((-500, -9, 4.2), (500, 9, 5)),
    ((-500, 5, -2), (500, 9, 5)),
    ((-500, -9, -2), (500, -5, 5)),
]
CABINETS = [((x, y, -1.8), (x + 0.6, y + 1.2, 4.2)) for x, y in ((-9, 3.8), (-14, -5), (-21, 3.8), (-27, -5), (9, -5))]
CAR = [((112, -2.9, -1.55), (116.4, -1.1, -0.3))]


def scan_boxes(boxes, sensor_x, seed):
    """Return the scan of a 32-beam sensor at (`sensor_x`, 0, 0) among axis-aligned (lower, upper) `boxes`."""
    elevations, azimuths = np.meshgrid(np.radians(np.linspace(-24, 10, 32)), np.radians(np.arange(0.2, 360, 0.4)))
    horizontal = np.cos(elevations)
    directions = np.stack([horizontal * np.cos(azimuths), horizontal * np.sin(azimuths), np.sin(elevations)], 2)
    directions = directions.reshape(-1, 3)
    bounds = (np.array(boxes) - (sensor_x, 0, 0))[:, :, None] / directions
    entries, exits = bounds.min(1).max(2), bounds.max(1).min(2)
    ranges = np.where((entries < exits) & (entries > 0), entries, 1000).min(0)
    return (directions * np.random.default_rng(seed).normal(ranges, 0.02)[:, None])[ranges < 60]


def compute_ego_error(result, expected):
    return np.linalg.norm((invert_transform(expected) @ result.ego_motion)[:3, 3])


def simulate_kind(kind, seed):
    return simulate_pair(seed, SimulatorConfig(**{"columns": (512, 900), "rate_hz": (10, 10)} | HARD_SCENES[kind]))


@pytest.mark.parametrize(("yaw", "direction"), [(0, r"1\.00, 0\.0\d"), (np.pi / 4, r"0\.7\d, 0\.7\d")])
def test_featureless_tunnel_error_names_direction_and_poses(estimator, yaw, direction):
    source, target = (transform_points(make_yaw_transform(yaw), scan_boxes(BORE + CAR, x, x)) for x in (100, 102))
    with pytest.raises(InputError, match=rf"do not determine the ego-motion along the direction \({direction}.*poses"):
        estimator(source, target)


def test_featureless_tunnel_without_checks_has_large_covariance_along_it(estimator):
    unchecked = FlowEstimator(estimator.network, estimator.engine, checks=False)
    result = unchecked(scan_boxes(BORE, 100, 0), scan_boxes(BORE, 102, 1))
    along, across, *_ = np.sqrt(np.diag(result.ego_motion_covariance))
    assert along > 2
    assert across < 0.3


def test_given_ego_motion_is_accepted_in_featureless_tunnel(estimator):
    ego_motion = make_yaw_transform(0, (-2, 0, 0))
    result = estimator(scan_boxes(BORE + CAR, 100, 0), scan_boxes(BORE + CAR, 102, 1), 0.1, ego_motion)
    assert not result.movers
    assert not result.ego_motion_covariance.any()


def test_stream_carries_velocity_through_featureless_tunnel(estimator, tmp_path):
    positions = [0, 2, 4, 100, 102, 104, 108]
    times = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7]
    # The cabinets end after the third scan. The bore looks the same everywhere, so the jump cannot be seen.
    scans = [Scan(scan_boxes(BORE + CABINETS + CAR, x, x), time=time) for x, time in zip(positions, times, strict=True)]
    stream = estimator.open_stream()
    results, states = zip(*((stream.push(scan, "A scan"), stream.get_state()) for scan in scans), strict=True)
    results = results[1:]
    assert [result.ego_motion_predicted for result in results] == [False] * 2 + [True] * 4
    np.testing.assert_allclose([result.ego_motion[0, 3] for result in results], [-2] * 5 + [-4], atol=0.1)
    assert (np.diff([result.ego_motion_covariance[0, 0] for result in results[1:]]) > 0).all()
    assert not any(result.movers for result in results[3:])

    resumed = estimator.open_stream()
    resumed.restore_state(states[-2], scans[-2], "A scan")
    resumed.push(scans[-1], "A scan").save(tmp_path / "result.npz")
    loaded = FlowResult.load(tmp_path / "result.npz")
    assert loaded.ego_motion_predicted
    np.testing.assert_array_equal(loaded.ego_motion_covariance, results[-1].ego_motion_covariance)


def test_stream_that_starts_in_featureless_tunnel_gives_unknown_flow(estimator):
    (result,) = estimator.stream([scan_boxes(BORE, 100, 0), scan_boxes(BORE, 102, 1)])
    assert not result.known
    assert "do not determine the ego-motion" in result.problem


def test_covariance_covers_ego_motion_error(pair, result):
    stds = np.sqrt(np.diag(result.ego_motion_covariance))
    assert not result.ego_motion_predicted
    assert compute_ego_error(result, pair.ego_motion) < 3 * np.linalg.norm(stds[:3]) < 0.1


@pytest.mark.parametrize("kind", ["tunnel", "featureless_tunnel", "dense_traffic", "fov_40"])
@pytest.mark.parametrize("seed", range(3))
def test_weakly_constrained_scene_is_correct_or_rejected(estimator, kind, seed):
    pair = simulate_kind(kind, seed)
    (result,) = estimator.stream([pair.source.points, pair.target.points], pair.dt)
    assert compute_ego_error(result, pair.ego_motion) < 0.2 if result.known else "do not determine" in result.problem


@pytest.mark.parametrize("kind", ["eight_beams", "roadside", "indoor", "rain", "fov_120", "multiple_returns"])
def test_observable_hard_scene_gives_correct_ego_motion(estimator, kind):
    pair = simulate_kind(kind, 1)
    assert compute_ego_error(estimator(pair.source.points, pair.target.points, pair.dt), pair.ego_motion) < 0.05


def test_airborne_returns_get_ego_flow_and_leave_objects_unchanged(estimator, pair, result):
    rng, scans = np.random.default_rng(0), []
    for scan in (pair.source, pair.target):
        rays = rng.choice(scan.points, len(scan.points) // 20)
        ranges = np.linalg.norm(rays, axis=1, keepdims=True)
        fractions = (1 + rng.exponential(4, ranges.shape)) / ranges
        scans.append(np.vstack([scan.points, (rays * fractions)[fractions[:, 0] < 0.8]]))
    actual, count = estimator(*scans, pair.dt), len(pair.source.points)
    assert np.linalg.norm(actual.flow[:count] - result.flow, axis=1).mean() < 0.01
    rain_errors = np.linalg.norm(actual.flow - compute_rigid_flow(actual.ego_motion, scans[0]), axis=1)[count:]
    assert np.mean(rain_errors > 0.01) < 0.1


def test_scans_without_background_give_object_flow(estimator, pair, result):
    source, target = (
        np.isin(scan.instances, pair.source.instances[result.dynamic]) & (scan.instances > 0)
        for scan in (pair.source, pair.target)
    )
    actual = estimator(pair.source.points[source], pair.target.points[target], pair.dt, pair.ego_motion)
    error, error_with_background = (
        np.linalg.norm(flow - pair.flow[source], axis=1).mean() for flow in (actual.flow, result.flow[source])
    )
    assert error < error_with_background + 0.05


def test_car_at_60_meters_per_second_is_dynamic(estimator):
    scene = BORE + CABINETS
    source, target = (scan_boxes([*scene, ((x, -2.9, -1.55), (x + 4.4, -1.1, -0.3))], 0, x) for x in (6, 12))
    (car,) = estimator(source, target, 0.1, np.eye(4)).movers
    np.testing.assert_allclose(car.velocity, (60, 0, 0), atol=2)


@pytest.mark.parametrize("return_count", [2, 8])
def test_multiple_returns_add_no_dynamic_objects(estimator, pair, result, return_count):
    rng, scans = np.random.default_rng(0), []
    for scan in (pair.source, pair.target):
        points = np.repeat(scan.points, return_count, axis=0)
        scans.append(points * (1 + rng.normal(0, 0.02, len(points)) / np.linalg.norm(points, axis=1))[:, None])
    assert len(estimator(*scans, pair.dt).movers) <= len(result.movers) + 1
