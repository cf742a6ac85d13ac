import numpy as np
import pytest

from mink_core.errors import InputError
from mink_core.io.scans import read_arrays, read_scan


def make_lidar_array(point_count, width):
    rng = np.random.default_rng(0)
    columns = [
        rng.normal(0, 20, point_count),
        rng.normal(0, 15, point_count),
        rng.uniform(-2, 1, point_count),
        rng.random(point_count) if width == 4 else rng.integers(0, 256, point_count),
        np.arange(point_count) % 32,
        np.zeros(point_count),
    ]
    return np.column_stack(columns[:width]).astype("<f4")


@pytest.mark.parametrize("name", ["a.bin", "a.pcd.bin", "A.BIN", "A.PCD.BIN"])
@pytest.mark.parametrize("width", [4, 5])
@pytest.mark.parametrize("point_count", [40, 1000, 1001])
def test_read_scan_infers_bin_width_from_values(tmp_path, name, width, point_count):
    array = make_lidar_array(point_count, width)
    array[[3, 7], [0, 2]] = np.nan, np.inf
    array.tofile(tmp_path / name)
    scan = read_scan(str(tmp_path / name))
    np.testing.assert_array_equal(scan.points, array[:, :3])
    np.testing.assert_array_equal(scan.intensity, array[:, 3])


@pytest.mark.parametrize(
    ("sample", "width", "wrong_name"),
    [("nuscenes/sweep.pcd.bin", 5, "a.bin"), ("semantickitti/sequences/00/velodyne/000000.bin", 4, "a.pcd.bin")],
)
@pytest.mark.parametrize("point_count", [100, 34_000])
def test_read_scan_reads_misnamed_bin_whose_size_fits_both_widths(
    samples, tmp_path, sample, width, wrong_name, point_count
):
    array = np.fromfile(samples / sample, "<f4").reshape(-1, width)[:point_count]
    array.tofile(tmp_path / wrong_name)
    np.testing.assert_array_equal(read_scan(tmp_path / wrong_name).points, array[:, :3])


@pytest.mark.parametrize(("name", "width"), [("a.bin", 4), ("a.pcd.bin", 5)])
def test_read_scan_takes_bin_width_from_name_when_columns_are_alike(tmp_path, name, width):
    np.random.default_rng(0).random(2000, np.float32).tofile(tmp_path / name)
    assert len(read_scan(tmp_path / name).points) == 2000 // width


@pytest.mark.parametrize(
    ("dtype", "expected_dtype"), [("<f2", "f4"), ("<f4", "f4"), (">f4", "f4"), ("<f8", "f8"), (np.longdouble, "f8")]
)
@pytest.mark.parametrize("width", [3, 6])
def test_read_scan_reads_npy_of_any_float_dtype(tmp_path, dtype, expected_dtype, width):
    array = np.asfortranarray(make_lidar_array(10, width).astype(dtype))
    with (tmp_path / "a.NPY").open("wb") as file:
        np.save(file, array)
    scan = read_scan(tmp_path / "a.NPY")
    assert scan.points.dtype == expected_dtype
    np.testing.assert_array_equal(scan.points, array[:, :3])


def truncate_file(path, size):
    path.write_bytes(path.read_bytes()[:size])


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("a.bin", lambda path: None, "does not exist"),
        ("a.bin", lambda path: path.touch(), "is empty"),
        ("a.bin", lambda path: path.mkdir(), "is a directory"),
        ("a.bin", lambda path: path.write_bytes(b"ab"), "truncated"),
        ("a.obj", lambda path: path.write_text("1 2 3"), "known extensions"),
        ("a.bin", lambda path: path.write_bytes(make_lidar_array(1000, 4).tobytes()[:-20]), "4-float"),
        ("a.bin", lambda path: path.write_bytes(make_lidar_array(1000, 5).tobytes()[:-16]), "5-float"),
        ("a.bin", lambda path: make_lidar_array(3, 5).tofile(path), "misnamed"),
        ("a.bin", lambda path: make_lidar_array(1000, 3).tofile(path), "neither 4"),
        ("a.bin", lambda path: make_lidar_array(1000, 6).tofile(path), "neither 4"),
        ("a.bin", lambda path: np.random.default_rng(0).random(4000).tofile(path), "float32"),
        ("a.npy", lambda path: np.save(path, np.zeros((0, 3))), "no points"),
        ("a.npy", lambda path: np.save(path, np.zeros((5, 2))), "N x 3"),
        ("a.npy", lambda path: np.save(path, np.zeros((5, 3), int)), "floats"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "Object arrays"),
        ("a.npy", lambda path: (np.save(path, np.zeros((50, 3))), truncate_file(path, 300)), "damaged"),
        ("a.npy", lambda path: path.write_text("1 2 3 4 5 6"), "another format"),
    ],
)
def test_read_scan_reports_invalid_file_in_one_line(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=cause) as raised:
        read_scan(tmp_path / name)
    assert str(raised.value).startswith(str(tmp_path / name))
    assert "\n" not in str(raised.value)


def test_read_arrays_reports_missing_array_and_truncation(tmp_path):
    np.savez(path := tmp_path / "a.npz", xyz=np.zeros((50, 3)))
    with pytest.raises(InputError, match="lacks the array 'points'; it holds xyz"):
        read_arrays(path, "points")
    truncate_file(path, 500)
    with pytest.raises(InputError, match=r"a\.npz is damaged"):
        read_arrays(path)


