import struct

import laspy
import numpy as np
import pyarrow as pa
import pytest
from plyfile import PlyData, PlyElement
from pyarrow import feather
from pypcd4 import Encoding, PointCloud

from mink_core.errors import InputError
from mink_core.io.scans import read_scan

MAP_ORIGIN = np.array([500_000.001, 5_400_000.002, 100.0])


def make_records(points, **extra_fields):
    return np.rec.fromarrays([*points.T, *extra_fields.values()], names=["x", "y", "z", *extra_fields])


def make_pcd_writer(encoding):
    def write(path, records):
        names = records.dtype.names
        cloud = PointCloud.from_points(
            [records[name] for name in names], names, [records.dtype[name] for name in names]
        )
        cloud.save(path, encoding)

    return write


def make_ply_writer(**options):
    def write(path, records):
        faces = np.array([([0, 1, 2],)], [("vertex_indices", "i4", (3,))])
        PlyData([PlyElement.describe(records, "vertex"), PlyElement.describe(faces, "face")], **options).write(path)

    return write


def write_las(path, records):
    cloud = laspy.create(point_format=6)
    cloud.header.scales, cloud.header.offsets = [0.001] * 3, [round(float(records[axis][0])) for axis in "xyz"]
    for name in records.dtype.names:
        setattr(cloud, name, records[name].astype(np.float64 if name in "xyz" else records.dtype[name]))
    cloud.write(path)


def split_fields(records):
    return {name: np.array(records[name]) for name in records.dtype.names}


WRITERS = {
    "ascii.pcd": make_pcd_writer(Encoding.ASCII),
    "binary.pcd": make_pcd_writer(Encoding.BINARY),
    "compressed.pcd": make_pcd_writer(Encoding.BINARY_COMPRESSED),
    "ascii.ply": make_ply_writer(text=True),
    "little.ply": make_ply_writer(),
    "big.ply": make_ply_writer(byte_order=">"),
    "a.las": write_las,
    "a.laz": write_las,
    "a.feather": lambda path, records: feather.write_feather(pa.table(split_fields(records)), path),
    "a.npy": np.save,
    "a.npz": lambda path, records: np.savez(path, **split_fields(records)),
    "a.csv": lambda path, records: np.savetxt(
        path, records, "%.4f", ",", header=",".join(records.dtype.names), comments=""
    ),
}
parametrize_formats = pytest.mark.parametrize("name", WRITERS)


@parametrize_formats
def test_read_scan_preserves_point_order(tmp_path, points, name):
    points = points.copy()
    points[3], points[4], points[5] = 0 if ".la" in name else np.nan, 0, points[6]
    WRITERS[name](tmp_path / name, make_records(points, intensity=np.arange(120, dtype="u2")))
    scan = read_scan((tmp_path / name).rename(tmp_path / name.upper()))
    assert (scan.points.dtype, scan.point_times) == (np.float32, None)
    np.testing.assert_array_equal(scan.points, points)
    np.testing.assert_array_equal(scan.intensity, np.arange(120))


@parametrize_formats
def test_read_scan_preserves_precision_of_map_coordinates_and_times(tmp_path, points, name):
    offsets = np.arange(120) * 0.0008
    WRITERS[name](tmp_path / name, make_records(points + MAP_ORIGIN, gps_time=4e8 + offsets))
    scan = read_scan(tmp_path / name)
    np.testing.assert_allclose(scan.points, points + MAP_ORIGIN, rtol=0, atol=1e-6)
    np.testing.assert_allclose(scan.point_times, offsets, atol=1e-6)


@parametrize_formats
@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.62])
def test_read_scan_rejects_truncated_file(tmp_path, points, name, fraction):
    WRITERS[name](path := tmp_path / name, make_records(points))
    remaining_bytes = path.read_bytes()[: int(fraction * path.stat().st_size)]
    path.write_bytes(
        remaining_bytes.rpartition(b",")[0].rpartition(b"\n")[0] + b"\n1.5,2" if name == "a.csv" else remaining_bytes
    )
    with pytest.raises(InputError, match=r"truncated|damaged|needs 3") as raised:
        read_scan(path)
    assert str(raised.value).startswith(str(path))
    assert "\n" not in str(raised.value)


@parametrize_formats
def test_read_scan_enforces_point_limit(tmp_path, points, name, monkeypatch):
    monkeypatch.setattr("mink_core.io.scans.MAX_POINTS", 119)
    WRITERS[name](tmp_path / name, make_records(points))
    with pytest.raises(InputError, match="120 points, over the limit of 119"):
        read_scan(tmp_path / name)


