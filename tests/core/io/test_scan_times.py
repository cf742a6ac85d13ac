import shutil

import numpy as np
import pytest

from mink_core.io.input_options import InputOptions
from mink_core.io.names import parse_name_times
from mink_core.io.poses import read_times, write_poses
from mink_core.io.series import open_series
from mink_core.io.timing import SequenceError, parse_date


def read_intervals(*paths, **options):
    return np.diff(open_series(paths, InputOptions(**options)).times)


def approximate_seconds(values):
    return pytest.approx(values, abs=1e-5)


def write_sweeps(directory, point_times, azimuth_range=(0, 2 * np.pi), is_spinning=True):
    """Write one scan for each (1000,) array of `point_times`."""
    rng = np.random.default_rng(0)
    for index, times in enumerate(point_times):
        azimuths = np.linspace(*azimuth_range, 1000) if is_spinning else rng.uniform(*azimuth_range, 1000)
        points = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.zeros(1000)]) * rng.uniform(5, 30, (1000, 1))
        np.savez(directory / f"{index}.npz", points=points, time=times)


@pytest.mark.parametrize(
    ("first", "second", "step"),
    [
        ("1700000000.950000", "1700000001.000000", 0.05),
        ("1700000000", "1700000001", 1),
        ("os1_1700000000950", "os1_1700000001000", 0.05),
        ("2018-08-01-15-16-36__TOP__1533151603547590.pcd", "2018-08-01-15-16-36__TOP__1533151603597590.pcd", 0.05),
        ("1700000000950000000", "1700000001000000000", 0.05),
        ("315966265259836000", "315966265359836000", 0.1),
        ("1700000000000", "1700100000000", 0.1),  # ns since switching on
        ("1700000000_950000000", "1700000001_000000000", 0.05),
        ("000007_1700000000950", "000008_1700000001000", 0.05),
        ("1700000000950_7", "1700000001000_8", 0.05),
        ("2023-05-01-12-30-59-950", "2023-05-01-12-31-00-000", 0.05),
        ("20230501123059950", "20230501123100000", 0.05),
        ("12.3", "12.5", 0.2),
        ("000000", "000010", None),
        ("0000000010", "0000000050", None),
        ("v1.5_scan_1", "v1.5_scan_2", None),
        ("20230501_123059_0001", "20230501_123059_0002", None),
        ("20230501_123059_1", "20230501_123059_2", None),
        ("1700000000_000001", "1700000000_000002", None),
        ("source", "target", None),
    ],
)  # fmt: skip
def test_parse_name_times_separates_clocks_from_counters(first, second, step):
    parsed = parse_name_times([first, second])
    assert parsed is None if step is None else np.diff(parsed.times) == pytest.approx([step], abs=1e-6)


@pytest.mark.parametrize(
    ("stems", "options", "expected"),
    [
        ("000000 000001 000003", {}, [0.1, 0.2]),
        ("os1_7 os1_8 os1_10 os1_13", {"dt": 0.05}, [0.05, 0.1, 0.15]),
        ("0 10 30 40", {"dt": 0.5}, [0.5, 1, 0.5]),
        ("0 5 10", {"dt": 0.5}, [0.5, 0.5]),
        ("2 9 10 100", {"dt": 0.5}, [0.5] * 3),
        ("0 100 201 400", {}, [0.1, 0.1, 0.2]),
        ("a_0 a_1 b_2 b_4", {}, [0.1, 0.1, 0.2]),
        ("drive1.00 drive1.01 drive1.03", {}, [0.1, 0.2]),
        ("drive1.8 drive1.9 drive1.10 drive1.11", {}, [0.1] * 3),
        ("2024010501 2024010502 2024010503", {}, [0.1] * 2),
        ("1700000000000 1700000000001 1700000000002", {}, [0.1] * 2),
        ("20240105_100059_000 20240105_100059_010 20240105_100059_030", {"dt": 0.1}, [0.1, 0.2]),
        ("20240105_100059_980 20240105_100059_990 20240105_100100_000", {}, [0.01] * 2),
        ("20240105_100059_950 20240105_100100_0 20240105_100100_50", {}, [0.05] * 2),
        ("2024-01-05T10-00-59.9 2024-01-05T10-01-00 2024-01-05T10-01-00.2", {}, [0.1, 0.2]),
        ("20240105T100059.950-0500 20240105T100100-0500 20240105T100100.050-0500", {}, [0.05] * 2),
        ("1700000000.947250000 1700000001.47250000 1700000001.147250000", {}, [0.1] * 2),
        ("1700000000.947251234 1700000001.47251234 1700000001.147251234", {}, [0.1] * 2),
        ("1700000000.947251234 1700000001.47251234", {}, [0.1]),
        ("1700000000.950000000 1700000001.0 1700000001.50000000", {}, [0.05] * 2),
        ("1700000000.12000000 1700000000.62000000", {}, [0.05]),
        ("1700000000.947251 1700000001.47251 1700000001.147251", {}, [0.1] * 2),
        ("1700000000.72606 1700000000.122665 1700000000.172674", {}, [0.05006, 0.05001]),
        ("1700000000.891 1700000000.941 1700000000.991 1700000001.41", {}, [0.05] * 3),
        ("1700000000.151 1700000000.25 1700000000.451 1700000000.551", {}, [0.099, 0.201, 0.1]),
        ("1700000000_947250000 1700000001_47250000 1700000001_147250000", {}, [0.1] * 2),
        ("1700000000.947251 1700000001.14725 1700000001.347251", {}, [0.2] * 2),
        ("1700000000.01 1700000000.02 1700000000.03", {}, [0.01] * 2),
        ("12.125 12.25 12.375 12.5", {}, [0.125] * 3),
        ("0.95 1.0 1.05 1.1", {}, [0.05] * 3),
        ("1700000000.00 1700000000.10 1700000000.30", {"dt": 0.5}, [0.5] * 2),
    ],
)
def test_open_series_derives_order_and_intervals_from_names(tmp_path, write_scans, stems, options, expected):
    files = write_scans(*(f"{stem}.bin" for stem in stems.split()))
    assert open_series([tmp_path], InputOptions(**options)).files == files
    assert read_intervals(tmp_path, **options) == approximate_seconds(expected)


