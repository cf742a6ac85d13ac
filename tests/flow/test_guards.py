"""Common input defects do not change the result, and invalid scans are rejected."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mink_core.geometry.transforms import compute_rigid_flow, make_transform, make_yaw_transform, transform_points
from mink_core.io.series import open_series
from mink_core.simulation import simulate_pair, simulate_scan
from mink_flow import FlowEstimator, InputError, Scan

RNG = np.random.default_rng(0)
DIRECTIONS = Rotation.random(30_000, 0).apply([1, 0, 0])
MAP_OFFSET_M = (600_000, 5_400_000, 300)


def compute_distances(first, second):
    return np.linalg.norm(first - second, axis=1)


def assert_same_scene(flow, actual, result):
    """Compare with tolerances, because the voxel boundaries differ."""
    assert compute_distances(flow, result.flow).mean() < 0.005
    dynamic = actual.dynamic[: len(flow)]
    assert (dynamic & result.dynamic).sum() / (dynamic | result.dynamic).sum() > 0.85


@pytest.mark.parametrize(
    "extra_points",
    [
        pytest.param(np.full((100_000, 3), np.nan), id="NaN"),
        pytest.param(np.zeros((100_000, 3)), id="zeros"),
        pytest.param(DIRECTIONS * 100.0, id="full range"),
        pytest.param(np.full((30_000, 3), 9999), id="one far point"),
        pytest.param(DIRECTIONS[:2000] * RNG.uniform(400, 1e5, (2000, 1)), id="outliers"),
        pytest.param(DIRECTIONS[:8000] * RNG.uniform(0, 0.9, (8000, 1)), id="mounting"),
    ],
)
def test_placeholder_and_outlier_rows_do_not_change_result(estimator, pair, result, extra_points):
    extra_points = extra_points.astype(np.float32)
    actual = estimator(
        np.vstack([extra_points, pair.source.points]), np.vstack([pair.target.points, extra_points]), pair.dt
    )
    np.testing.assert_array_equal(actual.flow[len(extra_points) :], result.flow)
    np.testing.assert_allclose(
        actual.flow[: len(extra_points)], compute_rigid_flow(result.ego_motion, extra_points), atol=0.02
    )
    assert (actual.object_id[: len(extra_points)] == -1).all()


def test_duplicate_rows_get_identical_flow(estimator, pair, result):
    actual = estimator(np.repeat(pair.source.points, 2, axis=0), np.tile(pair.target.points, (3, 1)), pair.dt)
    np.testing.assert_array_equal(actual.flow, np.repeat(result.flow, 2, axis=0))


def test_float16_input_gives_similar_result(estimator, pair, result):
    actual = estimator(pair.source.points.astype(np.float16), pair.target.points.astype(np.float16), pair.dt)
    assert_same_scene(actual.flow, actual, result)


@pytest.mark.parametrize(
    "transform",
    [make_yaw_transform(0.7, MAP_OFFSET_M), make_transform(Rotation.from_euler("y", 20, True).as_matrix(), (0, 0, 0))],
)
def test_map_coordinates_and_tilted_mount_give_similar_result(estimator, pair, result, transform):
    source, target = (transform_points(transform, scan.points.astype(float)) for scan in (pair.source, pair.target))
    actual = estimator(source, target, pair.dt)
    assert_same_scene(actual.flow @ transform[:3, :3], actual, result)
    largest, transformed_largest = (
        max(estimate.objects, key=lambda rigid_object: rigid_object.point_count) for estimate in (result, actual)
    )
    np.testing.assert_allclose(
        transformed_largest.centre, transform_points(transform, largest.centre), rtol=0, atol=0.5
    )


def test_scans_in_one_map_frame_give_zero_ego_motion(estimator, pair, result):
    source, target = (
        transform_points(scan.pose, scan.points.astype(float)) + MAP_OFFSET_M for scan in (pair.source, pair.target)
    )
    actual = estimator(source, target, pair.dt)
    assert actual.ego_displacement_m < 0.01
    assert (actual.dynamic & result.dynamic).sum() / (actual.dynamic | result.dynamic).sum() > 0.85


def test_ego_vehicle_is_not_an_object(estimator, pair, result):
    ground_z = np.median(pair.source.points[pair.source.ground & (compute_distances(pair.source.points, 0) < 8), 2])
    x, y, _ = pair.ego_motion[:3, 3]
    roof = transform_points(
        make_yaw_transform(np.arctan2(y, x), (0, 0, ground_z)), RNG.uniform((-2, -0.8, 1.3), (2, 0.8, 1.4), (4000, 3))
    )
    noisy = (np.vstack([scan.points, RNG.normal(roof, 0.01)]) for scan in (pair.source, pair.target))
    actual = estimator(*noisy, pair.dt)
    assert (actual.object_id[-len(roof) :] == -1).all()
    assert_same_scene(actual.flow[: -len(roof)], actual, result)


def test_scans_of_different_scenes_are_rejected_unless_checks_are_off(estimator, pair, street):
    other_scene = simulate_scan(4, street).points
    with pytest.raises(InputError, match="do not overlap"):
        estimator(pair.source.points, other_scene)
    assert FlowEstimator(estimator.network, estimator.engine, checks=False)(pair.source.points, other_scene).known


def test_stream_continues_after_invalid_scan(estimator, pair, result):
    source, target = pair.source.points, pair.target.points
    *unknown, last = estimator.stream([source, target * 1000, source, target], pair.dt)
    assert [
        "not one sweep in meters" in estimate.problem and np.isnan(estimate.flow).all() for estimate in unknown
    ] == [True] * 2
    np.testing.assert_allclose(last.flow, result.flow, atol=1e-5)


def test_inverted_poses_are_rejected(estimator, pair):
    with pytest.raises(InputError, match="do not overlap under their poses"):
        estimator(*(replace(scan, pose=np.linalg.inv(scan.pose)) for scan in (pair.source, pair.target)))


@pytest.mark.parametrize("compensated", [False, True])
def test_only_uncompensated_sweeps_are_deskewed(estimator, street, compensated):
    changes = {"scene": "suburb", "ego_speed": (10, 20), "sensor_frame": True, "sweep_timing": True}
    pair = simulate_pair(9, street.model_copy(update=changes | {"compensated_share": float(compensated)}))
    timed = estimator(*(Scan(scan.points, point_times=scan.point_times) for scan in (pair.source, pair.target)))
    untimed = estimator(pair.source.points, pair.target.points)
    error_with_times, error_without_times = (
        compute_distances(estimate.flow, pair.flow)[pair.source.foreground == 0].mean() for estimate in (timed, untimed)
    )
    assert timed.deskewed != compensated
    assert error_with_times == error_without_times if compensated else error_with_times < error_without_times / 2


def test_point_times_in_other_units_are_rejected(estimator, pair):
    scan = Scan(pair.source.points, point_times=np.linspace(0, 1e8, len(pair.source.points)))
    with pytest.raises(InputError, match="must be seconds"):
        estimator(scan, scan)


@pytest.mark.parametrize(
    ("recording", "dt", "displacement_m"),
    [("formats/ply-pair", 0.1, 0.504), ("formats/ouster.mcap", 0.1, 0), ("nuscenes/keyframes", 0.5, 4.5)],
)
def test_real_indoor_and_low_rate_recordings_are_registered(estimator, samples, recording, dt, displacement_m):
    source, target = (replace(scan, time=None) for scan in open_series([samples / recording])[:2])
    assert estimator(source, target, dt).ego_displacement_m == pytest.approx(displacement_m, abs=0.05)


def test_real_scans_of_different_streets_are_rejected(estimator, samples):
    motorway, country_road = (
        open_series([samples / f"semantickitti/sequences/{sequence}"])[0].points for sequence in ("01", "04")
    )
    with pytest.raises(InputError, match="do not overlap"):
        estimator(motorway, country_road)


def test_overlap_check_distinguishes_streets_in_subsampled_real_scans(estimator, samples):
    pair, other_scene = (np.load(samples / f"pairs/{name}.npz") for name in ("lyft_058", "ddad_2a"))
    thinned = (pair["source"], pair["target"], other_scene["target"])
    source, target, other = (np.random.default_rng(0).permutation(points)[:2048] for points in thinned)
    assert estimator(source, target, 0.2).ego_displacement_m == pytest.approx(
        np.linalg.norm(pair["ego_motion"][:3, 3]), abs=0.2
    )
    with pytest.raises(InputError, match="do not overlap"):
        estimator(source, other, 0.2)
