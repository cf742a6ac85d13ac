import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.geometry.transforms import invert_transform, make_transform, make_yaw_transform, transform_points
from mink_core.io.input_options import InputOptions
from mink_core.io.poses import write_poses
from mink_core.io.series import open_series

CAMERA_FROM_LIDAR = make_transform([[0, -1, 0], [0, 0, -1], [1, 0, 0]], (0, -0.08, -0.27))


def compute_pose(time):
    return make_yaw_transform(0.3 * time, (10 * time, time, 0))


@pytest.mark.parametrize("suffix", [".bin", ".npy", ".txt"])
def test_open_series_skips_unrelated_files(tmp_path, write_scans, points, suffix):
    write_scans(f"scan_10{suffix}", f"Scan_9{suffix}", f"scan_8{suffix}", f"map{suffix}", "extra.npy", "old/scan_3.bin")
    for name in ("README.txt", "calib.txt", f"._scan_8{suffix}", "poses_kitti.txt", "objects.csv", "picture.png"):
        (tmp_path / name).write_text("1 2 3\n")
    for index in range(5):
        np.savetxt(tmp_path / f"matrix_{index}.csv", np.eye(4))
        np.savez(tmp_path / f"scan_{index}.npz", flow=points, dt=0.1)
    (tmp_path / f"scan_4{suffix}").mkdir()
    series = open_series([tmp_path])
    assert (series.names, series.time_source) == (["scan_8", "Scan_9", "scan_10"], "assumed")
    assert [scan.time for scan in series] == [0, 0.1, 0.2]


def test_open_series_reads_each_stem_once_across_formats(tmp_path, write_scans):
    write_scans("1.bin", "1.xyz", "2.BIN", "2.xyz", "3.npy", "4.bin", "4.xyz")
    assert [path.name for path in open_series([tmp_path]).files] == ["1.bin", "2.BIN", "3.npy", "4.bin"]


def test_open_series_isolates_damaged_file(tmp_path, write_scans):
    write_scans("0.bin", "1.bin", "2.bin")[0].write_bytes(b"")
    series = open_series([tmp_path])
    with pytest.raises(InputError, match=r"0\.bin is empty"):
        series[0]
    assert [(len(scan.points), scan.time) for scan in series[1:]] == [(120, 0.1), (120, 0.2)]


def test_open_series_keeps_order_of_listed_files(tmp_path, write_scans):
    early, late, other = write_scans("1700000000.00.bin", "1700000000.25.bin", "b/1700000000.00.bin")
    reversed_series = open_series([late, early])
    assert (reversed_series.files, np.diff(reversed_series.times).tolist()) == ([late, early], [0.25])
    for second in (early, other):
        same_stamp_series = open_series([early, second])
        assert (len(set(same_stamp_series.names)), same_stamp_series.times.tolist()) == (2, [0, 0.1])
    fixed_dt_series = open_series([early, late], InputOptions(dt=0.05))
    assert (fixed_dt_series.times.tolist(), fixed_dt_series.time_source) == ([0, 0.05], "--dt")
    assert open_series(sorted(write_scans("1.bin", "2.bin", "10.bin"))).names == ["1", "2", "10"]
    assert open_series(write_scans("2.bin", "1.bin", "10.bin")).names == ["2", "1", "10"]


def test_reversed_pair_negates_point_times(tmp_path, points):
    for name in ("0.2.npz", "0.1.npz"):
        np.savez(tmp_path / name, points=points, time=np.linspace(0, 0.1, 120))
    assert open_series([tmp_path / "0.2.npz", tmp_path / "0.1.npz"])[0].point_times[-1] == pytest.approx(-0.1)


def test_open_series_reads_times_file_in_scan_directory(tmp_path, write_scans):
    files = write_scans("a1.bin", "a2.bin", "a3.bin")
    (tmp_path / "times.txt").write_text("0\n0.05\n0.2\n")
    assert (open_series([tmp_path]).time_source, open_series([tmp_path])[2].time) == ("times.txt", 0.2)
    assert open_series(files[1:]).times.tolist() == [0.05, 0.2]
    (tmp_path / "times.txt").write_text("0\n0.05\n")
    with pytest.raises(
        InputError, match=r"times\.txt has 2 lines, but .* has 3 scans; correct it, or pass --times or --dt"
    ):
        open_series([tmp_path])
    assert open_series([tmp_path], InputOptions(dt=0.5)).times.tolist() == [0, 0.5, 1]
    assert open_series(files[1:]).time_source == "assumed"
    assert open_series(files[1:], InputOptions(times=tmp_path / "times.txt")).times.tolist() == [0, 0.05]


