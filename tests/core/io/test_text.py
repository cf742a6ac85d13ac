import io

import numpy as np
import pytest

from mink_core.errors import InputError
from mink_core.io.scans import read_scan

NAN = np.nan
POINTS = [[1.5, -2, 3], [4, 5.25, 6], [7, 8, -9.5]]


def read_text_scan(tmp_path, text, name="a.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_scan(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3\n4 5.25 6\n7 8 -9.5",
        "  1.5\t-2   3 \n\n4 5.25 6 # curb\n# gap\n7 8 -9.5e0\n\n",
        "\ufeffx,y,z\r\n1.5,-2,3\r\n4,5.25,6\r\n7,8,-9.5\r\n",
        "1.5, -2, 3\r4, 5.25, 6\r7, 8, -9.5\r",
        "//X,Y,Z,R,G,B\n3\n1.5,-2,3,0,0,0\n4,5.25,6,0,0,0\n7,8,-9.5,0,0,0\n",
        "# z y x\n3 -2 1.5\n6 5.25 4\n-9.5 8 7\n",
        "# x y z in the frame of the sensor\n1.5 -2 3\n4 5.25 6\n7 8 -9.5\n",
        "Export of scan 12\n\nclass;Z [m];X (m);Y [m]\ncar;3;1,5;-2\ntree;6;4;5,25\nroad;-9,5;7;8\n",
        "X (m) Y (m) Z (m)\n1,5 -2,0 3,0\n4,0 5,25 6,0\n7,0 8,0 -9,5\n",
        "x\ty\tz\nm\tm\tm\n1,5\t-2\t3\n4\t5,25\t6\n7\t8\t-9,5\n",
        '"x","y","z"\n"1,5","-2","3"\n"4","5,25","6"\n"7","8","-9,5"\n',
        ",x,y,z\n0,1.5,-2,3\n1,4,5.25,6\n2,7,8,-9.5\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5.25,6\n2,7,8,-9.5\n",
        "0,1,2\n1.5,-2,3\n4,5.25,6\n7,8,-9.5\n",
        "1 1.5 -2 3\n2 4 5.25 6\n3 7 8 -9.5\n",
        "Title,,\n,,\n1.5,-2,3\n4,5.25,6\n7,8,-9.5\n",
        "x,y,z\n1.5,-2,3,\n4,5.25,6,\n7,8,-9.5,\n",
        "Northing,Easting,Elevation\n-2,1.5,3\n5.25,4,6\n8,7,-9.5\n",
        "a,b,c,d,x,y,z\nk,l,m,n,1.5,-2,3\nk,l,m,n,4,5.25,6\nk,l,m,n,7,8,-9.5\n",
        "# Größe\n1.5 -2 3\n4 5.25 6\n7 8 -9.5".encode("cp1252"),
    ],
)
def test_read_scan_reads_text_dialects(tmp_path, text):
    assert read_text_scan(tmp_path, text).points.tolist() == POINTS


@pytest.mark.parametrize("header", ["", "x,y,z\n"])
def test_read_scan_reads_missing_values_as_nan(tmp_path, header):
    scan = read_text_scan(tmp_path, header + ",,\n1.5,,3\n#DIV/0!,2,NA\nnan,inf,3\n")
    np.testing.assert_array_equal(scan.points, [[NAN] * 3, [1.5, NAN, 3], [NAN, 2, NAN], [NAN, np.inf, 3]])


def test_read_scan_takes_fourth_column_as_intensity_unless_rgb(tmp_path):
    assert read_text_scan(tmp_path, "1.5 2 3 0.5\n").intensity.tolist() == [0.5]
    assert read_text_scan(tmp_path, "1.5 2 3 255 0 0\n").intensity is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,5,-2,25,3,0\n4,0,5,25,-6,5\n", "commas both between and within"),
        ("x,y,z\n1,5,2,25,3,0\n", "names 3 columns, but has 6 values on line 2"),
        ("1.5;2;3\n1,234;5;6\n", "'1,234' on line 2, which mixes decimal points and commas"),
        ('"500,001.5","5,400,000.5",3\n', "'500,001.5' on line 1"),
        ("range,azimuth,elevation\n1,2,3\n", "no x, y and z among its fields: range, azimuth"),
        ("x,y,z\nabout 1,2,3\n4,5,6\n", "'about 1' on line 2, which is not a number"),
        ("x,y,z\none,two,3\n4,5,6\n", "'one' on line 2, which is not a number"),
        pytest.param("1,5;2;3\n" * 200 + "1.234;5;6\n", "'1.234' on line 201, which mixes", id="late_separator"),
        ("1 2 3\n4 5\n", "truncated or damaged: line 2 has 2 of 3"),
        ("1 2 3\n4 5 6 7\n", "too many values: line 2"),
        ("1 2\n3 4\n", "needs 3"),
        ("x,y,z\n", "no numbers"),
        ("1 2 3\n".encode("utf-16"), "UTF-16"),
    ],
)
def test_read_scan_rejects_ambiguous_text(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"a\.csv .*{cause}"):
        read_text_scan(tmp_path, text)


