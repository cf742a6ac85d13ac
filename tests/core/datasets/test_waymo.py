import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy.spatial.transform import Rotation

from mink_core.datasets import WaymoConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, make_yaw_transform, transform_points
from mink_core.scan import UNKNOWN

TIMESTAMPS_US = (1_000_000, 1_100_000, 1_200_000)
ROLL_PITCH_YAW = (0.1, -0.2, 0.7)
WORLD_FROM_START = make_transform(Rotation.from_euler("xyz", ROLL_PITCH_YAW).as_matrix(), (100, 200, 5))
# With three columns, the middle one looks ahead and the first 120 degrees to the left.
EXPECTED_POINTS = np.array(
    [[1 + 10 * np.cos(0.5), 0, 2 + 10 * np.sin(0.5)], [-4, 10 * np.sin(np.pi / 3), 2], [11, 0, 2]]
)


def make_image_record(component, timestamp, laser, image):
    prefix = f"[{component}].range_image_return1"
    keys = {"key.frame_timestamp_micros": timestamp, "key.laser_name": laser}
    return keys | {f"{prefix}.values": list(image.astype(np.float32).ravel()), f"{prefix}.shape": list(image.shape)}


def make_box_record(timestamp, name, kind, center):
    box = {f"box.center.{axis}": float(value) for axis, value in zip("xyz", center, strict=True)}
    box |= {f"box.size.{axis}": 2.0 for axis in "xyz"} | {"box.heading": 0.3, "type": kind}
    keys = {"key.frame_timestamp_micros": timestamp, "key.laser_object_id": name}
    return keys | {f"[LiDARBoxComponent].{key}": value for key, value in box.items()}


@pytest.fixture
def root(tmp_path):
    """The vehicle advances 1 m per frame, and every pixel was measured 0.25 m ahead of its frame's pose."""
    image = np.full((2, 3, 4), -1.0)
    image[[0, 1, 1], [1, 0, 1], 0] = 10
    image[1, 0, 3] = 1
    tables = {"lidar": [], "lidar_pose": [], "vehicle_pose": [], "lidar_box": []}
    for frame, timestamp in enumerate(TIMESTAMPS_US):
        image[..., 1] = frame
        pose = WORLD_FROM_START @ make_yaw_transform(0, (frame, 0, 0))
        pixel_pose = np.tile([*ROLL_PITCH_YAW, *(pose @ (0.25, 0, 0, 1))[:3]], (2, 3, 1))
        tables["lidar"] += [make_image_record("LiDARComponent", timestamp, 2, np.ones((1, 1, 4)))]
        tables["lidar"] += [make_image_record("LiDARComponent", timestamp, 1, image)]
        tables["lidar_pose"].insert(0, make_image_record("LiDARPoseComponent", timestamp, 1, pixel_pose))
        transform = {"[VehiclePoseComponent].world_from_vehicle.transform": pose.ravel().tolist()}
        tables["vehicle_pose"].insert(0, {"key.frame_timestamp_micros": timestamp} | transform)
        tables["lidar_box"] += [
            make_box_record(timestamp, "sign", 3, EXPECTED_POINTS[0]),
            make_box_record(timestamp, "car", 1, (11, 0.4 * frame, 2)),
        ]
    calibration = {
        "key.laser_name": 1,
        "[LiDARCalibrationComponent].extrinsic.transform": make_yaw_transform(2.6, (1, 0, 2)).ravel().tolist(),
        "[LiDARCalibrationComponent].beam_inclination.values": [0.0, 0.5],
    }
    for component, records in (tables | {"lidar_calibration": [calibration]}).items():
        (tmp_path / component).mkdir()
        parquet.write_table(pa.Table.from_pylist(records), tmp_path / component / "drive.parquet", row_group_size=4)
    return tmp_path


def test_range_images_become_compensated_points_in_the_vehicle_frame(root):
    scans = pickle.loads(pickle.dumps(WaymoConfig(root=root).open())).scans
    assert [scan.intensity[0] for scan in scans] == [0, 1, 2]
    np.testing.assert_allclose(scans[2].points, EXPECTED_POINTS + np.array([0.25, 0, 0]), atol=1e-4)
    np.testing.assert_allclose(
        transform_points(invert_transform(WORLD_FROM_START) @ scans[2].pose, np.zeros(3)), (2, 0, 0), atol=1e-9
    )


@pytest.mark.parametrize("index", [0, 1], ids=["in one row group", "across row groups"])
def test_boxes_give_foreground_and_flow(root, index):
    pair = WaymoConfig(root=root).open().pairs[index]
    assert (pair.source.intensity[0], pair.target.intensity[0]) == (index, index + 1)
    assert pair.source.foreground.tolist() == [0, UNKNOWN, 1]
    np.testing.assert_allclose(pair.flow, [[-1, 0, 0], [np.nan] * 3, [0, 0.4, 0]], atol=1e-5)


def test_split_without_boxes_is_unlabeled(root):
    shutil.rmtree(root / "lidar_box")
    pair = WaymoConfig(root=root, first=1).open().pairs[0]
    assert (pair.flow, pair.source.foreground) == (None, None)


@pytest.mark.parametrize("component", ["lidar", "lidar_pose", "lidar_box", "lidar_calibration", "vehicle_pose"])
def test_open_reports_truncated_parquet_file(root, component):
    path = root / component / "drive.parquet"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match=f"{component}/drive.parquet"):
        WaymoConfig(root=root).open()
