import subprocess
import sys
from dataclasses import fields

import numpy as np
import pytest
from scipy.spatial import KDTree

from mink_core.errors import InputError
from mink_core.geometry.transforms import compute_rigid_flow, invert_transform, transform_points
from mink_core.scan import UNKNOWN
from mink_core.simulation import SimulatorConfig, simulate_pair, simulate_scan, simulate_sequence
from mink_core.simulation.drive import SimulatedDrive
from mink_core.simulation.labels import DYNAMIC_LABEL_IDS, Label

LOW_RESOLUTION_CONFIG = SimulatorConfig(beams=(32, 32), columns=(400, 400))
NOISE_FREE_SETTINGS = {
    "sensor": "hdl64",
    "scene": "city",
    "rate_hz": (10, 10),
    "range_noise": False,
    "missing_returns": False,
    "compensated_share": 1,
}
DYNAMIC_VEHICLE_IDS = [252, 257, 258]


def compute_point_to_plane_distances(query_points, cloud):
    """Return the (N,) distance from each of query_points (N, 3) to the plane of its 8 nearest neighbors in cloud."""
    neighborhoods = cloud[KDTree(cloud).query(query_points, k=8)[1]].astype(float)
    centroids = neighborhoods.mean(1)
    normals = np.linalg.svd(neighborhoods - centroids[:, None])[2][:, 2]
    return np.abs(((query_points - centroids) * normals).sum(1))


def test_simulation_is_deterministic_for_same_seed():
    pair, other_pair, repeated_pair = (simulate_pair(seed, LOW_RESOLUTION_CONFIG) for seed in (3, 4, 3))
    np.testing.assert_array_equal(pair.flow, repeated_pair.flow)
    np.testing.assert_array_equal(pair.target.points, repeated_pair.target.points)
    assert not np.array_equal(pair.source.points, other_pair.source.points)


def test_simulate_scan_equals_source_of_simulate_pair():
    scan, expected = simulate_scan(3, LOW_RESOLUTION_CONFIG), simulate_pair(3, LOW_RESOLUTION_CONFIG).source
    for field in fields(scan):
        np.testing.assert_array_equal(getattr(scan, field.name), getattr(expected, field.name))


def test_simulate_sequence_chains_scans_with_consistent_ego_motion():
    pairs = simulate_sequence(1, 3, LOW_RESOLUTION_CONFIG)
    assert [pair.source for pair in pairs[1:]] == [pair.target for pair in pairs[:-1]]
    for pair in pairs:
        assert pair.source.points.dtype == pair.flow.dtype == np.float32
        assert pair.target.time - pair.source.time == pytest.approx(pair.dt)
        np.testing.assert_allclose(pair.ego_motion, invert_transform(pair.target.pose) @ pair.source.pose)
        rotation = pair.ego_motion[:3, :3]
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-9)


@pytest.mark.parametrize("sweep_timing", [False, True])
def test_flow_warps_source_points_onto_target_surfaces(sweep_timing):
    pair = simulate_pair(2, SimulatorConfig(**NOISE_FREE_SETTINGS, ego_speed=(8, 8), sweep_timing=sweep_timing))
    near_mask = np.linalg.norm(pair.source.points, axis=1) < 25  # Beyond 25 m, a neighborhood spans several faces.
    # Vehicles are curved, so their plane fit has a larger residual.
    tolerances_m = [([Label.BUILDING], 1e-3), ([Label.ROAD], 1e-3), ([Label.CAR], 0.01), (DYNAMIC_VEHICLE_IDS, 0.01)]
    for label_ids, tolerance_m in tolerances_m:
        point_indices = np.flatnonzero(near_mask & np.isin(pair.source.labels, label_ids))[::5]
        warped_points = pair.source.points[point_indices] + pair.flow[point_indices]
        target_points = pair.target.points[np.isin(pair.target.labels, label_ids)]
        assert np.median(compute_point_to_plane_distances(warped_points, target_points)) < tolerance_m