def test_open_series_reads_raw_kitti_layout(tmp_path, write_scans):
    write_scans("velodyne_points/data/0000000000.bin", "velodyne_points/data/0000000001.bin")
    (tmp_path / "velodyne_points/timestamps.txt").write_text("2011-09-26 13:02:25.951199337\n2011-09-26 13:02:26.054\n")
    for directory in ("", "velodyne_points", "velodyne_points/data"):
        assert np.diff(open_series([tmp_path / directory]).times) == pytest.approx([0.1028], abs=1e-4)


@pytest.mark.parametrize("frame", [CAMERA_FROM_LIDAR, np.eye(4)])
def test_open_series_converts_camera_poses_only(tmp_path, write_scans, frame):
    write_scans("velodyne/000001.bin", "velodyne/000003.bin")
    np.savetxt(tmp_path / "times.txt", times := np.arange(5) * 0.104)
    write_poses(tmp_path / "poses.txt", [frame @ compute_pose(time) @ invert_transform(frame) for time in times])
    (tmp_path / "calib.txt").write_text("Tr: " + " ".join(map(str, CAMERA_FROM_LIDAR[:3].ravel())))
    series = open_series([tmp_path], InputOptions(poses=tmp_path / "poses.txt"))
    np.testing.assert_allclose(series.times, times[[1, 3]])
    np.testing.assert_allclose(series.poses, [compute_pose(time) for time in series.times], atol=1e-7)


def test_camera_poses_require_calibration(tmp_path, write_scans):
    write_scans("velodyne/000000.bin", "velodyne/000001.bin")
    write_poses(tmp_path / "poses.txt", [np.eye(4), make_yaw_transform(0, (0, 0, 1))])
    with pytest.raises(InputError, match=r"camera poses, but there is no .*calib\.txt"):
        open_series([tmp_path], InputOptions(poses=tmp_path / "poses.txt"))


def test_tum_poses_are_interpolated_to_scan_times(tmp_path, write_scans):
    write_scans("10.05.bin", "10.15.bin", "10.25.bin")
    options = InputOptions(poses=tmp_path / "poses.txt", dt=0.5)
    times = np.arange(10.07, 10.4, 0.03)
    write_poses(options.poses, [compute_pose(time) for time in times], times)
    expected = [compute_pose(time) for time in (10.05, 10.15, 10.25)]
    np.testing.assert_allclose(open_series([tmp_path], options).poses, expected, atol=1e-6)
    write_poses(options.poses, [compute_pose(time) for time in times], times + 50)
    with pytest.raises(InputError, match=r"poses from 60\.07 .* do not cover the scans from 10\.05 to 10\.25"):
        open_series([tmp_path], options)


def test_tum_frame_numbers_are_not_times(tmp_path, write_scans):
    write_scans("a.bin", "b.bin")
    write_poses(tmp_path / "poses.txt", [np.eye(4)] * 2, [0, 1])
    assert open_series([tmp_path], InputOptions(poses=tmp_path / "poses.txt")).time_source == "assumed"


@pytest.mark.parametrize(
    ("options", "raw_from_scan"),
    [
        ({"axes": "RDF", "units": "mm"}, 1000 * CAMERA_FROM_LIDAR[:3, :3]),
        ({"axes": "fru", "units": "cm"}, np.diag([100, -100, 100])),
        ({"tilt": (0, 30)}, [[0.75**0.5, 0, -0.5], [0, 1, 0], [0.5, 0, 0.75**0.5]]),  # Forward points up.
        ({"tilt": (180, 0)}, np.diag([1, -1, -1])),
        ({"tilt": (10, 20)}, Rotation.from_euler("ZYX", (0, 20, 10), degrees=True).as_matrix().T),
    ],
)
def test_axes_units_and_tilt_apply_to_points_and_poses(tmp_path, write_scans, points, options, raw_from_scan):
    raw_from_scan = make_transform(raw_from_scan, 0)
    write_scans("0.npy", "1.npy", points=transform_points(raw_from_scan, points))
    write_poses(
        tmp_path / "poses.txt",
        [raw_from_scan @ compute_pose(time) @ invert_transform(raw_from_scan) for time in (0, 1)],
    )
    series = open_series([tmp_path], InputOptions(poses=tmp_path / "poses.txt", **options))
    np.testing.assert_allclose(series[0].points, points, atol=1e-4)
    np.testing.assert_allclose(series.scan_from_raw, invert_transform(raw_from_scan), atol=1e-12)
    np.testing.assert_allclose(invert_transform(series[0].pose) @ series[1].pose, compute_pose(1), atol=1e-6)


