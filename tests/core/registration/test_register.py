import numpy as np
import pytest
import torch

from mink_core.geometry.transforms import compute_rotation_angle, invert_transform, make_yaw_transform
from mink_core.ops.viewpoints import estimate_viewpoints
from mink_core.preprocessing.voxel_scan import voxelize_scan
from mink_core.registration import register
from mink_core.registration.cloud import RegistrationCloud
from mink_core.registration.config import RegistrationConfig
from mink_core.simulation import SimulatorConfig, simulate_pair


def build_cloud(scan, keep_ground):
    scan = scan if keep_ground else scan.select(~scan.ground)
    voxels = voxelize_scan(scan.points, 0.2)
    static_weights = 1 - voxels.compute_means(1.0 * (scan.foreground != 0))
    points, heights, static_weights = map(torch.tensor, (voxels.centroids, voxels.heights, static_weights))
    frame_ids = torch.zeros(len(points), dtype=torch.int64)
    viewpoints = estimate_viewpoints(points, frame_ids, heights, torch.zeros(1, 2))
    return RegistrationCloud.from_points(points, frame_ids, viewpoints, heights, static_weights)


def register_pair(pair, prior, keep_ground=True, is_active=True):
    clouds = build_cloud(pair.source, keep_ground), build_cloud(pair.target, keep_ground)
    dt, priors = torch.tensor([pair.dt], dtype=torch.float32), torch.tensor(prior)[None]
    is_active = torch.tensor([is_active])
    return register.register_clouds(*clouds, dt, pair.dt, priors, is_active, RegistrationConfig()).poses[0].numpy()


@pytest.mark.parametrize("keep_ground", [True, False])
@pytest.mark.parametrize(("scene", "speed", "rate"), [("city", 0, 10), ("motorway", 35, 10), ("suburb", 15, 2)])
def test_register_clouds_finds_ego_motion_without_prior(scene, speed, rate, keep_ground):
    config = SimulatorConfig(
        sensor="hdl32", scene=scene, ego_speed=(speed, speed), rate_hz=(rate, rate), compensated_share=1
    )
    pair = simulate_pair(1, config)
    error = invert_transform(pair.ego_motion) @ register_pair(pair, np.eye(4), keep_ground)
    assert np.linalg.norm(error[:3, 3]) < 0.04
    max_angle_deg = 0.1 if keep_ground else 0.25  # The ground constrains the roll.
    assert np.degrees(compute_rotation_angle(error)) < max_angle_deg


@pytest.fixture(scope="module")
def city_pair():
    return simulate_pair(2, SimulatorConfig(sensor="hdl32", scene="city", ego_speed=(10, 10), rate_hz=(5, 5)))


@pytest.mark.parametrize("prior", [np.eye(4), make_yaw_transform(0.3, (3, -2, 0))])
def test_pruning_poses_and_reusing_correspondences_do_not_change_result(monkeypatch, city_pair, prior):
    actual = register_pair(city_pair, prior)
    for name in ("bev_correlation._MIN_RELATIVE_PEAK", "register._DUPLICATE_POSE_DISTANCE_M", "icp._REMATCH_FRACTION"):
        monkeypatch.setattr(f"mink_core.registration.{name}", -1)
    np.testing.assert_allclose(actual, register_pair(city_pair, prior), atol=5e-4)


def test_register_clouds_returns_prior_of_inactive_pair(city_pair):
    prior = make_yaw_transform(0.3, (3, -2, 0))
    np.testing.assert_array_equal(register_pair(city_pair, prior, is_active=False), prior)