@pytest.mark.parametrize(
    ("stems", "cause"),
    [
        ("000000 000002 000004", "advance by 2,"),
        ("2 9 10 100", "advance by 1 to 90"),
        ("run1.00 run1.05 run1.10", "advance by 5,"),
        ("20240105_100059_000 20240105_100059_010 20240105_100059_020", "frame counter or times that are 0.01 s"),
        ("1_1700000000.1 2_1700000000.1 3_1700000000.2", "is not later"),
        (" ".join(f"20240105_1000{index // 5:02d}_{index}" for index in range(12)), "0.2 s per scan"),
    ],
)
def test_open_series_rejects_ambiguous_names_unless_dt_is_set(tmp_path, write_scans, stems, cause):
    files = write_scans(*(f"{stem}.bin" for stem in stems.split()))
    with pytest.raises(SequenceError, match=f"{cause}.*--dt"):
        open_series([tmp_path])
    assert read_intervals(tmp_path, dt=0.2) == approximate_seconds([0.2] * (len(files) - 1))
    assert open_series([tmp_path], require_sequence=False).files == files


def test_files_picked_from_consecutive_frames_keep_their_distance(write_scans):
    files = write_scans(*(f"{index}.bin" for index in range(5)))
    assert read_intervals(*files[::2]) == approximate_seconds([0.2, 0.2])
    assert read_intervals(*files[::2], dt=0.3) == approximate_seconds([0.3, 0.3])


@pytest.mark.parametrize(
    ("repeats", "names", "expected"),
    [("lost", "013", [0.1, 0.2]), ("extra", "013", [0.1] * 2), ("static", "0123", [0.1] * 3)],
)
def test_repeated_scan_without_timestamps_requires_repeats_option(tmp_path, write_scans, repeats, names, expected):
    files = write_scans(*(f"{index}.bin" for index in range(4)))
    shutil.copy(files[1], files[2])
    with pytest.raises(SequenceError, match=r"scan 2 is a copy of 1.*--repeats lost"):
        open_series([tmp_path])
    series = open_series([tmp_path], InputOptions(repeats=repeats))
    assert (series.names, np.diff(series.times)) == (list(names), approximate_seconds(expected))
    assert len(open_series([tmp_path], require_sequence=False)) == 4


def test_repeated_scan_with_timestamps_is_skipped_with_its_pose(tmp_path, write_scans, caplog):
    files = write_scans("5.0.bin", "5.1.bin", "5.2.bin", "5.3.bin")
    shutil.copy(files[1], files[2])
    poses = np.tile(np.eye(4), (4, 1, 1))
    poses[:, 0, 3] = np.arange(4)
    write_poses(tmp_path / "poses.txt", poses)
    series = open_series([tmp_path], InputOptions(poses=tmp_path / "poses.txt"))
    assert [(scan.time, scan.pose[0, 3]) for scan in series] == [(5, 0), (5.1, 1), (5.3, 3)]
    assert "Skipping 1 of 4 scans" in caplog.text