def format_table(header, columns, number_format="%.4f", delimiter=","):
    buffer = io.StringIO()
    np.savetxt(buffer, np.column_stack(columns), number_format, delimiter, header=header, comments="")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("header", "layout"),
    [
        ("# frame num: 3\n# TIMESTAMP (ns), ROW, RANGE (mm), REFLECTIVITY (%), X1 (m), Y1 (m), Z1 (m)", "t00ixyz"),
        ("# TIMESTAMP (ns), SIGNAL (photons), X1 (m), Y1 (m), Z1 (m), X2 (m), Y2 (m), Z2 (m)", "tixyz000"),
        ("TIMESTAMP (ns), REFLECTIVITY (%), X (m), Y (m), Z (m)", "tixyz"),
        ('"Point:0","Point:1","Point:2","Signal Photons","Channel","Raw Timestamp"', "xyzi0t"),
        ("intensity,laser_id,timestamp,Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2", "i0txyz"),
        ("Version,Timestamp Type,Timestamp,X,Y,Z,Reflectivity,Ori_x\n47MDN54,0.0,0.0,2", "00txyzi0"),
        ("Point #,time_ns,Reflectivity %,x_coord,y_coord,z_coord", "0tixyz"),
    ],
)
def test_read_scan_follows_exporter_headers(tmp_path, points, header, layout):
    offsets, intensity = np.arange(120) * 0.0008, np.arange(120) % 100
    columns = dict(zip("xyz", points.T, strict=True)) | {"t": 241e9 + offsets * 1e9, "i": intensity, "0": np.zeros(120)}
    scan = read_text_scan(tmp_path, format_table(header, [columns[key] for key in layout]))
    np.testing.assert_array_equal(scan.points, points)
    np.testing.assert_array_equal(scan.intensity, intensity)
    np.testing.assert_allclose(scan.point_times, offsets, atol=1e-6)


@pytest.mark.parametrize(
    "header", ["# X (mm), Y (mm), Z (mm)", "x_mm,y_mm,z_mm", "x[mm],y[mm],z[mm]", "x,y,z\nmm,mm,mm"]
)
def test_read_scan_converts_stated_length_unit(tmp_path, points, header):
    text = format_table(header, [points * 1000], "%d")
    np.testing.assert_array_equal(read_text_scan(tmp_path, text).points, points)
    np.testing.assert_array_equal(read_text_scan(tmp_path, text, units="mm").points, points * 1000)


@pytest.mark.parametrize(("name", "has_times"), [("time", True), ("time (ms)", True), ("time (s)", False)])
def test_read_scan_ignores_times_that_exceed_a_sweep_in_their_stated_unit(tmp_path, points, name, has_times):
    scan = read_text_scan(tmp_path, format_table(f"x,y,z,{name}", [points, np.linspace(0, 100, 120)]))
    assert (scan.point_times is not None) == has_times


@pytest.mark.parametrize("header", ["", "a,b,c,d\n", "x,y,z,w\n", "x,y,z\n"])
def test_read_scan_prefers_columns_option_to_header(tmp_path, header):
    text = header + "9,3,-2,1.5\n9,6,5.25,4\n9,-9.5,8,7\n"
    assert read_text_scan(tmp_path, text, columns="label, z, y, x").points.tolist() == POINTS
    with pytest.raises(InputError, match="3 columns, but has 4 values"):
        read_text_scan(tmp_path, text, columns="x,y,z")


def test_read_scan_skips_filtered_pandas_index(tmp_path):
    assert read_text_scan(tmp_path, ",0,1,2\n7,1.5,-2,3\n3,4,5.25,6\n20,7,8,-9.5\n").points.tolist() == POINTS


@pytest.mark.parametrize("header", ["# range, azimuth, elevation", "# latitude longitude altitude", "# t x y"])
def test_read_scan_rejects_comment_header_without_coordinates(tmp_path, header):
    with pytest.raises(InputError, match=r"no x, y and z.*--columns"):
        read_text_scan(tmp_path, f"{header}\n1.5 2 3\n")


@pytest.mark.parametrize(("name", "header"), [("a.pts", "120"), ("a.PTS", "120 "), ("a.asc", "//X Y Z\n120")])
def test_read_scan_checks_declared_point_count(tmp_path, points, name, header):
    scan = read_text_scan(tmp_path, format_table(header, [points], delimiter=" "), name)
    np.testing.assert_array_equal(scan.points, points)
    with pytest.raises(InputError, match="is truncated: it has 119 rows, but its header says 120"):
        read_text_scan(tmp_path, format_table(header, [points[:-1]], delimiter=" "), name)


@pytest.mark.parametrize("title", ["12", "1700000000"])
def test_read_scan_accepts_frame_number_or_time_as_title(tmp_path, points, title):
    np.testing.assert_array_equal(read_text_scan(tmp_path, format_table(title, [points])).points, points)


def test_read_scan_reports_several_pts_blocks(tmp_path, points):
    with pytest.raises(InputError, match="holds several scans: a second one starts on line 122"):
        read_text_scan(tmp_path, 2 * format_table("120", [points], delimiter=" "), "a.pts")


@pytest.mark.parametrize("number_format", ["%.4f", "%.6e"])
@pytest.mark.parametrize("missing_count", [2, 4, 6])
def test_read_scan_rejects_truncated_last_number(tmp_path, points, number_format, missing_count):
    text = format_table("", [points], number_format)
    np.testing.assert_array_equal(read_text_scan(tmp_path, text.rstrip()).points, points)
    with pytest.raises(InputError, match="is truncated"):
        read_text_scan(tmp_path, text[:-missing_count])


def test_read_scan_accepts_short_last_number_of_variable_format(tmp_path):
    assert read_text_scan(tmp_path, "1 2 3.125\n" * 20 + "1 2 3.5").points[-1].tolist() == [1, 2, 3.5]
