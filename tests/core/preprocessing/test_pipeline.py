import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.io.series import open_series
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.preprocessing.pipeline import preprocess_scan
from mink_core.scan import MAX_POINTS
from mink_core.simulation import SimulatorConfig, simulate_scan, simulate_sequence

FOOT_M = 0.3048
WRONG_CONVENTIONS = {
    "y up": (lambda points: points[:, [1, 2, 0]], "vertical along y"),
    "camera": (lambda points: points[:, [1, 2, 0]] * [-1, -1, 1], "vertical along y"),
    "z down": (lambda points: points * [1, -1, -1], "upside down"),
    "steep": (Rotation.from_euler("y", 45, degrees=True).apply, "tilted by"),
    "mm": (lambda points: points * 1000, "--units"),
    "cm": (lambda points: points * 100, "--units"),
    "km": (lambda points: points / 1000, "--units"),
    "ft": (lambda points: points / FOOT_M, "--units"),
}


def remove_ground(points):
    return points[compute_height_above_ground(points) > 0.3]


UNUSUAL_SCANS = {
    "raw": lambda points: points,
    "no ground": remove_ground,
    "sparse": lambda points: np.random.default_rng(0).permutation(remove_ground(points))[:8192],
    "narrow view": lambda points: points[np.abs(np.arctan2(points[:, 1], points[:, 0])) < np.radians(35)],
    "short range": lambda points: points[np.linalg.norm(points, axis=1) < 15],
    "tilted": Rotation.from_euler("y", 15, degrees=True).apply,
    "in a map": lambda points: points + np.array([6e5, 5e6, 300]),
}


@pytest.fixture(scope="module")
def street_points():
    return simulate_scan(3, SimulatorConfig(sensor="hdl64", scene="city", columns=(500, 500), sensor_frame=True)).points


def read_first_scans(samples, *patterns):
    paths = [path for pattern in patterns for path in sorted(samples.glob(pattern))]
    return {str(path): open_series([path])[0].points for path in paths}


@pytest.fixture(scope="module")
def real_street_scans(samples):
    pairs = {str(path): np.load(path)["source"] for path in samples.glob("pairs/*.npz")}
    return pairs | read_first_scans(
        samples, "semantickitti/*/*/velodyne/000000.bin", "nuscenes/*.bin", "nuscenes/*/31.npz"
    )


@pytest.mark.parametrize("variant", WRONG_CONVENTIONS)
def test_preprocess_scan_reports_wrong_axes_and_units(street_points, variant):
    convert, cause = WRONG_CONVENTIONS[variant]
    with pytest.raises(InputError, match=f"^scan.bin .*{cause}"):
        preprocess_scan(convert(street_points), "scan.bin")


@pytest.mark.parametrize("variant", WRONG_CONVENTIONS)
def test_preprocess_scan_rejects_real_scans_with_wrong_axes_or_units(real_street_scans, variant):
    for name, points in real_street_scans.items():
        with pytest.raises(InputError, match=r"--axes|--tilt|--units"):
            preprocess_scan(WRONG_CONVENTIONS[variant][0](points), name)


@pytest.mark.parametrize("variant", UNUSUAL_SCANS)
def test_preprocess_scan_accepts_unusual_real_scans(samples, real_street_scans, variant):
    other_scans = read_first_scans(
        samples, "formats/vlp16.pcd", "formats/*.mcap", "formats/ply-pair/*.ply", "squeezeseg/*.npy"
    )
    for name, points in (real_street_scans | other_scans).items():
        points = UNUSUAL_SCANS[variant](points[np.isfinite(points).all(1)])
        assert len(preprocess_scan(points, name).points) >= 100


@pytest.mark.parametrize("half_angle_deg", [20, 60])
def test_narrow_view_in_feet_is_rejected(real_street_scans, half_angle_deg):
    for name, points in real_street_scans.items():
        in_view = points[np.abs(np.degrees(np.arctan2(points[:, 1], points[:, 0]))) < half_angle_deg]
        preprocess_scan(in_view, name)
        if np.percentile(np.linalg.norm(in_view, axis=1), 96) > 46:  # With less range, it resembles a mast's scan.
            with pytest.raises(InputError, match="--units"):
                preprocess_scan(in_view / FOOT_M, name)


@pytest.mark.parametrize("offset", [(8, 3, 0), (40, 0, 2)])
def test_sensor_is_found_in_map_frame_near_origin(street_points, offset):
    scan = preprocess_scan(street_points + offset)
    assert np.linalg.norm((scan.sensor_origin - offset)[:2]) < 3
    np.testing.assert_allclose(scan.level_from_input @ [*scan.sensor_origin, 1], [0, 0, 0, 1], atol=1e-6)


def test_sensor_on_mast_is_not_reported_as_feet(street_points):
    points = street_points / FOOT_M
    points_in_range = points[np.linalg.norm(points, axis=1) < 120]
    assert len(preprocess_scan(points_in_range).points) == len(points_in_range)


def test_returns_of_one_beam_from_one_surface_are_averaged(street_points):
    ranges = np.linalg.norm(street_points, axis=1, keepdims=True)
    returns = np.vstack([street_points * (1 + offset / ranges) for offset in (-0.03, 0.03, 2)])
    scan, count = preprocess_scan(returns), len(street_points)
    near, far, behind = scan.inverse_indices.reshape(3, count)
    is_merged = (near == far) & (near >= 0)
    assert is_merged.mean() > 0.98
    assert not (near == behind)[is_merged].any()
    assert np.median(np.abs(scan.points[near[is_merged]] - street_points[is_merged]).max(1)) < 1e-4


def test_point_indices_map_to_input_rows(street_points):
    input_points = np.vstack(
        [[[np.nan] * 3, [0, 0, 0], [0.2, 0, 0], [1e4, 0, 0]], street_points, street_points[:1]]
    ).astype(np.float32)
    preprocessed = preprocess_scan(input_points)
    np.testing.assert_array_equal(preprocessed.points, input_points[preprocessed.point_indices])
    x_coordinates = preprocessed.scatter_to_input_points(preprocessed.points[:, 0], np.nan)
    assert np.isnan(x_coordinates[:4]).all()
    np.testing.assert_array_equal(x_coordinates[4:], input_points[4:, 0])
    assert len(preprocessed.points) == len(street_points)


def test_preprocess_scan_rejects_too_many_points_before_copying():
    with pytest.raises(InputError, match="the limit is 20,000,000"):
        preprocess_scan(np.broadcast_to(np.float32(1), (MAX_POINTS + 1, 3)))


def test_level_scan_beside_truck_is_not_rotated():
    scan = simulate_sequence(729, 6, SimulatorConfig(rate_hz=(5, 20)))[4].source
    np.testing.assert_array_equal(preprocess_scan(scan.points).level_from_input, np.eye(4))
