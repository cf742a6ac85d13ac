from dataclasses import replace

import numpy as np
import pytest

from mink_core.datasets import Dataset, PairsConfig, SemanticKittiConfig, check_poses
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform
from mink_core.scan import Scan, ScanPair

CAMERA_FROM_LIDAR = make_transform([[0, -1, 0], [0, 0, -1], [1, 0, 0]], (0, 0, 0))
POSE_ERRORS = {
    "inverted": invert_transform,
    "camera frame": lambda motion: CAMERA_FROM_LIDAR @ motion @ invert_transform(CAMERA_FROM_LIDAR),
    "identity": lambda motion: np.eye(4),
    "feet": lambda motion: make_transform(motion[:3, :3], motion[:3, 3] / 0.3048),
}


@pytest.fixture
def pair(drive):
    return ScanPair(Scan(drive.scans[0]), Scan(drive.scans[1]), 0.1, invert_transform(drive.poses[1]), name="bend")


@pytest.mark.parametrize("pose_error", POSE_ERRORS)
def test_check_poses_rejects_wrong_pose_among_stationary_pairs(pair, pose_error):
    stationary = replace(pair, target=pair.source, ego_motion=np.eye(4))
    misaligned = replace(pair, ego_motion=POSE_ERRORS[pose_error](pair.ego_motion))
    with pytest.raises(InputError, match=r"1 of 1 sampled pairs \(bend is"):
        check_poses(Dataset([], [stationary, stationary, misaligned]))


def test_check_poses_accepts_one_outlier_among_correct_poses(pair):
    assert check_poses(Dataset([], [pair, pair, replace(pair, ego_motion=np.eye(4))])) is None


def test_check_poses_accepts_pairs_without_poses_or_points(pair):
    assert check_poses(Dataset([], [])) is None
    assert check_poses(Dataset([], [replace(pair, ego_motion=None), pair.select([], [])])) is None


def test_check_poses_accepts_real_poses_and_rejects_their_inverses(samples):
    check_poses(PairsConfig(root=samples / "pairs").open())
    pairs = SemanticKittiConfig(root=samples / "semantickitti", sequences=["08"]).open().pairs[:2]
    check_poses(Dataset([], pairs))
    with pytest.raises(InputError, match="2 of 2"):
        check_poses(Dataset([], [replace(pair, ego_motion=invert_transform(pair.ego_motion)) for pair in pairs]))
