import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial.transform import Rotation

from mink_core.datasets import FolderConfig, PairsConfig
from mink_core.errors import InputError
from mink_core.scan import UNKNOWN

NAMES = ("scan_2", "scan_9", "scan_10", "scan_100")


@pytest.fixture
def root(tmp_path, drive):
    for name, points in zip(NAMES, drive.scans, strict=True):
        np.save(tmp_path / f"{name}.npy", points)
    (tmp_path / "._scan_2.npy").write_text("AppleDouble metadata")
    np.savetxt(tmp_path / "poses.txt", drive.poses[:, :3].reshape(-1, 12))
    return tmp_path


def test_folder_dataset_sorts_scans_naturally(root):
    pairs = FolderConfig(root=root, dt=0.05, steps=[2]).open().pairs
    assert [pair.name.split("/")[1] for pair in pairs] == ["scan_2_scan_10", "scan_9_scan_100"]
    assert (pairs[0].dt, pairs[0].ego_motion, pairs[0].flow) == (0.1, None, None)


def test_folder_dataset_sorts_decimal_names_by_value(tmp_path):
    for time in (1.5, 1.25, 10.0):
        np.save(tmp_path / f"{time}.npy", np.full((1, 3), time))
    assert [scan.points[0, 0] for scan in FolderConfig(root=tmp_path).open().scans] == [1.25, 1.5, 10]


def test_folder_dataset_prefers_times_file_to_tum_times(root, drive, assert_aligned):
    quaternions = Rotation.from_matrix(drive.poses[:, :3, :3]).as_quat()
    np.savetxt(root / "tum.txt", np.column_stack([[5, 5.25, 6, 7], drive.poses[:, :3, 3], quaternions]))
    np.savetxt(root / "times.txt", [0, 0.5, 1, 2])
    pair = FolderConfig(root=root, poses=root / "tum.txt").open().pairs[0]
    assert_aligned(pair)
    assert pair.dt == 0.25
    assert FolderConfig(root=root, poses=root / "tum.txt", times=root / "times.txt").open().pairs[0].dt == 0.5


def test_custom_labels_leave_foreground_flow_unknown(root, drive):
    for name in NAMES:
        drive.labels.astype("<u4").tofile(root / f"{name}.label")
    config = FolderConfig(
        root=root, dt=0.1, poses=root / "poses.txt", labels=root, foreground_labels=[10], ignore_labels=[252]
    )
    pair = config.open().pairs[0]
    assert pair.source.foreground[:3].tolist() == [0, 1, UNKNOWN]
    assert np.flatnonzero(np.isnan(pair.flow[:, 0])).tolist() == [1, 2]

    (root / "scan_100.label").write_bytes(bytes(8))
    with pytest.raises(InputError, match=r"scan_100\.label has 2 labels"):
        config.open()


def test_folder_dataset_reads_bin_with_semantickitti_labels(tmp_path, drive, write_bin):
    for name, points in zip(NAMES, drive.scans, strict=True):
        write_bin(tmp_path / f"{name}.pcd.bin", points, width=5)
        drive.labels.astype("<u4").tofile(tmp_path / f"{name}.label")
    config = FolderConfig(root=tmp_path, labels=tmp_path)
    assert config.open().scans[3].foreground[:4].tolist() == [UNKNOWN, 1, 1, 0]
    (tmp_path / "scan_10.label").write_bytes(bytes(8))
    with pytest.raises(InputError, match=r"scan_10\.label has 2 labels"):
        config.open()


def test_folder_dataset_rejects_unknown_class_id(tmp_path):
    np.savez(tmp_path / "0.npz", points=np.ones((2, 4)), labels=[0, 7])
    with pytest.raises(InputError, match="contain 7, which is not a SemanticKITTI class"):
        FolderConfig(root=tmp_path).open()


def test_folder_dataset_rejects_pose_count_mismatch(root):
    (root / "scan_9.npy").unlink()
    with pytest.raises(InputError, match=r"has 4 lines, but .* has 3 scans"):
        FolderConfig(root=root, poses=root / "poses.txt").open()


def test_folder_config_requires_foreground_labels_with_ignore_labels(root):
    with pytest.raises(ValidationError, match="set foreground_labels"):
        FolderConfig(root=root, ignore_labels=[0])


def test_folder_dataset_counts_dropped_frames(tmp_path, drive):
    for frame, points in zip((0, 1, 3, 4), drive.scans, strict=True):
        np.save(tmp_path / f"{frame:06d}.npy", points)
    assert [pair.dt for pair in FolderConfig(root=tmp_path).open().pairs] == pytest.approx([0.1, 0.2, 0.1])


def test_folder_dataset_of_two_sensors_has_scans_but_no_pairs(tmp_path, drive):
    for name, points in zip(("left_0", "left_1", "right_0", "right_1"), drive.scans, strict=True):
        np.save(tmp_path / f"{name}.npy", points)
    dataset = FolderConfig(root=tmp_path).open()
    np.testing.assert_array_equal(dataset.scans[3].points, drive.scans[3])
    with pytest.raises(InputError, match=r"2 sensors.*--sensor 'left_\*'"):
        dataset.pairs[0]
    (pair,) = FolderConfig(root=tmp_path, sensor="right_*").open().pairs
    assert pair.name.endswith("right_0_right_1")


def test_folder_dataset_passes_columns_and_dtype(tmp_path, drive):
    points = drive.scans[0].astype(np.float64)
    np.column_stack([np.arange(len(points)), points]).tofile(tmp_path / "0.bin")
    scan = FolderConfig(root=tmp_path, columns="index,x,y,z", dtype="float64").open().scans[0]
    np.testing.assert_array_equal(scan.points, points)


def test_folder_dataset_reads_real_npz_scans(samples):
    root = samples / "nuscenes" / "coarse-labels"
    dataset = FolderConfig(root=root, foreground_labels=[5, 6, 7, 8, 9], ignore_labels=[10], steps=[]).open()
    assert (len(dataset.scans), len(dataset.pairs)) == (10, 0)
    assert np.bincount(dataset.scans[0].foreground + 1).tolist() == [2379, 22155, 641]


def test_pairs_dataset_reads_and_validates_npz(tmp_path, drive):
    arrays = {"source": drive.scans[0], "target": drive.scans[1][:10], "dt": 0.2, "foreground": drive.labels == 10}
    np.savez(tmp_path / "a.npz", **arrays, flow=np.ones((3000, 3)))
    dataset = PairsConfig(root=tmp_path).open()
    pair = dataset.pairs[0]
    assert (pair.name, pair.dt, pair.ego_motion, len(pair.target.points)) == ("a", 0.2, None, 10)
    assert pair.flow.sum() == 9000
    assert dataset.scans[0].foreground.sum() == 1

    for overrides, cause in (({"flow": np.ones((5, 3))}, "'flow' of shape"), ({"dt": 0}, "must be positive")):
        np.savez(tmp_path / "a.npz", **arrays | overrides)
        with pytest.raises(InputError, match=cause):
            PairsConfig(root=tmp_path).open()
