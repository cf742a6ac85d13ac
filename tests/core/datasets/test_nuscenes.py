import json

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mink_core.datasets import NuScenesConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_yaw_transform
from mink_core.scan import UNKNOWN

EGO_FROM_SENSOR = make_yaw_transform(-np.pi / 2, (0.9, 0, 1.8))
CATEGORIES = (
    "flat.driveable_surface",
    "noise",
    "vehicle.ego",
    "vehicle.car",
    "human.pedestrian.adult",
    "static.manmade",
)


def make_pose_record(token, pose):
    x, y, z, w = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return {"token": token, "rotation": [w, x, y, z], "translation": pose[:3, 3].tolist()}


@pytest.fixture
def root(tmp_path, drive, write_bin):
    """Scene 1 has keyframes 0 and 3 with two sweeps between. Scene 2 was not downloaded."""
    scans = [
        {
            "token": f"scan{frame}",
            "sample_token": "sample1",
            "ego_pose_token": f"pose{frame}",
            "calibrated_sensor_token": "mount",
            "timestamp": 1532402927647951 + 50_000 * frame,
            "is_key_frame": frame in (0, 3),
            "filename": f"{'samples' if frame in (0, 3) else 'sweeps'}/LIDAR_TOP/{frame}.pcd.bin",
        }
        for frame in range(4)
    ]
    for scan, points in zip(scans, drive.scans, strict=True):
        write_bin(tmp_path / scan["filename"], points, width=5)
    excluded_records = [
        scans[0] | {"token": "camera", "filename": "samples/CAM_FRONT/0.jpg"},
        scans[0] | {"token": "absent", "sample_token": "sample2", "filename": "samples/LIDAR_TOP/absent.pcd.bin"},
    ]
    lidarseg = [
        {"token": token, "sample_data_token": token, "filename": f"lidarseg/v1.0-mini/{token}_lidarseg.bin"}
        for token in ("scan0", "scan3")
    ]
    (tmp_path / "lidarseg" / "v1.0-mini").mkdir(parents=True)
    for record in lidarseg:
        (np.arange(3000) % 6).astype(np.uint8).tofile(tmp_path / record["filename"])
    tables = {
        "scene": [{"token": f"scene{n}", "name": f"scene-000{n}"} for n in (1, 2)],
        "sample": [{"token": f"sample{n}", "scene_token": f"scene{n}"} for n in (1, 2)],
        "sample_data": scans[::-1] + excluded_records,
        "ego_pose": [
            make_pose_record(f"pose{n}", pose @ invert_transform(EGO_FROM_SENSOR)) for n, pose in enumerate(drive.poses)
        ],
        "calibrated_sensor": [make_pose_record("mount", EGO_FROM_SENSOR) | {"camera_intrinsic": []}],
        "category": [{"token": name, "name": name, "index": index} for index, name in enumerate(CATEGORIES)],
        "lidarseg": lidarseg,
    }
    (tmp_path / "v1.0-mini").mkdir()
    for name, records in tables.items():
        (tmp_path / "v1.0-mini" / f"{name}.json").write_text(json.dumps(records))
    return tmp_path


def test_keyframes_are_labeled_and_aligned(root, assert_aligned):
    (pair,) = NuScenesConfig(root=root).open().pairs
    assert_aligned(pair)
    assert pair.dt == pytest.approx(0.15)
    assert pair.source.foreground[:6].tolist() == [0, UNKNOWN, UNKNOWN, 1, 1, 0]
    assert pair.source.ground[:6].tolist() == [1, 0, 0, 0, 0, 0]
    assert np.isfinite(pair.flow[:6, 0]).tolist() == [1, 0, 0, 0, 0, 1]


def test_sweeps_option_adds_unlabeled_scans(root, assert_aligned):
    dataset = NuScenesConfig(root=root, sweeps=True).open()
    assert [scan.labels is not None for scan in dataset.scans] == [True, False, False, True]
    assert_aligned(dataset.pairs[1])


def test_lidarseg_is_optional(root):
    (root / "v1.0-mini" / "lidarseg.json").unlink()
    assert NuScenesConfig(root=root).open().pairs[0].flow is None


def test_open_reports_missing_scene_short_labels_and_ambiguous_version(root):
    with pytest.raises(InputError, match="no scene scene-0002; it has scene-0001"):
        NuScenesConfig(root=root, scenes=["scene-0002"]).open()
    (root / "lidarseg" / "v1.0-mini" / "scan3_lidarseg.bin").write_bytes(bytes(7))
    with pytest.raises(InputError, match=r"scan3_lidarseg\.bin has 7 labels"):
        NuScenesConfig(root=root).open()
    (root / "v1.0-test").mkdir()
    (root / "v1.0-test" / "sample_data.json").touch()
    with pytest.raises(InputError, match="choose one with `version`"):
        NuScenesConfig(root=root).open()


def test_label_outside_category_table_is_rejected(root):
    np.full(3000, 40, np.uint8).tofile(root / "lidarseg" / "v1.0-mini" / "scan0_lidarseg.bin")
    with pytest.raises(InputError, match="contain 40, which is not a nuScenes-lidarseg class"):
        NuScenesConfig(root=root).open().scans[0]
