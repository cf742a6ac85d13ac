import numpy as np

from mink_core.simulation import SimulatorConfig
from mink_core.simulation.drive import SimulatedDrive
from mink_core.simulation.lidar.ray_casting import cast_rays
from mink_core.simulation.lidar.ray_generation import generate_rays
from mink_core.simulation.lidar.ray_marching import march_rays
from mink_core.simulation.scene.state import EGO_INDEX


def test_cast_rays_column_culling_preserves_foreground_hits():
    config = SimulatorConfig(sensor="bumpers", beams=(8, 8), columns=(300, 300), ego_speed=(25, 25))
    drive = SimulatedDrive(4, 1, config)
    poses = drive.compute_poses(np.array([-0.05, 0, 0.05]))
    rays = generate_rays(drive.rig.units, np.zeros(3), poses[EGO_INDEX], with_calibration_errors=True)
    culled_hits, expected_hits = (
        cast_rays(drive.scene, poses, 0, rays, max_beam_offset_rad, 60.0, include_ego_vehicle=False, seed=0)
        for max_beam_offset_rad in (2 * np.pi / 300, 10.0)
    )
    foreground_mask = np.isin(expected_hits.object_indices, np.flatnonzero(drive.scene.foreground_mask))
    assert foreground_mask.sum() > 50
    np.testing.assert_array_equal(culled_hits.ranges[foreground_mask], expected_hits.ranges[foreground_mask])


def test_march_rays_stops_some_rays_with_correlated_ranges_across_seeds():
    ray_count = 2000
    origins = np.random.default_rng(0).uniform((-1, -0.2, 0.3), (-1, 0.2, 0.7), (ray_count, 3)).astype(np.float32)
    directions, range_intervals = np.float32([[1 / 3, 0, 0]] * ray_count), np.float32([[1.5, 4.5]] * ray_count)
    scale = np.full(3, 3.0)
    ranges, other_ranges = (
        march_rays(origins, directions, range_intervals, scale, density=0.15, roundness=1.0, object_index=7, seed=seed)
        for seed in (1, 2)
    )
    assert 0.3 < (ranges < 5).mean() < 0.95
    assert (ranges != other_ranges).mean() > 0.5
    assert (np.abs(ranges - other_ranges) < 0.2).mean() > 0.3
