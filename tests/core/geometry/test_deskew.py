import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from mink_core.geometry.deskew import deskew_points
from mink_core.geometry.transforms import invert_transform, make_yaw_transform, transform_points


def deskew_second_frame(points, time_fractions, ego_motion):
    """Deskew `points` as frame 1 of a batch whose frame 0 does not move."""
    inputs = (torch.tensor(np.float32(values)) for values in (points, time_fractions))
    ego_motions = torch.tensor(np.array([np.eye(4), ego_motion]))
    return deskew_points(*inputs, ego_motions, torch.ones(len(points), dtype=torch.int64))


@given(st.integers(0, 999).map(np.random.default_rng), st.floats(0, 0.15), st.floats(0, 4))
def test_deskew_points_inverts_constant_twist(rng, angle, distance):
    axis, heading = Rotation.random(2, rng).apply([1, 0, 0])
    twist = np.zeros((4, 4))
    twist[:3] = np.column_stack([np.cross(np.eye(3), angle * axis), distance * heading])
    expected, time_fractions = rng.normal(0, 20, (8, 3)), rng.uniform(-1, 1, 8)
    measured = list(map(transform_points, expm(-time_fractions[:, None, None] * twist), expected))
    np.testing.assert_allclose(deskew_second_frame(measured, time_fractions, expm(-twist)), expected, atol=2e-3)


def test_deskew_points_inverts_circular_motion():
    def compute_sensor_from_world(time_fraction):
        """The sensor follows a circle with a radius of 15 m, at 0.1 rad per time step."""
        yaw = 0.1 * time_fraction
        return invert_transform(make_yaw_transform(yaw, (15 * np.sin(yaw), 15 * (1 - np.cos(yaw)), 0)))

    expected, time_fractions = np.random.default_rng(0).uniform(-50, 50, (50, 3)), np.linspace(-0.5, 1, 50)
    measured = list(map(transform_points, map(compute_sensor_from_world, time_fractions), expected))
    actual = deskew_second_frame(measured, time_fractions, compute_sensor_from_world(1))
    np.testing.assert_allclose(actual, expected, atol=1e-3)