def test_render_scan_uses_dynamic_object_pose_at_each_point_time():
    drive = SimulatedDrive(0, 1, SimulatorConfig(**NOISE_FREE_SETTINGS | {"sensor": "stacked", "scene": "motorway"}))
    pair = drive.build_pair(drive.render_scan(0), drive.render_scan(1))
    scan = pair.source
    object_index = np.bincount(scan.instances[np.isin(scan.labels, DYNAMIC_VEHICLE_IDS)]).argmax()
    point_indices = np.flatnonzero(scan.instances == object_index)[::10]
    intersector, scale = drive.scene.objects[object_index].shape.intersector, drive.scene.scales[object_index]

    def compute_on_mesh_fraction(world_from_scan, points, times):
        """Return the fraction of points within 1 cm of the object's mesh along one of its axes."""
        object_from_scan = invert_transform(drive.compute_poses(times.astype(float))[object_index]) @ world_from_scan
        shape_points = ((object_from_scan[:, :3, :3] @ points[..., None])[..., 0] + object_from_scan[:, :3, 3]) / scale
        directions = np.vstack([np.eye(3), -np.eye(3)]).astype(np.float32)
        origins = (shape_points[:, None] - 0.01 * directions).reshape(-1, 3).astype(np.float32)
        distances = intersector.compute_distances(origins, np.tile(directions, (len(points), 1))).reshape(-1, 6)
        return (distances.min(1) < 0.02).mean()

    points, point_times, flow = scan.points[point_indices], scan.point_times[point_indices], pair.flow[point_indices]
    assert np.ptp(point_times) > 0.04
    assert compute_on_mesh_fraction(scan.pose, points, point_times) > 0.99
    assert compute_on_mesh_fraction(pair.target.pose, points + flow, point_times + pair.dt) > 0.95
    assert compute_on_mesh_fraction(scan.pose, points, np.zeros(len(points))) < 0.9


def test_ground_mask_selects_points_below_30_cm_above_terrain():
    drive = SimulatedDrive(5, 1, SimulatorConfig(**NOISE_FREE_SETTINGS))
    scan = drive.render_scan(0)
    world_points = transform_points(scan.pose, scan.points)
    heights = world_points[:, 2] - drive.scene.terrain.query_heights(world_points[:, :2])
    assert np.abs(heights[scan.labels == Label.ROAD]).max() < 0.002
    assert heights[scan.ground].max() < 0.301
    assert heights[~scan.ground].min() > 0.299


def test_labels_match_masks_and_flow_and_cover_all_classes():
    observed_ids = set()
    for seed in range(30):
        pair = simulate_pair(seed, LOW_RESOLUTION_CONFIG)
        scan = pair.source
        residual_flow_norms = np.linalg.norm(pair.flow - compute_rigid_flow(pair.ego_motion, scan.points), axis=1)
        dynamic_mask, ego_mask = scan.labels >= 252, scan.labels == Label.UNLABELED
        foreground_mask = dynamic_mask | np.isin(scan.labels, [label for label in Label if label.is_foreground])
        np.testing.assert_array_equal(scan.foreground, np.where(ego_mask, UNKNOWN, foreground_mask))
        np.testing.assert_array_equal(scan.instances > 0, foreground_mask)
        assert not pair.flow[ego_mask].any()
        assert not residual_flow_norms[~dynamic_mask & ~ego_mask].any()
        assert (residual_flow_norms[dynamic_mask] > 0).all()
        observed_ids |= set(scan.labels.tolist())
    assert observed_ids >= (set(Label) | set(DYNAMIC_LABEL_IDS.values())) - {Label.BICYCLIST, Label.MOTORCYCLIST}


@pytest.mark.parametrize(
    ("seed", "length", "expected_message"),
    [(-1, 1, "seed must be at least 0, but is -1"), (0, 0, "length must be at least 1, but is 0")],
)
def test_simulate_sequence_rejects_invalid_arguments(seed, length, expected_message):
    with pytest.raises(InputError, match=expected_message):
        simulate_sequence(seed, length)


def test_simulation_package_does_not_import_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, mink_core.simulation; sys.exit('torch' in sys.modules)"], check=True
    )
