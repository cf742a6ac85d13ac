import gc
import pickle
import shutil
import sqlite3
import tempfile
from contextlib import closing

import numpy as np
import pytest
from rosbags.typesys import get_types_from_msg

from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, make_yaw_transform, transform_points
from mink_core.io.input_options import InputOptions
from mink_core.io.series import open_series
from mink_core.io.timing import SequenceError

START_S = 1_700_000_000
BASE_FROM_LIDAR = make_transform([[0.8, 0, 0.6], [0, 1, 0], [-0.6, 0, 0.8]], (1, 0, 2))


def add_numbered_clouds(bag, points, numbers=range(3)):
    for number in numbers:
        bag.add_cloud(points + number, 0.1 * number)


def read_cloud_numbers(series, points):
    return [scan.points[0, 0] - points[0, 0] for scan in series]


@pytest.mark.parametrize(
    ("numbers", "stamps_ms", "arrivals_ms", "expected_numbers"),
    [
        ("0123", [100, 100, 200, 300], [20, 125, 265, 325], "0123"),
        ("01234", [0, 100, 100, 300, 400], [20, 120, 290, 320, 420], "01234"),
        ("01234", [0, 200, 200, 300, 400], [20, 120, 220, 320, 420], "01234"),
        ("01234", [0, 100, 100, 200, 300], [20, 120, 230, 320, 420], "01234"),
        ("01245", [0, 100, 200, 200, 500], [20, 120, 220, 420, 520], "01245"),
        ("0123", [None, 100, 200, 300], [50, 120, 220, 320], "0123"),
        ("01234", [5000, 5100, 5200, 0, 100], [20, 120, 220, 330, 420], "01234"),
        ("02134", [0, 200, 100, 300, 400], [20, 220, 230, 320, 420], "01234"),
        ("001122", [0, 0, 100, 100, 200, 200], [10, 60, 110, 160, 210, 260], "012"),
        ("0113", [0, 100, 200, 300], [20, 120, 220, 320], "013"),
    ],
)
def test_open_series_repairs_invalid_stamps(bag, points, numbers, stamps_ms, arrivals_ms, expected_numbers):
    for number, stamp, arrival in zip(numbers, stamps_ms, arrivals_ms, strict=True):
        bag.add_cloud(points + int(number), stamp and stamp / 1000, arrival=arrival / 1000)
    series, expected = open_series([bag.write_bag()]), list(map(int, expected_numbers))
    assert read_cloud_numbers(series, points) == expected
    np.testing.assert_allclose(np.diff(series.times), 0.1 * np.diff(expected), atol=1e-5)


@pytest.mark.parametrize("lost_frames", [[], [15]])
def test_arrival_jitter_is_removed_without_stamps(bag, points, lost_frames):
    frames = np.delete(np.arange(30), lost_frames)
    for frame, delay in zip(frames, np.random.default_rng(0).uniform(0, 0.015, 30), strict=False):
        bag.add_cloud(points + np.float32(frame), None, arrival=0.05 * frame + delay)
    np.testing.assert_allclose(np.diff(open_series([bag.write_bag()]).times), 0.05 * np.diff(frames), rtol=0.01)


@pytest.mark.parametrize(
    ("stamps", "arrivals", "cause"),
    [([5] * 4, [0, 0.01, 0.2, 0.21], "do not advance"), ([0, 0, 0.1, 0.1], [0, 0.05, 0.1, 0.15], "two sensors")],
)
def test_ambiguous_bag_times_require_dt(bag, points, stamps, arrivals, cause):
    for number, (stamp, arrival) in enumerate(zip(stamps, arrivals, strict=True)):
        bag.add_cloud(points + number, stamp, arrival=arrival)
    with pytest.raises(SequenceError, match=f"{cause}.*--dt"):
        open_series([path := bag.write_bag()])
    assert open_series([path], InputOptions(dt=0.5)).times.tolist() == [0, 0.5, 1, 1.5]


def test_point_timestamps_replace_unusable_bag_times(bag, points):
    for number, arrival in enumerate([0, 0.01, 0.2, 0.21]):
        times = START_S + 0.05 * number + np.linspace(0, 0.05, len(points))
        bag.add_cloud(np.rec.fromarrays([*points.T, times], names="x,y,z,timestamp"), 5, arrival=arrival)
    np.testing.assert_allclose(np.diff(open_series([bag.write_bag()]).times), 0.05, atol=1e-6)


@pytest.mark.parametrize(("overrides", "sensor"), [({"frame": "/rear"}, "rear"), ({"height": 4}, "lidar:2")])
def test_two_sensors_on_one_topic_require_sensor_option(bag, points, overrides, sensor):
    add_numbered_clouds(bag, points)
    for number in range(3):
        bag.add_cloud(points + 10 + number, 0.1 * number + 0.05, **overrides)
    with pytest.raises(SequenceError, match=f"2 sensors: .*'{sensor}'.*--sensor"):
        open_series([path := bag.write_bag()])
    series = open_series([path], InputOptions(sensor=sensor))
    assert (series.names, read_cloud_numbers(series, points)) == (["000001", "000003", "000005"], [10, 11, 12])
    with pytest.raises(InputError, match="has no sensor 'top'"):
        open_series([path], InputOptions(sensor="top"))


