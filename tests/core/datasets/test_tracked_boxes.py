"""Both readers of tracked boxes, on one scene: a turning sensor, and a car that drives 1 m per frame along world y."""

import json
import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mink_core.datasets import KittiTrackingConfig, TrackedBoxesConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, make_yaw_transform, transform_points
from mink_core.scan import UNKNOWN

FRAMES = (0, 1, 3)
CAR_YAW = 1.2
# The car is 4 x 2 x 1.5 m. Its front, its roof, the road under it, and a point 0.25 m beside it, in the box frame.
CAR_POINTS = np.array([[1.9, 0, 0], [-1.5, 0.8, 0.7], [0, 0, -0.7], [0, 1.25, 0]])
# A wall ahead, a wall behind the sensor, and a distant object without a box, in the world frame.
STATIC_POINTS = np.array([[30, 6, 0], [-20, 0, 0], [80, -20, 0]])
EXPECTED_FOREGROUND = [1, 1, UNKNOWN, UNKNOWN, 0, UNKNOWN, UNKNOWN]
CALIBRATION = """\
P2: 700 0 600 45 0 700 180 0 0 0 1 0
R_rect 0.8 0.6 0 -0.6 0.8 0 0 0 1
Tr_velo_cam 0 -0.8 0.6 0 0 -0.6 -0.8 0 1 0 0 -0.3
Tr_imu_velo 1 0 0 -0.8 0 1 0 0.3 0 0 1 -0.8
"""


def get_sensor_pose(frame):
    return make_yaw_transform(0.02 * frame, (0.8 * frame, 0, 0))


def get_scan_from_car(frame):
    return invert_transform(get_sensor_pose(frame)) @ make_yaw_transform(CAR_YAW, (15, frame - 2, -0.9))


def create_points(frame):
    static_points = transform_points(invert_transform(get_sensor_pose(frame)), STATIC_POINTS.astype(float))
    return np.concatenate([transform_points(get_scan_from_car(frame), CAR_POINTS), static_points])


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.fixture
def sequence_directory(tmp_path, write_bin):
    directory = tmp_path / "drives" / "monday"
    rows = ["frame,track_id,category,x,y,z,length,width,height,yaw,vx,vy"]
    for frame in FRAMES:
        write_bin(directory / f"scans/{frame:06d}.bin", create_points(frame))
        x, y, z = get_scan_from_car(frame)[:3, 3]
        rows.append(f"{frame},0,vehicle,{x},{y},{z},4,2,1.5,{CAR_YAW - 0.02 * frame},,")
    (directory / "reference").mkdir()
    (directory / "reference/boxes.csv").write_text("\n".join(rows) + "\n")
    (directory / "reference/region.json").write_text(json.dumps({"max_range_m": 50, "max_azimuth_deg": 35}))
    np.savetxt(directory / "reference/poses.txt", [get_sensor_pose(frame)[:3].ravel() for frame in FRAMES])
    np.savetxt(directory / "times.txt", 0.1 * np.array(FRAMES))
    return directory


@pytest.fixture
def kitti_split(tmp_path, write_bin):
    split = tmp_path / "kitti" / "training"
    labels, oxts_rows = [], []
    for frame in FRAMES:
        write_bin(split / f"velodyne/0007/{frame:06d}.bin", create_points(frame))
    for frame in range(4):
        x, y, z = get_scan_from_car(frame)[:3, 3]
        rotation_y = -(CAR_YAW - 0.02 * frame) - np.pi / 2
        labels.append(f"{frame} 0 Van 0 0 0 0 0 9 9 1.5 2 4 {-y} {0.75 - z} {x - 0.3} {rotation_y}")
        labels.append(f"{frame} -1 DontCare -1 -1 -10 760 170 850 190 -1000 -1000 -1000 -10 -1 -1 -1")
        # The world is tilted, so that roll, pitch and yaw all matter.
        earth_from_world = make_transform(Rotation.from_rotvec([0.1, -0.2, 2]).as_matrix(), (0, 0, 110))
        pose = earth_from_world @ get_sensor_pose(frame) @ make_yaw_transform(0, (-0.8, 0.3, -0.8))
        east, north, altitude = pose[:3, 3]
        latitude, longitude = 60 + np.degrees(north / 6378137), 8 + np.degrees(east / (0.5 * 6378137))
        yaw, pitch, roll = Rotation.from_matrix(pose[:3, :3]).as_euler("ZYX")
        oxts_rows.append(" ".join(map(str, [latitude, longitude, altitude, roll, pitch, yaw, *[0] * 24])))
    for name, text in (("label_02", "\n".join(labels)), ("oxts", "\n".join(oxts_rows)), ("calib", CALIBRATION)):
        (split / name).mkdir()
        (split / name / "0007.txt").write_text(text)
    return split


@pytest.fixture(params=["tracked_boxes", "kitti_tracking"])
def config(request):
    if request.param == "tracked_boxes":
        return TrackedBoxesConfig(root=request.getfixturevalue("sequence_directory").parent, sequences=["monday"])
    return KittiTrackingConfig(root=request.getfixturevalue("kitti_split").parent, sequences=[7])