def make_pcd_header(fields, sizes, types, counts, width, height, data):
    counts = f"COUNT {counts}\n" if counts else ""
    shape = f"WIDTH {width}\nHEIGHT {height}\nPOINTS {width * height}"
    return f"# Größe\nVERSION .5\nFIELDS {fields}\nSIZE {sizes}\nTYPE {types}\n{counts}{shape}\nDATA {data}\n".encode()


def test_read_scan_checks_point_limit_before_reading_data(tmp_path):
    (tmp_path / "a.pcd").write_bytes(make_pcd_header("x y z", "4 4 4", "F F F", "", 10**9, 1, "binary"))
    (tmp_path / "a.ply").write_text("ply\nformat ascii 1.0\nelement vertex 1000000000\nend_header\n")
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 4)})
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(16 * 10**9)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="1,000,000,000 points, over the limit of 20,000,000"):
            read_scan(path)
    (tmp_path / "a.bin").unlink()
    (tmp_path / "a.xyz").write_bytes(b"\n" * 21_000_000)
    with pytest.raises(InputError, match="more lines than the limit"):
        read_scan(tmp_path / "a.xyz")


def test_read_scan_reads_organized_pcd_with_padding_and_vector_fields(tmp_path):
    header = make_pcd_header(
        "normal x y z _ intensity _", "4 4 4 4 1 2 1", "F F F F U U U", "3 1 1 1 4 1 2", 2, 2, "binary"
    )
    data = b"".join(struct.pack("<6f4xH2x", 9, 9, 9, row, 1, 2, 7) for row in range(4))
    (tmp_path / "a.pcd").write_bytes(header + data + bytes(100))  # PCL pads its files to a whole page
    scan = read_scan(tmp_path / "a.pcd")
    assert scan.points.tolist() == [[row, 1, 2] for row in range(4)]
    assert scan.intensity.tolist() == [7] * 4


def test_read_scan_reads_ascii_pcd_with_irregular_whitespace(tmp_path):
    text = make_pcd_header("x y z", "4 4 4", "F F F", "", 2, 1, "ascii") + b" 1\t2  5400000.001 \nnan nan nan\n\n"
    (tmp_path / "a.pcd").write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    np.testing.assert_array_equal(read_scan(tmp_path / "a.pcd").points, [[1, 2, 5400000.001], [np.nan] * 3])
    (tmp_path / "a.pcd").write_bytes(text + b"1 2 3\n")
    with pytest.raises(InputError, match="has 3 rows, but its header says 2"):
        read_scan(tmp_path / "a.pcd")


SWEEP_OFFSETS_S = np.linspace(0, 0.1, 120)


@pytest.mark.parametrize(
    ("field", "values", "expected"),
    [
        ("t", (SWEEP_OFFSETS_S * 1e9).astype("u4"), SWEEP_OFFSETS_S),  # Ouster
        ("time", (SWEEP_OFFSETS_S - 0.1).astype("f4"), SWEEP_OFFSETS_S - 0.1),  # Velodyne, stamped at the sweep's end
        ("time", (0.04 + SWEEP_OFFSETS_S / 4).astype("f4"), 0.04 + SWEEP_OFFSETS_S / 4),  # cropped to the front
        ("timestamp", 1.7e9 + SWEEP_OFFSETS_S, SWEEP_OFFSETS_S),  # Hesai, Robosense
        ("timestamp", (1.7e9 + SWEEP_OFFSETS_S) * 1e9, SWEEP_OFFSETS_S),  # Livox
        ("offset_time", (SWEEP_OFFSETS_S * 1e9).astype("u4"), SWEEP_OFFSETS_S),
        ("time", (SWEEP_OFFSETS_S * 1e3).astype("f4"), SWEEP_OFFSETS_S),
        ("timestamp", (2e9 + SWEEP_OFFSETS_S * 1e6).astype("u4"), SWEEP_OFFSETS_S),  # µs past the hour
        ("offset_ns", (SWEEP_OFFSETS_S * 1e9).astype("i4"), None),  # Argoverse, compensated
        ("time", np.zeros(120), None),
        ("time", SWEEP_OFFSETS_S * 10, None),  # a fraction of the sweep
        ("timestamp", (1.7e9 + 63.95 + SWEEP_OFFSETS_S).astype("f4"), None),
        ("gps_time", 4e8 + SWEEP_OFFSETS_S * 1000, None),  # a survey
    ],
)
def test_read_scan_converts_point_times_to_seconds(tmp_path, points, field, values, expected):
    points, values = points.copy(), values.copy()
    points[7], values[7] = 0, 0  # no return
    np.save(tmp_path / "a.npy", make_records(points, **{field: values}))
    point_times = read_scan(tmp_path / "a.npy").point_times
    if expected is None:
        assert point_times is None
    else:
        np.testing.assert_allclose(np.delete(point_times, 7), np.delete(expected, 7), atol=2e-6)


