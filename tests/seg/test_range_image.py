import numpy as np
import pytest

from mink_core.datasets import SqueezeSegConfig
from mink_core.ops.voxel_keys import unpack_keys
from mink_seg import InputError
from mink_seg.models.range_image import RangeImageModelConfig


def make_point(azimuth_deg, elevation_deg, range_m):
    azimuth, elevation = np.radians([azimuth_deg, elevation_deg])
    direction = [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    return range_m * np.array(direction)


def test_project_points_keeps_nearest_point_and_reassigns_occluded_point():
    config = RangeImageModelConfig(rows=20, columns=360, elevations=(-10, 10))
    pole, occluded_wall, wall = make_point(0.5, 0.5, 5), make_point(0.6, 0.5, 20), make_point(1.5, 0.5, 20)
    projection = config.project_points(np.float32([occluded_wall, pole, wall]))
    assert np.column_stack(unpack_keys(projection.cells.keys)[1:3]).tolist() == [[9, 178], [9, 179]]
    np.testing.assert_allclose(projection.cells.positions, [wall, pole], atol=1e-5)
    assert projection.point_to_cell.tolist() == [0, 1, 0]


def test_projection_round_trip_preserves_real_labels(samples):
    scan = SqueezeSegConfig(root=samples / "squeezeseg").open().scans[0]
    projection = RangeImageModelConfig().project_points(scan.points).assign_labels(scan.labels)
    assert (scan.labels == 1).sum() > 100
    assert (projection.cells.labels[projection.point_to_cell] == scan.labels).mean() > 0.99


@pytest.mark.parametrize("channel_count", [5, 6])
def test_squeezeseg_reader_returns_non_empty_pixels(channel_count, tmp_path):
    image = np.zeros((64, 512, channel_count))
    image[3, 4, :3], image[3, 4, -1] = (5, 1, -1), 2
    for name in ("a", "b"):
        np.save(tmp_path / name, image)
    (tmp_path / "val.txt").write_bytes(b"\xef\xbb\xbfb\r\n")  # Lists "b", with a UTF-8 BOM and CRLF.
    (scan,) = SqueezeSegConfig(root=tmp_path, split=tmp_path / "val.txt").open().scans
    assert (scan.points.tolist(), scan.labels.tolist()) == ([[5, 1, -1]], [2])


def test_squeezeseg_reader_reports_array_of_wrong_shape(tmp_path):
    np.save(tmp_path / "points.npy", np.ones((100, 4)))
    with pytest.raises(InputError, match=r"points\.npy has shape"):
        SqueezeSegConfig(root=tmp_path).open().scans[0]