def test_flow_follows_boxes_and_is_unknown_outside_annotated_region(config):
    pairs = pickle.loads(pickle.dumps(config.model_copy(update={"steps": (1, 2)}).open().pairs))
    assert [pair.name.split("/")[1] for pair in pairs] == ["000000_000001", "000001_000003"]
    assert [pair.dt for pair in pairs] == pytest.approx([0.1, 0.2])
    for pair in pairs:
        assert pair.source.foreground.tolist() == pair.target.foreground.tolist() == EXPECTED_FOREGROUND
        assert pair.source.labels.tolist() == pair.source.instances.tolist() == [1, 1, 0, 0, 0, 0, 0]
        expected = pair.target.points - pair.source.points
        expected[pair.source.foreground == UNKNOWN] = np.nan
        np.testing.assert_allclose(pair.flow, expected, atol=1e-4)


def test_unlabeled_data_set_opens_no_box_file(config):
    for path in [*config.root.glob("*/reference/boxes.csv"), *config.root.glob("*/label_02/*.txt")]:
        path.unlink()
    (pair,) = config.model_copy(update={"labelled": False}).open().pairs
    assert (pair.flow, pair.source.foreground) == (None, None)
    with pytest.raises(InputError, match="does not exist"):
        config.open()


def test_velocity_replaces_motion_between_boxes(sequence_directory):
    replace_text(sequence_directory / "reference/boxes.csv", ",,\n", ",3,-4\n")
    (pair,) = TrackedBoxesConfig(root=sequence_directory).open().pairs
    expected = transform_points(pair.ego_motion, pair.source.points[:2] + np.array([0.3, -0.4, 0]))
    np.testing.assert_allclose(pair.source.points[:2] + pair.flow[:2], expected, atol=1e-4)


def test_flow_is_unknown_where_track_ends(sequence_directory):
    replace_text(sequence_directory / "reference/boxes.csv", "\n1,0,", "\n1,other_car,")
    (pair,) = TrackedBoxesConfig(root=sequence_directory).open().pairs
    assert np.isfinite(pair.flow).all(1).tolist() == [False, False, False, False, True, False, False]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("reference/boxes.csv", "vehicle", "tree", "Line 2 of .* category 'tree'"),
        ("reference/boxes.csv", "vehicle", "vehicle;van", "delimiters differ"),
        ("reference/boxes.csv", "vehicle", '"vehicle\nvan"', "has 3 values on line 2"),
        ("reference/boxes.csv", ",yaw", ",heading", "header with the columns yaw"),
        ("reference/boxes.csv", ",vy", ",speed", "header with the columns vy"),
        ("reference/boxes.csv", ",4,2,", ",4,-2,", "Line 2 of .* must be positive"),
        ("reference/boxes.csv", ",4,2,", ",4,,", "Line 2 of .* missing or not finite"),
        ("reference/boxes.csv", "\n1,0,", "\n0,0,", "Line 3 of .* same frame and track ID"),
        ("reference/boxes.csv", "\n1,0,", "\n1.5,0,", "Line 3 of .* frame 1.5"),
        ("reference/region.json", "35", "350", "max_azimuth_deg is 350"),
        ("reference/region.json", "max_range_m", "range", "range is not a setting"),
        ("reference/region.json", "50,", '50, "min_range_m": 60,', "min_range_m is 60"),
        ("times.txt", "0.000000000000000000e+00\n", "", "has 2 lines, but .* has 3 scans"),
    ],
)
def test_invalid_sequence_file_is_reported(sequence_directory, name, old, new, message):
    replace_text(sequence_directory / name, old, new)
    with pytest.raises(InputError, match=message):
        TrackedBoxesConfig(root=sequence_directory).open()


@pytest.mark.parametrize(
    ("directory", "old", "new", "message"),
    [
        ("label_02", "0 0 Van", "Van", "Line 1 of .* has 15 values, but needs 17"),
        ("label_02", "Van", "Boat", "type 'Boat'"),
        ("label_02", "0 0 Van", "0 -1 Van", "track ID -1"),
        ("label_02", " 1.5 ", " 1,5 ", "Line 1 of .* not a finite number"),
        ("calib", "Tr_imu_velo", "Tr_other", "no Tr_imu_velo line"),
        ("calib", "R_rect 0.8", "R_rect 8", "R_rect in .* is not rigid"),
        ("oxts", " 0 0\n", "\n", "Line 1 of .* has 28 values"),
    ],
)
def test_invalid_kitti_file_is_reported(kitti_split, directory, old, new, message):
    replace_text(kitti_split / directory / "0007.txt", old, new)
    with pytest.raises(InputError, match=message):
        KittiTrackingConfig(root=kitti_split).open()


def test_kitti_accepts_calibration_names_of_devkit_text(kitti_split):
    expected = KittiTrackingConfig(root=kitti_split).open().pairs[0].flow
    for old, new in (("R_rect", "R0_rect:"), ("Tr_velo_cam", "Tr_velo_to_cam:"), ("Tr_imu_velo", "Tr_imu_to_velo:")):
        replace_text(kitti_split / "calib/0007.txt", old, new)
    np.testing.assert_array_equal(KittiTrackingConfig(root=kitti_split).open().pairs[0].flow, expected)


@pytest.mark.parametrize("config_class", [TrackedBoxesConfig, KittiTrackingConfig])
def test_wrong_root_is_reported(config_class, tmp_path):
    with pytest.raises(InputError, match=r"scans|velodyne"):
        config_class(root=tmp_path).open()
