import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mink_core.datasets import FolderConfig
from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, make_yaw_transform, transform_points
from mink_core.io.input_options import InputOptions
from mink_core.io.series import open_series

START_S = 1_700_000_000
BASE_FROM_LIDAR = make_transform(Rotation.from_euler("xyz", (5, 25, 90), degrees=True).as_matrix(), (1.5, 0.2, 1.8))


def compute_vehicle_pose(time):
    return make_yaw_transform(0.3 * time, (10 * time, 2 * time, 0))


def test_open_series_reads_bag_in_any_order_with_header_stamps(any_bag, points):
    for index, arrival in enumerate((0.05, 0.3, 0.3, 0.3, 0.47)):
        any_bag.add_cloud(points + index, 0.1 * index, arrival=arrival)
        any_bag.add_odometry(0.1 * index, np.eye(4))
    series = open_series([any_bag.write_bag()])
    assert (series.names[-1], series.time_source, series.poses) == ("000004", "the bag", None)
    np.testing.assert_allclose(series.times - START_S, 0.1 * np.arange(5), atol=1e-6)
    for copy in (series, pickle.loads(pickle.dumps(series))):
        for index in (0, 1, 2, 3, 4, 2, 2, 3, 0, -1):
            np.testing.assert_array_equal(copy[index].points, points + index % 5)


def test_open_series_isolates_damaged_message(any_bag, points):
    overrides = [{}, {"max_bytes": 200}, {"width": 500}, {"width": 0}, {"width": 30_000_000}, {"fields": []}, {}]
    for index, override in enumerate(overrides):
        any_bag.add_cloud(points, 0.1 * index, **override)
    series = open_series([any_bag.write_bag()])
    np.testing.assert_allclose(np.diff(series.times), 0.1, atol=1e-6)
    for index, cause in enumerate(
        ["is damaged", "is truncated", "holds no points", "has .* over the limit", "has no x"]
    ):
        with pytest.raises(InputError, match=f"Scan {index + 1} of .*drive.* {cause}"):
            series[index + 1]
    np.testing.assert_array_equal(series[6].points, points)


