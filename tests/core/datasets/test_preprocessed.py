import numpy as np
import pytest

from mink_core.datasets import PreprocessedConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform
from mink_core.scan import UNKNOWN

CAMERA_FROM_LIDAR = make_transform([[0, -1, 0], [0, 0, -1], [1, 0, 0]], (0, 0, 0))
NEGATE_XY = np.diag([-1, -1, 1, 1])


def convert_to_file_axes(points):
    return points[:, [1, 2, 0]]


def write_pair(path, drive, frame=0, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    source, target = (convert_to_file_axes(points) for points in drive.scans[frame : frame + 2])
    np.savez(path, **{"pc1": source, "pc2": target} | arrays)


@pytest.mark.parametrize("name", ["semantic_kitti", "waymo_open"])
@pytest.mark.parametrize(
    "convert_pose",
    [lambda pose: pose, lambda pose: pose @ NEGATE_XY, lambda pose: NEGATE_XY @ pose @ NEGATE_XY],
    ids=["script output", "as downloaded", "world frame also negated"],
)
def test_poses_align_under_each_sign_convention(tmp_path, drive, assert_aligned, name, convert_pose):
    pose_s, pose_t = convert_pose(CAMERA_FROM_LIDAR @ drive.poses[1:3] @ invert_transform(CAMERA_FROM_LIDAR))
    labels = {"sem_label_s": drive.labels, "sem_label_t": drive.labels, "inst_label_s": drive.labels == 10}
    write_pair(tmp_path / "00" / "000001_000002.npz", drive, 1, pose_s=pose_s, pose_t=pose_t, **labels)
    pair = PreprocessedConfig(name=name, root=tmp_path).open().pairs[0]
    assert_aligned(pair)
    np.testing.assert_array_equal(pair.source.points, drive.scans[1])
    assert pair.target.foreground[:4].tolist() == [UNKNOWN, 1, 1, 0]
    assert np.flatnonzero(pair.source.instances).tolist() == [1]
    assert pair.source.ground.sum() == 1000
    assert np.isfinite(pair.flow[:4, 0]).tolist() == [False, name == "semantic_kitti", False, True]


def test_lidar_kitti_has_flow_and_one_relative_pose(tmp_path, drive, assert_aligned):
    axes = NEGATE_XY @ CAMERA_FROM_LIDAR
    flow = drive.scans[1] - drive.scans[0]
    write_pair(
        tmp_path / "000002.npz",
        drive,
        flow=convert_to_file_axes(flow),
        pose_s=axes @ invert_transform(drive.poses[1]) @ axes.T,
    )
    pair = PreprocessedConfig(name="lidar_kitti", root=tmp_path).open().pairs[0]
    assert_aligned(pair)
    np.testing.assert_array_equal(pair.flow, flow)


@pytest.mark.parametrize(
    ("name", "signs", "ground"),
    [
        ("stereo_kitti", (1, 1, 1), [1, 0]),
        ("flying_things_3d", (1, 1, 1), [0, 0]),
        ("flying_things_3d", (-1, 1, -1), [0, 0]),
    ],
)
def test_stereo_sets_convert_axes_and_compute_ground_mask(tmp_path, name, signs, ground):
    source, flow = np.array([[10, 1, -2], [12, 2, -1.5]]), np.array([[1, 0.5, 0], [1, 0.5, 0.25]])
    pc1, pc2 = convert_to_file_axes(source) * signs, convert_to_file_axes(source + flow) * signs
    np.savez(tmp_path / "0.npz", pc1=pc1, pc2=pc2, flow=pc2 - pc1, inst_pc1=[0, 3], inst_pc2=[0, 3])
    pair = PreprocessedConfig(name=name, root=tmp_path).open().pairs[0]
    np.testing.assert_array_equal(pair.source.points, source)
    np.testing.assert_array_equal(pair.flow, flow)
    assert pair.source.ground.tolist() == pair.target.ground.tolist() == ground
    assert pair.ego_motion is None


def test_folders_selects_splits_and_first_limits_sequences(tmp_path, drive):
    for name in ("test/0000/0_1", "train/0000/0_1", "train/0000/1_2", "train/0001/0_1"):
        write_pair(tmp_path / f"{name}.npz", drive)
    pairs = PreprocessedConfig(name="waymo_open", root=tmp_path, folders=["train"], first=1).open().pairs
    assert [pair.name for pair in pairs] == ["train/0000/0_1", "train/0000/1_2"]
    with pytest.raises(InputError, match="lacks the array 'flow'"):
        PreprocessedConfig(name="lidar_kitti", root=tmp_path).open()
