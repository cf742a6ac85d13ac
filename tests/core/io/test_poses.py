import numpy as np
import pytest

from mink_core.errors import InputError
from mink_core.geometry.transforms import make_yaw_transform
from mink_core.io.poses import read_kitti_calibration, read_poses, read_times, write_poses

POSE = make_yaw_transform(0.4, (1, 2, 3))
IDENTITY = "1 0 0 0 0 1 0 0 0 0 1 0\n"


@pytest.mark.parametrize("width", [12, 16])
def test_read_poses_reads_row_major_matrices(tmp_path, width):
    np.savetxt(tmp_path / "poses.txt", [POSE.ravel()[:width]])
    poses, times = read_poses(tmp_path / "poses.txt")
    np.testing.assert_allclose(poses, [POSE])
    assert times is None


def test_read_poses_reads_tum_times_and_scalar_last_quaternion(tmp_path):
    (tmp_path / "poses.txt").write_text(
        f"# t x y z qx qy qz qw\n\n1700000000.25 1 2 3 0 0 {np.sin(0.2)} {np.cos(0.2)}\n"
    )
    poses, times = read_poses(tmp_path / "poses.txt")
    np.testing.assert_allclose(poses, [POSE], atol=1e-12)
    assert times.tolist() == [1700000000.25]


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_poses, "1 2 3\n", "3 numbers per line"),
        (read_poses, IDENTITY + "1 0 0\n", "line 2 has 3 of 12"),
        (read_poses, IDENTITY + IDENTITY.replace("1", "2"), "Pose 2 .* not a rotation"),
        (read_poses, "-" + IDENTITY, "not a rotation"),
        (read_poses, "0 0 0 0 0 0 0 0\n", "not a rotation"),
        (read_poses, IDENTITY.replace("1", "nan"), "not finite"),
        (read_poses, "# nothing\n", "no numbers"),
        (read_times, "noon\n", "no numbers"),
        (read_times, "0.1\n0.1\n", "Time 2 .* not later"),
        (read_times, "0 1\n", "one time"),
        (read_times, "0,1\n0,2\n", "decimal comma"),
        (read_kitti_calibration, "P0: " + IDENTITY, "lacks the 'Tr:' line"),
        (read_kitti_calibration, "Tr: 1 0 0\n", "damaged"),
    ],
)
def test_readers_report_invalid_file(tmp_path, read, text, cause):
    (tmp_path / "file.txt").write_text(text)
    with pytest.raises(InputError, match=cause) as raised:
        read(tmp_path / "file.txt")
    assert "file.txt" in str(raised.value)


@pytest.mark.parametrize("times", [None, [1700000000.25, 1700000000.35]])
def test_write_poses_round_trips(tmp_path, times):
    poses = [POSE, make_yaw_transform(-3, (500_000.001, 5_400_000.002, 0))]
    write_poses(tmp_path / "new" / "poses.txt", poses, times)
    trajectory = read_poses(tmp_path / "new" / "poses.txt")
    np.testing.assert_allclose(trajectory.poses, poses, rtol=0, atol=1e-8)
    assert trajectory.times is None if times is None else trajectory.times.tolist() == times


def test_read_poses_follows_header_with_decimal_commas(tmp_path):
    (tmp_path / "poses.csv").write_text(
        f"time;qw;qx;qy;qz;x;y;z;\n5,5;{np.cos(0.2)};0;0;{np.sin(0.2)};1;2;3;\n".replace(".", ",")
    )
    np.testing.assert_allclose(read_poses(tmp_path / "poses.csv").poses, [POSE], atol=1e-12)


@pytest.mark.parametrize(
    "text",
    [
        "\ufefftime\r\n5\r\n5.25\r\n\r\n",
        "Times of drive 7\n5,\n5.25,\n,\n",
        "1700000000000\n1700000000250\n",
        "1700000000000000000\n1700000000250000000\n",
        "2024-01-05T10:00:59.9\n2024-01-05T10:01:00.15\n",
    ],
)
def test_read_times_reads_text_dialects(tmp_path, text):
    (tmp_path / "times.txt").write_bytes(text.encode())
    assert np.diff(read_times(tmp_path / "times.txt")) == pytest.approx([0.25], abs=1e-6)


def write_pose_table(path, header, layout, ticks=(5.0, 5.25)):
    """Write POSE twice. In `layout`, t is the time, x y z the position, X Y Z W the quaternion and i an index."""
    values = {"x": 1, "y": 2, "z": 3, "X": 0, "Y": 0, "Z": np.sin(0.2), "W": np.cos(0.2), "0": 0, "s": "map"}
    lines = [
        ",".join(str((values | {"t": tick, "i": index})[key]) for key in layout) for index, tick in enumerate(ticks)
    ]
    path.write_text("\n".join([header, *lines, ""]))
    return path


