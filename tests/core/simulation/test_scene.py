import numpy as np
import pytest

from mink_core.geometry.transforms import invert_transform, transform_points
from mink_core.simulation import SimulatorConfig
from mink_core.simulation.drive import SimulatedDrive
from mink_core.simulation.scene.motion import MotionPath, compute_trajectories


@pytest.mark.parametrize("maneuver", [{"turn_angle": np.pi / 2}, {"lateral_offset": -3.0}])
def test_compute_trajectories_aligns_yaw_with_velocity(maneuver):
    path = MotionPath(4, 2, 0.3, speed=5, initial_distance=-3, maneuver_length=15, speed_amplitude=0.3, **maneuver)
    trajectory = compute_trajectories(np.array([path], float), 1e-4, np.linspace(0, 5, 2000))[0]
    displacements = np.diff(trajectory, axis=0)
    np.testing.assert_allclose(np.arctan2(displacements[:, 1], displacements[:, 0]), trajectory[1:, 2], atol=0.005)


@pytest.mark.parametrize("scene_name", ["city", "car_park"])
def test_foreground_objects_do_not_overlap_during_drive(scene_name):
    drive = SimulatedDrive(1, 10, SimulatorConfig(scene=scene_name, rate_hz=(5, 5)))
    objects, object_indices = drive.scene.objects, np.flatnonzero(drive.scene.foreground_mask)
    inner_half_sizes = np.array([(objects[index].length, objects[index].width) for index in object_indices]) * 0.35
    for poses in drive.compute_poses(np.linspace(0, 2, 6))[object_indices].swapaxes(0, 1):
        for world_from_object, half_size in zip(poses, inner_half_sizes, strict=True):
            centers = transform_points(invert_transform(world_from_object), poses[:, :3, 3])
            assert (np.abs(centers[:, :2]) < half_size).all(1).sum() == 1