def make_ring_scan(point_count=4000, is_interleaved=False):
    """Return (N, 4) points of a low and a high beam, one ring after the other or alternating in firing order."""
    rng = np.random.default_rng(0)
    azimuths, is_high = np.linspace(-np.pi, np.pi, point_count), np.arange(point_count) % 2
    ranges = rng.uniform(4, 8, point_count) + 25 * is_high
    heights = rng.normal(-1.7, 0.05, point_count) + 4 * is_high
    array = np.column_stack([ranges * np.cos(azimuths), ranges * np.sin(azimuths), heights, rng.random(point_count)])
    return array if is_interleaved else array[np.argsort(is_high, kind="stable")]


def save_array(path, array):
    writers = {".npy": np.save, ".npz": np.savez, ".txt": np.savetxt, ".bin": lambda path, array: array.tofile(path)}
    writers[path.suffix](path, array)


@pytest.mark.parametrize("width", [3, 6, 7, 8, 9, 10, 12, 16])
@pytest.mark.parametrize("has_zero_padding", [False, True])
def test_read_scan_requires_columns_for_other_bin_widths(tmp_path, width, has_zero_padding):
    features = np.random.default_rng(1).random((4000, 12)) * (not has_zero_padding)
    array = np.hstack([make_ring_scan(), features])[:, :width].astype("<f4")
    array.tofile(path := tmp_path / "a.bin")
    with pytest.raises(InputError, match=r"neither 4.*--columns"):
        read_scan(path)
    np.testing.assert_array_equal(read_scan(path, "x,y,z" + ",unused" * (width - 3)).points, array[:, :3])


@pytest.mark.parametrize("source_dtype", ["f2", "f4", "f8"])
def test_read_scan_requires_dtype_for_float64_bin(tmp_path, source_dtype):
    array = make_ring_scan().astype(source_dtype).astype("<f8")
    array.tofile(path := tmp_path / "a.bin")
    for columns in (None, "x,y,z,intensity"):
        with pytest.raises(InputError, match="--dtype float64"):
            read_scan(path, columns)
        np.testing.assert_array_equal(read_scan(path, columns, "float64").points, array[:, :3])


@pytest.mark.parametrize("dtype", [">f4", "<f2", "<i4"])
def test_read_scan_rejects_bin_of_other_dtype(tmp_path, dtype):
    (make_ring_scan() * (1000 if dtype == "<i4" else 1)).astype(dtype).tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="--columns"):
        read_scan(tmp_path / "a.bin")


def test_read_scan_rejects_columns_that_contradict_bin_width(tmp_path):
    make_ring_scan(3000).astype("<f4").tofile(tmp_path / "a.bin")
    with pytest.raises(InputError, match="4 floats per point, but --columns has 3"):
        read_scan(tmp_path / "a.bin", "x,y,z")


@pytest.mark.parametrize("has_second_returns", [False, True])
def test_read_scan_accepts_bin_with_interleaved_beams_or_returns(tmp_path, has_second_returns):
    array = make_ring_scan(is_interleaved=True).astype("<f4")
    if has_second_returns:
        array = np.repeat(array, 2, axis=0)
        array[1::2][np.arange(4000) % 11 > 0] = 0
    array.tofile(tmp_path / "a.bin")
    np.testing.assert_array_equal(read_scan(tmp_path / "a.bin").points, array[:, :3])


LEADING_COLUMNS = {
    "filtered_index": np.arange(4000) * 3.0,
    "seconds": np.linspace(-0.1, 0, 4000),
    "milliseconds": np.linspace(0, 100, 4000),
    "unit_intensity": np.random.default_rng(1).random(4000),
    "byte_intensity": np.random.default_rng(1).random(4000) * 255,
}


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.txt", "a.bin"])
@pytest.mark.parametrize("kind", LEADING_COLUMNS)
def test_read_scan_requires_columns_when_first_column_is_not_x(tmp_path, name, kind):
    array = np.column_stack([LEADING_COLUMNS[kind], make_ring_scan()[:, :3]]).astype("<f4")
    save_array(tmp_path / name, array)
    with pytest.raises(InputError, match=r"position of x.*--columns"):
        read_scan(tmp_path / name)
    np.testing.assert_array_equal(read_scan(tmp_path / name, "unused,x,y,z").points, array[:, 1:])


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.txt", "a.bin"])
def test_read_scan_skips_leading_row_index(tmp_path, name):
    array = np.column_stack([np.arange(4000), make_ring_scan()]).astype("<f4")
    save_array(tmp_path / name, array)
    scan = read_scan(tmp_path / name)
    np.testing.assert_array_equal(scan.points, array[:, 1:4])
    np.testing.assert_array_equal(scan.intensity, array[:, 4])


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda array: array[array[:, 0] > 0], id="cropped"),
        pytest.param(lambda array: array[np.argsort(array[:, 0])], id="sorted"),
        pytest.param(lambda array: array + np.array([5e5, 5.4e6, 100, 0]), id="map_frame"),
        pytest.param(lambda array: array[:, [1, 2, 0, 3]], id="camera_frame"),
        pytest.param(lambda array: np.hstack([(array[:, :3] * 1000).round(), np.sin(array[:, :3])]), id="millimeters"),
        pytest.param(lambda array: np.hstack([array[:, :3], np.sin(array[:, :3])])[array[:, 0] > 0], id="normals"),
    ],
)
def test_read_scan_accepts_unusual_x_column(tmp_path, transform):
    np.save(tmp_path / "a.npy", array := transform(make_ring_scan()))
    np.testing.assert_array_equal(read_scan(tmp_path / "a.npy").points, array[:, :3])