@pytest.mark.parametrize(
    "reshape",
    [
        lambda records: records.T,
        lambda records: records[None],
        lambda records: records.reshape(4, 30, 3),
        lambda records: records.T.reshape(3, 4, 30),
        lambda records: records.astype(np.float16),
    ],
)
@pytest.mark.parametrize("key", ["points", "xyz", "custom"])
def test_read_scan_reads_transposed_and_image_arrays(tmp_path, points, reshape, key):
    np.savez_compressed(tmp_path / "a.npz", **{key: reshape(points)})
    np.testing.assert_array_equal(read_scan(tmp_path / "a.npz").points, points)


def test_read_scan_rejects_arrays_with_several_scans(tmp_path, points):
    np.savez(tmp_path / "a.npz", source=points, target=points)
    with pytest.raises(InputError, match="lacks the array 'points'; it holds source, target"):
        read_scan(tmp_path / "a.npz")
    np.save(tmp_path / "a.npy", np.zeros((2, 9000, 3), np.float32))
    with pytest.raises(InputError, match="several scans"):
        read_scan(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("name", "count", "first_x"),
    [
        ("formats/ascii.pcd", 213, 0.93773),
        ("formats/binary_compressed.pcd", 213, 0.93773),
        ("formats/ascii_organized.pcd", 8, 0),
        ("formats/simple.laz", 1065, 637012.24),
        ("formats/vegetation_1_3.las", 10683, -98449.688),
    ],
)
def test_read_scan_reads_sample_files(samples, name, count, first_x):
    points = read_scan(samples / name).points
    assert (len(points), points[0, 0]) == (count, pytest.approx(first_x, abs=1e-5))


def test_read_scan_reads_intensity_of_sensor_recordings(samples):
    for name, count in (("vlp16.pcd", 14831), ("ply-pair/source.ply", 69792)):
        scan = read_scan(samples / "formats" / name)
        assert len(scan.points) == len(scan.intensity) == count


def test_read_scan_reads_pcd_with_punctuated_and_repeated_field_names(tmp_path, points):
    header = make_pcd_header("Illuminance_(PCV) rgb rgb x y z", "4 4 4 4 4 4", "F F F F F F", "", 120, 1, "binary")
    (tmp_path / "a.pcd").write_bytes(header.replace(b"POINTS 120\n", b"") + np.hstack([points * 0, points]).tobytes())
    np.testing.assert_array_equal(read_scan(tmp_path / "a.pcd").points, points)


def test_read_scan_reads_binary_ply_with_non_ascii_comment(tmp_path, points):
    WRITERS["big.ply"](path := tmp_path / "a.ply", make_records(points))
    path.write_bytes(path.read_bytes().replace(b"element vertex", "comment Größe\nelement vertex".encode()))
    np.testing.assert_array_equal(read_scan(path).points, points)


@pytest.mark.parametrize("is_text", [False, True])
def test_read_scan_reads_ply_whose_vertices_follow_another_element(tmp_path, points, is_text):
    camera = PlyElement.describe(np.zeros(1, [("focal", "f4")]), "camera")
    PlyData([camera, PlyElement.describe(make_records(points), "vertex")], is_text).write(tmp_path / "a.ply")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.ply").points, points)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("binary.pcd", {"columns": "x,y,z"}, "names its own fields"),
        ("a.npy", {"columns": "x,y,z"}, "names its own fields"),
        ("a.npz", {"columns": "x,y,z"}, "names its own fields"),
        ("a.csv", {"dtype": "float64"}, "--dtype float64"),
    ],
)
def test_read_scan_rejects_option_that_does_not_apply(tmp_path, points, name, options, cause):
    WRITERS[name](tmp_path / name, make_records(points))
    with pytest.raises(InputError, match=cause):
        read_scan(tmp_path / name, **options)