def test_open_series_reports_truncated_bag(any_bag, points):
    for index in range(9):
        any_bag.add_cloud(points, 0.1 * index)
    path = any_bag.write_bag()
    data = next(path.glob("drive*")) if path.is_dir() else path
    data.write_bytes(data.read_bytes()[: data.stat().st_size // 2])
    with pytest.raises(InputError, match=r"drive.* is .*truncated"):
        list(open_series([path]))


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("padding", "overrides"), [(0, {}), (7, {}), (0, {"row_step": 0}), (0, {"row_step": 120 * 33})]
)
def test_open_series_reads_organized_cloud_with_padding(bag, points, order, padding, overrides):
    layout = {"names": ["t", "z", "y", "x", "intensity"], "offsets": [1, 8, 12, 16, 30], "itemsize": 33}
    records = np.zeros(120, np.dtype(layout | {"formats": [order + kind for kind in ("u4", "f4", "f4", "f4", "u2")]}))
    expected = points.copy()
    expected[5] = np.nan
    records["x"], records["y"], records["z"] = expected.T
    records["t"], records["intensity"] = np.arange(120) * 800_000, np.arange(120)
    bag.add_cloud(records, 0, height=4, padding=padding, **overrides)
    scan = open_series([bag.write_bag()])[0]
    assert scan.points.dtype == np.float32
    np.testing.assert_array_equal(scan.points, expected)
    np.testing.assert_array_equal(scan.intensity, np.arange(120))
    np.testing.assert_allclose(scan.point_times[6:], np.arange(6, 120) * 0.0008, atol=1e-7)


def test_absolute_point_times_are_relative_to_header_stamp(bag, points):
    bag.add_cloud(np.rec.fromarrays([*points.T, START_S + np.linspace(0.9, 1, 120)], names="x,y,z,timestamp"), 1)
    path = bag.write_bag()
    np.testing.assert_allclose(open_series([path])[0].point_times, np.linspace(-0.1, 0, 120), atol=1e-6)
    assert open_series([path], InputOptions(deskew=False))[0].point_times is None


def test_open_series_lists_topics_when_ambiguous(bag, points):
    bag.add_cloud(points, 0, topic="/front/points")
    bag.add_cloud(points + 1, 0, topic="/rear/points")
    path = bag.write_bag()
    with pytest.raises(InputError, match=r"several .* --topic from /front/points, /rear/points"):
        open_series([path])
    with pytest.raises(InputError, match=r"no point cloud topic /top; .* /front/points"):
        open_series([path], InputOptions(topic="/top"))
    with pytest.raises(InputError, match="no odometry topic"):
        open_series([path], InputOptions(topic="/rear/points", odometry="/odom"))
    np.testing.assert_array_equal(open_series([path], InputOptions(topic="rear/points"))[0].points, points + 1)

    bag.add_odometry(0, np.eye(4))
    with pytest.raises(InputError, match=r"no point cloud topic; it has /odom \(Odometry\)"):
        open_series([bag.write_bag("other")])


@pytest.mark.parametrize("stamp", [None, 5])
def test_constant_stamps_fall_back_to_arrival_times(bag, points, stamp):
    for index in range(3):
        bag.add_cloud(points, stamp, arrival=0.05 * index)
    np.testing.assert_allclose(np.diff(open_series([bag.write_bag()]).times), 0.05, atol=1e-6)


@pytest.mark.parametrize("child", ["base_link", None])
def test_static_mounting_levels_scans_and_odometry(any_bag, points, child):
    base_from_plate = make_yaw_transform(1.0, (1, 0, 1))
    any_bag.add_transform("/base_link", "plate", base_from_plate)
    any_bag.add_transform("plate", "lidar", invert_transform(base_from_plate) @ BASE_FROM_LIDAR)
    for time in np.arange(0.02, 0.3, 0.033):
        any_bag.add_odometry(time, compute_vehicle_pose(time), child)
    for time in (0, 0.1, 0.2):
        any_bag.add_cloud(
            transform_points(invert_transform(compute_vehicle_pose(time) @ BASE_FROM_LIDAR), points), time
        )
    series = open_series([path := any_bag.write_bag()], InputOptions(odometry="/odom"))
    for scan in series:
        np.testing.assert_allclose(scan.points[:, 2], points[:, 2] - 1.8, atol=1e-4)
        np.testing.assert_allclose(transform_points(scan.pose, scan.points), points, atol=1e-3)
    assert not series.scan_from_raw[:3, 3].any()
    np.testing.assert_array_equal(open_series([path], InputOptions(tilt=(0, 0))).scan_from_raw, np.eye(4))


@pytest.mark.parametrize(("angles", "z_sign"), [((0, 0, 180), 1), ((180, 0, 0), -1)])
def test_leveling_keeps_yaw_and_flips_inverted_sensor(bag, points, angles, z_sign):
    bag.add_transform(
        "base_link", "lidar", make_transform(Rotation.from_euler("xyz", angles, degrees=True).as_matrix(), (0, 0, 2))
    )
    bag.add_cloud(points, 0)
    series = open_series([bag.write_bag()])
    np.testing.assert_allclose(series[0].points[:, 2], z_sign * points[:, 2], atol=1e-5)
    assert np.array_equal(series.scan_from_raw, np.eye(4)) == (z_sign == 1)


def test_odometry_requires_tf_chain_to_sensor(bag, points):
    bag.add_cloud(points, 0)
    bag.add_odometry(0, np.eye(4), "body")
    with pytest.raises(InputError, match="poses of body, but no static TF chain connects that frame to lidar"):
        open_series([bag.write_bag()], InputOptions(odometry="/odom"))


def test_scans_without_odometry_are_skipped_with_warning(bag, points, caplog):
    for index in range(6):
        bag.add_cloud(points + index, 0.1 * index)
    for time in (0.3, 0.4, 0.5):
        bag.add_odometry(time, compute_vehicle_pose(time), "lidar")
    series = open_series([bag.write_bag()], InputOptions(odometry="/odom"))
    assert series.names == ["000002", "000003", "000004", "000005"]
    np.testing.assert_array_equal(series[0].points, points + 2)
    assert "Skipping 2 of 6 scans" in caplog.text


def test_open_series_joins_split_bag(any_bag, points):
    any_bag.directory = any_bag.directory / "parts"
    any_bag.directory.mkdir()
    for file_index, name in enumerate(("drive_9", "drive_10")):
        for index in (2 * file_index, 2 * file_index + 1):
            any_bag.add_cloud(points + index, 0.1 * index)
        if (path := any_bag.write_bag(name)).is_dir():  # As if the recorder crashed before writing metadata.yaml.
            data = next(path.glob("drive*"))
            data.rename(any_bag.directory / data.name)
    np.savetxt(any_bag.directory / "map.xyz", points)
    assert [scan.points[0, 0] - points[0, 0] for scan in open_series([any_bag.directory])] == [0, 1, 2, 3]


def test_bag_memory_is_independent_of_length(any_bag):
    cloud = np.ones((10_000, 3), np.float32)
    for index in range(150):
        any_bag.add_cloud(cloud, 0.1 * index)
    path = any_bag.write_bag()
    open_series([path])  # Excludes imports and type tables from the measurement.
    tracemalloc.start()
    count = sum(len(scan.points) for scan in open_series([path]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1_500_000
    assert peak < 150 * cloud.nbytes / 3


def report_first_values(scans, indices, results):
    results.put([(index, scans[index].points[0, 0]) for index in indices])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_bag_dataset_reads_in_forked_workers(any_bag):
    for index in range(20):
        any_bag.add_cloud(np.full((500, 3), index, np.float32), 0.05 * index)
    dataset = FolderConfig(kind="bag", root=any_bag.write_bag(), steps=[2]).open()
    assert (len(dataset.pairs), dataset.pairs[3].dt) == (18, pytest.approx(0.1, abs=1e-6))
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    orders = range(20), range(19, -1, -1)
    workers = [
        context.Process(target=report_first_values, args=(dataset.scans, indices, results)) for indices in orders
    ]
    for worker in workers:
        worker.start()
    assert all(index == value for _ in workers for index, value in results.get(timeout=60))
    for worker in workers:
        worker.join()


def test_open_series_reads_real_ouster_mcap(samples):
    series = open_series([samples / "formats" / "ouster.mcap"])
    assert np.diff(series.times) == pytest.approx([0.099118], abs=1e-6)
    assert series[1].points.shape == (64 * 2048, 3)
    assert series[1].point_times.max() == pytest.approx(0.0983, abs=1e-4)