@pytest.mark.parametrize(
    ("formats", "sensor"),
    [
        (("{}_left", "{}_right"), "*_right"),
        (("left_{}", "right_{}"), "right_*"),
        (("{}_lidar1", "{}_lidar2"), "*_lidar2"),
        (("0_00000{}", "1_00000{}"), "1_*"),
        (("{}_rear", "{}"), "*"),
        (("os1_{}", "top_{}"), "top_*"),
        (("1700000000.{}0_1", "1700000000.{}4_2"), "*_2"),
        (("20240105_100059_{}00_lidar1", "20240105_100059_{}30_lidar2"), "*_lidar2"),
    ],
)
@pytest.mark.parametrize("frame_count", [2, 9])
def test_two_sensors_require_sensor_option(tmp_path, write_scans, formats, sensor, frame_count):
    files = write_scans(*(f"{name.format(index)}.bin" for name in formats for index in range(frame_count)))
    for paths in ([tmp_path], files):
        with pytest.raises(SequenceError, match=r"mixes the scans of 2 sensors.*--sensor"):
            open_series(paths, InputOptions(dt=0.1))
    assert open_series([tmp_path], InputOptions(sensor=sensor)).files == files[frame_count:]
    assert len(open_series([tmp_path], InputOptions(sensor="all", dt=0.1))) == len(files)


def test_two_sensors_in_separate_directories_are_rejected(write_scans):
    files = write_scans("front/0.bin", "front/1.bin", "rear/0.bin", "rear/1.bin")
    with pytest.raises(SequenceError, match=r"front/\*' and .*rear/\*'"):
        open_series(files)


@pytest.mark.parametrize(
    "name", ["times.txt", "scans/stamps.txt", "lidar_timestamps.csv", "scans/poses.txt", "tum.txt"]
)
def test_open_series_finds_times_near_the_scans(tmp_path, write_scans, name):
    write_scans("scans/0.bin", "scans/1.bin", "scans/2.bin")
    times = [7, 7.2, 7.6]
    if "poses" in name or "tum" in name:
        write_poses(tmp_path / name, [np.eye(4)] * 3, times)
    else:
        np.savetxt(tmp_path / name, times)
    series = open_series([tmp_path / "scans"])
    assert (series.times.tolist(), series.time_source, series.poses) == (times, name.rpartition("/")[2], None)
    np.savetxt(tmp_path / "camera_times.txt", [0, 0.05, 0.1])
    with pytest.raises(SequenceError, match=r"different times.*--times"):
        open_series([tmp_path / "scans"])


def test_times_of_another_length_in_parent_directory_are_not_assigned(tmp_path, write_scans):
    write_scans("scans/000010.bin", "scans/000011.bin")
    np.savetxt(tmp_path / "imu_times.txt", np.arange(100) * 0.01)
    assert open_series([tmp_path / "scans"]).time_source == "assumed"
    np.savetxt(tmp_path / "times.txt", np.arange(3) * 0.2)
    with pytest.raises(SequenceError, match=r"3 times that are 0\.2 s apart, but there are 2 scans"):
        open_series([tmp_path / "scans"])


def test_times_file_applies_to_selected_sensor(tmp_path, write_scans):
    write_scans("left_0.bin", "left_1.bin", "right_0.bin", "right_1.bin")
    np.savetxt(tmp_path / "times.txt", [0, 0.05])
    assert read_intervals(tmp_path, sensor="right_*").tolist() == [0.05]


def test_alternating_intervals_are_reported_as_two_sensors(tmp_path, write_scans):
    write_scans(*(f"1700000000.{tenth}{digit}.bin" for tenth in range(3) for digit in (0, 1)))
    with pytest.raises(SequenceError, match=r"alternately 0\.01 and 0\.09 s apart.*--sensor"):
        open_series([tmp_path])
    assert read_intervals(tmp_path, sensor="*0") == approximate_seconds([0.1, 0.1])


def test_times_file_in_days_is_rejected(tmp_path, write_scans):
    write_scans("0.bin", "1.bin")
    np.savetxt(tmp_path / "times.txt", 45296.4 + np.array([0, 0.1]) / 86400)
    with pytest.raises(SequenceError, match="probably not seconds"):
        open_series([tmp_path])


