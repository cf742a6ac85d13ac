from dataclasses import replace

import numpy as np
import pytest

from mink_core.datasets import (
    FolderConfig,
    PairsConfig,
    PreprocessedConfig,
    SemanticKittiConfig,
    SemanticPossConfig,
    SqueezeSegConfig,
    SynLidarConfig,
)
from mink_core.datasets.labels import SEMANTICPOSS, SYNLIDAR
from mink_core.errors import InputError
from mink_core.scan import UNKNOWN

# The IDs of vegetation and ground, followed by three further classes.
CLASS_IDS = {
    "semantickitti": (70, 40, 0, 10, 30),
    "semanticposs": (9, 22, 0, 7, 21),
    "synlidar": (20, 8, 0, 1, 26),
    "synlidar_low_ids": (20, 8, 0, 1, 22),  # All of these are also valid SemanticPOSS IDs.
}


@pytest.fixture
def write_sequence(tmp_path, drive, write_bin):
    def write_files(numbering, first_frame=0):
        directory = tmp_path / "sequences" / "03"
        (directory / "labels").mkdir(parents=True)
        labels = np.repeat(CLASS_IDS[numbering][:2], [2000, 1000]).astype("<u4")
        labels[:3] = CLASS_IDS[numbering][2:]
        for frame, points in enumerate(drive.scans, first_frame):
            write_bin(directory / "velodyne" / f"{frame:06d}.bin", points)
            labels.tofile(directory / "labels" / f"{frame:06d}.label")
        np.savetxt(directory / "poses.txt", drive.poses[:, :3].reshape(-1, 12))
        (directory / "calib.txt").write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0")
        return directory

    return write_files


@pytest.mark.parametrize("first_frame", [0, 1])
def test_semanticposs_has_masks_poses_and_background_flow(tmp_path, write_sequence, assert_aligned, first_frame):
    write_sequence("semanticposs", first_frame)
    pair = SemanticPossConfig(root=tmp_path, sequences=[3]).open().pairs[-1]
    assert_aligned(pair)
    assert pair.source.foreground[:4].tolist() == [UNKNOWN, 1, 1, 0]
    assert np.flatnonzero(pair.source.ground).tolist() == list(range(2000, 3000))
    assert np.flatnonzero(np.isnan(pair.flow[:, 0])).tolist() == [0, 1, 2]


def test_semanticposs_poses_are_optional(tmp_path, write_sequence):
    (write_sequence("semanticposs") / "poses.txt").unlink()
    assert SemanticPossConfig(root=tmp_path).open().pairs[0].ego_motion is None


@pytest.mark.parametrize("numbering", ["semantickitti", "semanticposs", "synlidar"])
@pytest.mark.parametrize("config_class", [SemanticKittiConfig, SemanticPossConfig, SynLidarConfig])
def test_open_accepts_only_the_numbering_of_its_kind(tmp_path, write_sequence, config_class, numbering):
    write_sequence(numbering)
    config = config_class(root=tmp_path)
    if config.kind == numbering:
        assert len(config.open().scans) == 4
    else:
        with pytest.raises(InputError, match=rf"000000\.bin .*numbering.*`kind: {numbering}`"):
            config.open()


def test_open_accepts_ids_of_two_numberings_if_ground_is_plausible(tmp_path, write_sequence):
    write_sequence("synlidar_low_ids")
    assert SynLidarConfig(root=tmp_path).open().scans[0].ground[2000:].all()


def test_undefined_id_in_later_scan_is_reported_on_load(tmp_path, write_sequence):
    directory = write_sequence("semantickitti")
    np.full(3000, 22, "<u4").tofile(directory / "labels" / "000003.label")
    directory_config = FolderConfig(root=directory / "velodyne", labels=directory / "labels")
    for config in (SemanticKittiConfig(root=tmp_path), directory_config):
        with pytest.raises(InputError, match=r"000003\.bin contain 22, which is not a SemanticKITTI class"):
            config.open().scans[3]


def test_array_formats_reject_undefined_ids(tmp_path):
    points = np.ones((2, 3))
    np.save(tmp_path / "image.npy", np.full((2, 2, 6), 10.0))
    with pytest.raises(InputError, match="contain 10, which is not a SqueezeSeg class"):
        SqueezeSegConfig(root=tmp_path).open().scans[0]
    np.savez(tmp_path / "pair.npz", pc1=points, pc2=points, sem_label_s=[10, 22])
    with pytest.raises(InputError, match="contain 22, which is not a SemanticKITTI class"):
        PreprocessedConfig(name="semantic_kitti", root=tmp_path).open()
    np.savez(tmp_path / "pair.npz", source=points, target=points, dt=0.1, foreground=np.uint8([0, 255]))
    with pytest.raises(InputError, match="value 255, but it is a mask"):
        PairsConfig(root=tmp_path).open()


def test_real_scan_with_semanticposs_ids_is_rejected_as_synlidar(samples):
    scan = SemanticKittiConfig(root=samples / "semantickitti", sequences=["06"]).open().scans[0]
    poss_ids = np.select([scan.ground, scan.labels == 70, scan.labels == 71, scan.labels == 81], [22, 9, 8, 10], 15)
    scan = replace(scan, labels=poss_ids)
    SEMANTICPOSS.validate_ground_classes(scan, "scan.bin")
    with pytest.raises(InputError, match="Set `kind: semanticposs`"):
        SYNLIDAR.validate_ground_classes(scan, "scan.bin")