@pytest.mark.parametrize(
    ("package", "tag", "timestep"),
    [("livox_ros_driver2", True, False), ("livox_ros_driver", False, False), ("livox_interfaces", True, True)],
)
def test_open_series_reads_livox_custom_msg(any_bag, points, package, tag, timestep):
    point = f"uint32 offset_time,float32 x,float32 y,float32 z,uint8 reflectivity,{'uint8 tag,' * tag}uint8 line"
    cloud = f"std_msgs/Header header,uint64 timebase,{'uint32 timestep,' * timestep}uint32 point_num,uint8 lidar_id,"
    for name, definition in (("CustomPoint", point), ("CustomMsg", cloud + "uint8[3] rsvd,CustomPoint[] points")):
        any_bag.types.register(get_types_from_msg(definition.replace(",", "\n"), f"{package}/msg/{name}"))
    point_type, cloud_type = (any_bag.types.types[f"{package}/msg/Custom{name}"] for name in ("Point", "Msg"))
    items = [point_type(index * 400_000, *xyz, index, *[0] * (1 + tag)) for index, xyz in enumerate(points.tolist())]
    for time, max_bytes in ((0, None), (0.05, 500)):
        header = any_bag.build_header(time, "livox_frame" if tag else "livox_12")
        message = cloud_type(header, 0, *[7] * timestep, len(items), 0, np.zeros(3, np.uint8), items)
        any_bag.add_message("/livox/lidar", time, message, max_bytes)
    series = open_series([any_bag.write_bag()])
    assert series[0].time == START_S
    np.testing.assert_array_equal(series[0].points, points)
    np.testing.assert_array_equal(series[0].intensity, np.arange(120))
    np.testing.assert_allclose(series[0].point_times, np.arange(120) * 4e-4, atol=1e-7)
    with pytest.raises(InputError, match=r"Scan 1 of .* is damaged"):
        series[1]


@pytest.mark.parametrize(("odometry", "height"), [("/tf", 0), ("/tf:map", 5)])
def test_tf_gives_mounting_and_poses(any_bag, points, odometry, height):
    for time in np.arange(0, 0.3, 0.03):
        any_bag.add_transform("map", "odom", make_yaw_transform(0, (0, 0, 5)), time)
        any_bag.add_transform("odom", "base_link", make_yaw_transform(0.3 * time, (10 * time, 0, 0)), time)
        any_bag.add_transform("base_link", "lidar", BASE_FROM_LIDAR, time)
    for time in (0, 0.1, 0.2):
        odom_from_lidar = make_yaw_transform(0.3 * time, (10 * time, 0, 0)) @ BASE_FROM_LIDAR
        any_bag.add_cloud(transform_points(invert_transform(odom_from_lidar), points), time)
    path = any_bag.write_bag()
    np.testing.assert_allclose(open_series([path])[1].points[:, 2], points[:, 2] - 2, atol=1e-4)
    for scan in open_series([path], InputOptions(odometry=odometry)):
        np.testing.assert_allclose(
            transform_points(scan.pose, scan.points), points + np.array([0, 0, height]), atol=1e-3
        )


def test_constant_mounting_on_tf_is_not_a_trajectory(bag, points):
    add_numbered_clouds(bag, points)
    for time in (0, 0.1, 0.2):
        bag.add_transform("base_link", "lidar", BASE_FROM_LIDAR, time)
    with pytest.raises(InputError, match="has no poses of lidar"):
        open_series([path := bag.write_bag()], InputOptions(odometry="/tf"))
    with pytest.raises(InputError, match="does not connect lidar to map"):
        open_series([path], InputOptions(odometry="/tf:map"))


@pytest.mark.parametrize("compression", ["NONE", "FILE", "MESSAGE"])
@pytest.mark.parametrize("name", ["drive.bag", "drive #1.mcap"])
def test_open_series_reads_compressed_ros2_bag(ros2_bag, points, compression, name):
    add_numbered_clouds(ros2_bag, points)
    directory = ros2_bag.write_bag("drive", compression)
    directory = directory.rename(directory.with_name(name))
    metadata = directory / "metadata.yaml"
    for text in (metadata.read_text(), metadata.read_text().replace("storage_identifier", "other"), ""):
        metadata.write_text(text)
        assert read_cloud_numbers(open_series([directory]), points) == [0, 1, 2]
    assert read_cloud_numbers(open_series(list(directory.glob("drive*"))), points) == [0, 1, 2]


def test_decompressed_file_is_removed_and_restored_on_demand(ros2_bag, points, tmp_path, monkeypatch):
    add_numbered_clouds(ros2_bag, points)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    pickled = pickle.dumps(open_series([ros2_bag.write_bag(compression="FILE")]))
    gc.collect()
    assert not list(temporary_directory.iterdir())
    assert read_cloud_numbers(pickle.loads(pickled), points) == [0, 1, 2]


def test_open_series_joins_ros2_directories_and_many_files(ros2_bag, points):
    directories = []
    for number in range(18):
        add_numbered_clouds(ros2_bag, points, [number])
        directories.append(ros2_bag.write_bag(f"drive_{number}"))
    assert read_cloud_numbers(open_series(directories), points) == list(range(18))


def test_open_series_ignores_reindex_backup(bag, points, tmp_path):
    add_numbered_clouds(bag, points)
    (tmp_path / "drive.orig.bag").write_bytes(bag.write_bag().read_bytes()[:5000])
    assert read_cloud_numbers(open_series([tmp_path]), points) == [0, 1, 2]


@pytest.mark.parametrize("ros2_bag", ["ros2_sqlite"], indirect=True)
def test_open_series_reads_write_ahead_log_after_crash(ros2_bag, points, tmp_path):
    add_numbered_clouds(ros2_bag, points)
    directory = ros2_bag.write_bag()
    with closing(sqlite3.connect(next(directory.glob("*.db3")), isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("DELETE FROM messages WHERE id = 1")
        shutil.copytree(directory, tmp_path / "crashed")
    assert read_cloud_numbers(open_series([tmp_path / "crashed"]), points) == [1, 2]