def test_times_file_with_frame_numbers_is_ambiguous(tmp_path, write_scans):
    write_scans("0.bin", "1.bin", "2.bin")
    np.savetxt(tmp_path / "times.txt", [0, 1, 2])
    with pytest.raises(SequenceError, match="seconds or frame numbers"):
        open_series([tmp_path])
    assert read_intervals(tmp_path, times=tmp_path / "times.txt").tolist() == [1, 1]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-05T10:01:00-05:00",
        "2024-01-05 10:01:00-05",
        "2024-01-05 10:01:00 -0500",
        "2024-01-05T20:31:00.000+05:30",
        "20240105T100100-0500",
        "2024-01-05T15:01:00Z",
        '"2024-01-05 15:01:00"',
    ],
)
def test_parse_date_applies_utc_offset(text):
    assert parse_date(text) == 1704466860


def test_read_times_is_continuous_across_daylight_saving(tmp_path):
    (tmp_path / "times.txt").write_text("2024-11-03T01:59:59.900000-04:00\n2024-11-03T01:00:00-05:00\n")
    assert np.diff(read_times(tmp_path / "times.txt")) == approximate_seconds([0.1])


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_absolute_point_times_give_scan_times(tmp_path, origin):
    write_sweeps(tmp_path, [origin + start + np.linspace(0, 0.05, 1000) for start in (0, 0.05, 0.15, 0.2, 0.25, 0.3)])
    (tmp_path / "4.npz").write_bytes(b"damaged")
    assert read_intervals(tmp_path) == approximate_seconds([0.05, 0.1, 0.05, 0.05, 0.05])


@pytest.mark.parametrize(
    ("duration", "azimuth_range", "is_spinning", "expected"),
    [
        (0.05, (0, -2 * np.pi), True, 0.05),
        (0.18, (0, 1.8 * np.pi), True, 0.2),
        (0.05, (-0.6, 0.6), False, 0.05),
        (0.025, (0, np.pi / 2), True, 0.1),  # A 10 Hz scan, cropped to 90 degrees.
        (0.098, (0, 2 * np.pi), True, 0.1),
        (1, (0, 2 * np.pi), True, 0.1),  # Normalized times hold no period.
    ],
)
def test_sweep_duration_gives_period(tmp_path, duration, azimuth_range, is_spinning, expected):
    write_sweeps(tmp_path, [np.linspace(0, duration, 1000)] * 3, azimuth_range, is_spinning)
    assert read_intervals(tmp_path) == approximate_seconds([expected] * 2)


def test_partial_sweep_at_another_rate_is_ambiguous(tmp_path):
    write_sweeps(tmp_path, [np.linspace(0, 0.0125, 1000)] * 2, (0, np.pi / 2))
    with pytest.raises(SequenceError, match=r"such as --dt 0\.05"):
        open_series([tmp_path])


@pytest.mark.parametrize(("start", "end"), [(0, 1), (-0.5, 0.5), (0.375, 0.625)])
def test_normalized_point_times_are_scaled_by_period(tmp_path, start, end):
    fractions = np.linspace(start, end, 1000)
    write_sweeps(tmp_path, [fractions] * 2, (2 * np.pi * start, 2 * np.pi * end))
    for options, period in ((InputOptions(), 0.1), (InputOptions(dt=0.05), 0.05)):
        np.testing.assert_allclose(open_series([tmp_path], options)[0].point_times, fractions * period, atol=1e-7)


@pytest.mark.parametrize(
    ("origin", "scale", "dtype", "outlier"), [(0, 1e9, "u4", 3.6e9), (1.7e9, 1, "f8", 0), (0, 1, "f4", 5)]
)
def test_point_time_outliers_do_not_discard_the_field(tmp_path, origin, scale, dtype, outlier):
    offsets = np.linspace(0, 0.1, 1000)
    times = (origin + offsets * scale).astype(dtype)
    times[-5:] = outlier
    write_sweeps(tmp_path, [times])
    point_times = open_series([tmp_path])[0].point_times
    np.testing.assert_allclose(point_times[:-5], offsets[:-5], atol=1e-6)
    np.testing.assert_allclose(point_times[-5:], 0.05, atol=1e-3)


def test_negative_offsets_cast_to_uint32_are_restored(tmp_path):
    offsets = np.linspace(-0.02, 0.08, 1000)
    write_sweeps(tmp_path, [(offsets * 1e9).astype("i8").astype("u4")])
    np.testing.assert_allclose(open_series([tmp_path])[0].point_times, offsets, atol=1e-7)