@pytest.mark.parametrize(
    ("paths", "options", "cause"),
    [
        (["nowhere"], {}, "nowhere does not exist"),
        (["nowhere.bag"], {}, "nowhere.bag does not exist"),
        ([""], {}, "no scan files and no bag; try one of its subdirectories: drive"),
        (["drive", "drive"], {}, "is a directory"),
        (["drive"], {"topic": "/points"}, "are for bags"),
        (["drive"], {"axes": "ffu"}, "axes must be"),
        (["drive"], {"axes": "xyz"}, "axes must be"),
        (["drive"], {"units": "yd"}, "units must be"),
        (["drive"], {"dt": 0}, "dt must be"),
        (["drive"], {"dt": np.nan}, "dt must be"),
        (["drive"], {"poses": Path("a"), "odometry": "b"}, "choose one"),
        (["drive"], {"dtype": "int8"}, "dtype must be"),
        (["drive"], {"repeats": "twice"}, "repeats must be"),
        (["drive"], {"pose_columns": "x"}, "poses is not set"),
        (["drive"], {"sensor": "left*"}, "No scan of .* matches --sensor"),
    ],
)
def test_open_series_rejects_invalid_request(tmp_path, write_scans, paths, options, cause):
    write_scans("drive/0.bin")
    with pytest.raises(InputError, match=cause):
        open_series([tmp_path / path for path in paths], InputOptions(**options))


def test_open_series_imports_format_libraries_lazily(write_scans):
    code = (
        "import sys; from mink_core.io.series import open_series; open_series(sys.argv[1:])[0];"
        "print(*{'laspy', 'mcap', 'plyfile', 'pyarrow', 'pypcd4', 'rosbags', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, *write_scans("a.bin")]).split() == []


@pytest.mark.parametrize("units", ["m", "mm"])
def test_unit_in_column_name_is_applied_once(tmp_path, points, units):
    np.savetxt(tmp_path / "0.csv", points * 1000, delimiter=",", header="X (mm),Y (mm),Z (mm)", comments="")
    np.testing.assert_allclose(open_series([tmp_path], InputOptions(units=units))[0].points, points, atol=1e-4)


def test_pose_columns_option_orders_headerless_poses(tmp_path, write_scans):
    write_scans("0.bin", "1.bin")
    np.savetxt(tmp_path / "poses.txt", [[1, 0, 0, 0, 0, 0, 0, 5], [1, 0, 0, 0, 2, 0, 0, 5.25]])
    options = InputOptions(poses=tmp_path / "poses.txt", pose_columns="qw,qx,qy,qz,x,y,z,time")
    scan = open_series([tmp_path], options)[1]
    np.testing.assert_allclose(scan.pose, make_yaw_transform(0, (2, 0, 0)))
    assert scan.time == 5.25


def test_open_series_reads_real_kitti_sequence(samples):
    directory = samples / "semantickitti" / "sequences" / "04"
    series = open_series([directory], InputOptions(poses=directory / "poses.txt"))
    assert series.times == pytest.approx([0, 0.104, 0.833, 0.938], abs=1e-3)
    assert series[1].pose[:3, 3] == pytest.approx([1.25, 0, 0.03], abs=0.01)


def test_open_series_reads_real_argoverse_log(samples):
    log = next((samples / "av2" / "sensor" / "val").glob("7fab2350*"))
    series = open_series([log], InputOptions(poses=log / "city_SE3_egovehicle.feather"))
    assert np.diff(series.times) == pytest.approx([0.100196], abs=1e-6)
    assert (len(series[0].points), series[0].point_times) == (99229, None)
    with np.load(log / "ego_motion.npz") as truth:
        np.testing.assert_allclose(
            invert_transform(series.poses[1]) @ series.poses[0], truth["ego_motion"][0], atol=1e-3
        )
