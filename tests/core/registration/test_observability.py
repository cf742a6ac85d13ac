import numpy as np
import pytest

from mink_core.geometry.transforms import make_yaw_transform
from mink_core.registration.observability import UncertainPose, scale_motion

POSE = make_yaw_transform(0.02, (-0.1, 0.05, 0))


def create_pose(x_information, rival=POSE):
    information = np.diag([x_information, 1e4, 1e4, 1e6, 1e6, 1e6])
    return UncertainPose.from_information(POSE, rival, information, np.zeros(3))


def test_well_constrained_pose_has_no_undetermined_direction():
    pose = create_pose(1e4)
    assert not len(pose.find_undetermined_directions(0.1)[0])
    np.testing.assert_allclose(np.sqrt(np.diag(pose.covariance)), [0.01] * 3 + [0.001] * 3, rtol=1e-3)


@pytest.mark.parametrize("pose", [create_pose(0), create_pose(1e4, POSE @ make_yaw_transform(0, (2, 0, 0)))])
def test_missing_information_or_rival_makes_direction_undetermined(pose):
    (direction,), (std,) = pose.find_undetermined_directions(0.1)
    np.testing.assert_allclose(np.abs(direction), [1, 0, 0], atol=1e-6)
    assert std >= 2


def test_replace_directions_keeps_determined_components():
    pose = create_pose(0)
    prediction = POSE @ make_yaw_transform(0.01, (-2, 0.3, 0.1))
    replaced = pose.replace_directions(pose.find_undetermined_directions(0.1)[0], prediction, 0.2)
    np.testing.assert_allclose(replaced.pose, POSE @ make_yaw_transform(0, (-2, 0, 0)), atol=1e-9)
    np.testing.assert_allclose(np.sqrt(np.diag(replaced.covariance))[:2], [0.2, 0.01], rtol=1e-3)


@pytest.mark.parametrize("yaw", [0, 0.3])
def test_scale_motion_continues_along_arc(yaw):
    motion = make_yaw_transform(yaw, (2, 0.5, 0.1))
    np.testing.assert_allclose(scale_motion(motion, 3), motion @ motion @ motion, atol=1e-9)