ROSTOPIC_HEADER = ",".join(
    [
        "%time,field.header.seq,field.header.stamp,field.header.frame_id",
        *(f"field.pose.pose.position.{axis}" for axis in "xyz"),
        *(f"field.pose.pose.orientation.{axis}" for axis in "xyzw"),
        *(f"field.twist.twist.linear.{axis}" for axis in "xyz"),
    ]
)


@pytest.mark.parametrize(
    ("header", "layout", "ticks"),
    [
        ("time_s,x,y,z,qw,qx,qy,qz", "txyzWXYZ", (5, 5.25)),
        ("timestamp_s,p_x,p_y,p_z,quat_w,quat_x,quat_y,quat_z", "txyzWXYZ", (5, 5.25)),
        ("Zeit,x,y,z,w_rot,x_rot,y_rot,z_rot", "txyzWXYZ", (5, 5.25)),
        ("# q.w q.x q.y q.z north east up t", "WXYZyxzt", (5, 5.25)),
        ("t,x,y,z,x,y,z,w", "txyzXYZW", (5, 5.25)),
        (",time (ms),x,y,z,qw,qx,qy,qz", "itxyzWXYZ", (5000, 5250)),
        (",0,1,2,3,4,5,6,7", "itxyzXYZW", (5, 5.25)),
        ("stamp.sec,stamp.nanosec,x,y,z,qx,qy,qz,qw", "0txyzXYZW", (0, 250_000_000)),
        ("# ground truth trajectory of the first test run", "txyzXYZW", (5, 5.25)),
        (
            "#timestamp [ns], p_RS_R_x [m], p_RS_R_y [m], p_RS_R_z [m], q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], "
            "v_RS_R_x [m s^-1], v_RS_R_y [m s^-1], v_RS_R_z [m s^-1]",
            "txyzWXYZ000",
            (1700000000000000000, 1700000000250000000),
        ),
        (ROSTOPIC_HEADER, "0itsxyzXYZW000", (1700000000000000000, 1700000000250000000)),
    ],
)
def test_read_poses_follows_header(tmp_path, header, layout, ticks):
    poses, times = read_poses(write_pose_table(tmp_path / "poses.csv", header, layout, ticks))
    np.testing.assert_allclose(poses, [POSE, POSE], atol=1e-12)
    assert np.diff(times) == pytest.approx([0.25], abs=1e-6)


@pytest.mark.parametrize(
    ("header", "layout"), [("frame,x,y,z,qw,qx,qy,qz", "ixyzWXYZ"), ("x,y,z,qw,qx,qy,qz", "xyzWXYZ")]
)
def test_read_poses_returns_no_times_without_time_column(tmp_path, header, layout):
    poses, times = read_poses(write_pose_table(tmp_path / "poses.csv", header, layout))
    np.testing.assert_allclose(poses, [POSE, POSE], atol=1e-12)
    assert times is None


@pytest.mark.parametrize(
    "header",
    [
        "time,x,y,z,q0,q1,q2,q3",
        "# time x y z q1 q2 q3 q4",
        "# each line is time x y z qw qx qy qz",
        "# quaternions are wxyz\n# recorded on Monday",
        "a,b,c,d,e,f,g,h",
        "time,lat,lon,alt,qw,qx,qy,qz",
        "index,time,x,y,z,roll,pitch,yaw",
    ],
)
def test_read_poses_requires_columns_for_unknown_header(tmp_path, header):
    path = write_pose_table(tmp_path / "poses.csv", header, "txyzWXYZ")
    with pytest.raises(InputError, match="--pose-columns"):
        read_poses(path)
    np.testing.assert_allclose(read_poses(path, "time,x,y,z,qw,qx,qy,qz").poses, [POSE, POSE], atol=1e-12)


@pytest.mark.parametrize("columns", ["x,y,z,qw,qx,qy,qz", "time,x,y,z,a,b,c,d", "a,b,c,d,e,f,g,h"])
def test_read_poses_rejects_invalid_columns_option(tmp_path, columns):
    with pytest.raises(InputError, match="--pose-columns"):
        read_poses(write_pose_table(tmp_path / "poses.csv", "", "txyzWXYZ"), columns)


def test_read_poses_reads_named_matrix_entries_and_converts_stated_unit(tmp_path):
    header = "r11 r21 r31 r12 r22 r32 r13 r23 r33 tx_mm ty_mm tz_mm"
    np.savetxt(path := tmp_path / "poses.txt", [[*POSE[:3, :3].T.ravel(), 1000, 2000, 3000]], header=header)
    np.testing.assert_allclose(read_poses(path).poses, [POSE])
    assert read_poses(path, units="mm").poses[0, :3, 3].tolist() == [1000, 2000, 3000]


@pytest.mark.parametrize(
    "text",
    ["time_ms\n0\n250\n", "# t [µs]\n0\n250000\n", ",timestamp\n0,5.0\n1,5.25\n", "sec nsec\n7 0\n7 250000000\n"],
)
def test_read_times_follows_header(tmp_path, text):
    (tmp_path / "times.txt").write_bytes(text.encode())
    assert np.diff(read_times(tmp_path / "times.txt")) == pytest.approx([0.25])
