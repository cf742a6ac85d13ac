import pickle
import shutil

import numpy as np
import pytest

from mink_core.datasets import KittiOdometryConfig, SemanticKittiConfig, SynLidarConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform
from mink_core.scan import UNKNOWN

CAMERA_FROM_LIDAR = make_transform([[0, -1, 0], [0, 0, -1], [1, 0, 0]], (0, -0.08, -0.27))


@pytest.fixture
def sequence(tmp_path, drive, write_bin):
    """Sequence 07 with frames 0, 1 and 3."""
    directory = tmp_path / "sequences" / "07"
    (directory / "labels").mkdir(parents=True)
    packed_labels = drive.labels.astype("<u4")
    packed_labels[1:3] |= 1 << 16
    for frame in (0, 1, 3):
        write_bin(directory / "velodyne" / f"{frame:06d}.bin", drive.scans[frame])
        packed_labels.tofile(directory / "labels" / f"{frame:06d}.label")
    np.savetxt(
        directory / "poses.txt",
        (CAMERA_FROM_LIDAR @ drive.poses @ invert_transform(CAMERA_FROM_LIDAR))[:, :3].reshape(-1, 12),
    )
    np.savetxt(directory / "times.txt", [0, 0.1, 0.21, 0.33])
    (directory / "calib.txt").write_text("P0: 1 2 3\nTr: " + " ".join(map(str, CAMERA_FROM_LIDAR[:3].ravel())))
    return directory


def test_pairs_skip_missing_frames_and_are_aligned(sequence, tmp_path, assert_aligned):
    dataset = SemanticKittiConfig(root=tmp_path, sequences=[7], steps=[1, 2]).open()
    assert len(dataset.scans) == 3
    assert [(pair.name, round(pair.dt, 2)) for pair in dataset.pairs] == [
        ("07/000000_000001", 0.1),
        ("07/000001_000003", 0.23),
    ]
    assert_aligned(dataset.pairs[-1])


def test_labels_give_masks_instances_and_static_flow(sequence, tmp_path):
    pair = SemanticKittiConfig(root=tmp_path).open().pairs[0]
    assert pair.source.foreground[:4].tolist() == [UNKNOWN, 1, 1, 0]
    assert pair.source.ground.sum() == 1000
    assert len(set(pair.source.instances[:3])) == 3
    assert np.flatnonzero(np.isnan(pair.flow[:, 0])).tolist() == [0, 2]
    np.testing.assert_allclose((pair.source.points + pair.flow)[3:], pair.target.points[3:], atol=1e-4)


def test_unlabeled_sequence_has_poses_but_no_flow(sequence, tmp_path, assert_aligned):
    shutil.rmtree(sequence / "labels")
    pair = SemanticKittiConfig(root=tmp_path).open().pairs[0]
    assert pair.flow is None
    assert pair.source.foreground is None
    assert_aligned(pair)


def test_odometry_has_poses_only_where_published(sequence, tmp_path, assert_aligned):
    config = KittiOdometryConfig(root=tmp_path)
    assert config.open().pairs[0].ego_motion is None
    (tmp_path / "poses").mkdir()
    (sequence / "poses.txt").rename(tmp_path / "poses" / "07.txt")
    assert_aligned(config.open().pairs[0])


def test_synlidar_has_its_own_numbering_and_no_pairs(tmp_path, write_bin):
    write_bin(tmp_path / "00" / "velodyne" / "000005.bin", np.ones((5, 3)))
    (tmp_path / "00" / "labels").mkdir()
    np.array([0, 2, 8, 15, 18], "<u4").tofile(tmp_path / "00" / "labels" / "000005.label")
    dataset = SynLidarConfig(root=tmp_path).open()
    assert dataset.scans[0].foreground.tolist() == [UNKNOWN, 1, 0, 1, 0]
    assert dataset.scans[0].ground.tolist() == [False, False, True, False, False]
    assert not dataset.pairs


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("calib.txt", b"P0: 1 2 3", "lacks the 'Tr:' line"),
        ("poses.txt", b"1 0 0 0 0 1 0 0 0 0 1 0", "has 1 lines, too few for frame 3"),
        ("poses.txt", None, "does not exist"),
        ("labels/000003.label", bytes(40), "has 10 labels, but its scan has 3000 points"),
        ("labels/000003.label", None, "does not exist"),
        ("velodyne/000003.bin", bytes(40), "is truncated"),
    ],
)
def test_open_reports_damaged_or_missing_file(sequence, tmp_path, name, content, cause):
    (sequence / name).unlink()
    if content:
        (sequence / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name} {cause}"):
        SemanticKittiConfig(root=tmp_path).open()


def test_open_reports_missing_sequence(sequence, tmp_path):
    with pytest.raises(InputError, match="no sequence 08; it has 07"):
        SemanticKittiConfig(root=tmp_path, sequences=["08"]).open()


def test_real_pair_matches_the_reference_pair(samples):
    dataset = SemanticKittiConfig(root=samples / "semantickitti", sequences=["08"]).open()
    assert len(pickle.dumps(dataset)) < 10_000
    pair = pickle.loads(pickle.dumps(dataset)).pairs[2]
    reference = np.load(samples / "pairs" / "kitti_08_2.npz")
    np.testing.assert_allclose(pair.ego_motion, reference["ego_motion"], atol=1e-9)
    np.testing.assert_array_equal(pair.source.ground, reference["ground"])
    valid_mask = np.isfinite(reference["flow"][:, 0])
    np.testing.assert_allclose(pair.flow[valid_mask], reference["flow"][valid_mask], atol=1e-4)
