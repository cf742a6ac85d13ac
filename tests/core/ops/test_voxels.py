import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mink_core.errors import InputError
from mink_core.ops.voxel_keys import MAX_COORDINATE, concatenate_keys, pack_coordinates, unpack_keys
from mink_core.ops.voxels import voxelize_points
from mink_core.sparse.builtin.coordinate_map import BuiltinCoordinateMap

AXIS = st.integers(-5, 5) | st.integers(-MAX_COORDINATE, MAX_COORDINATE)
COORDINATES = st.lists(st.tuples(AXIS, AXIS, AXIS), min_size=1, max_size=30).map(np.array)


def voxelize_array(points, voxel_size, batch_ids=0):
    batch_ids = torch.tensor(np.broadcast_to(batch_ids, len(points)))
    return voxelize_points(torch.tensor(np.float32(points)), batch_ids, voxel_size)


def unpack_rows(keys):
    """Return (N, 4): the batch index, x, y and z."""
    return np.column_stack(unpack_keys(keys))


def compute_strided_coordinates(coordinates, stride):
    coordinate_map = BuiltinCoordinateMap(torch.tensor(np.unique(pack_coordinates(coordinates))), 1)
    while coordinate_map.stride < stride:
        coordinate_map = coordinate_map.strided
    return unpack_rows(coordinate_map.keys)[:, 1:]


@settings(max_examples=40)
@given(st.integers(0, 999), st.integers(0, 500), st.sampled_from([0.05, 0.2, 1.0]))
def test_voxels_contain_their_points_in_any_order(seed, point_count, voxel_size):
    rng = np.random.default_rng(seed)
    points = rng.normal(0, 1, (point_count, 3)).astype(np.float32)
    voxels, shuffled = voxelize_array(points, voxel_size), voxelize_array(rng.permutation(points), voxel_size)
    groups = voxels.groups
    assert (groups.keys.diff() > 0).all()
    coordinates = unpack_rows(groups.keys[groups.group_ids])[:, 1:]
    np.testing.assert_array_equal(coordinates, np.floor(points / np.float32(voxel_size)))
    np.testing.assert_allclose(groups.sizes.float() @ voxels.centroids, points.sum(0), atol=1e-3)
    np.testing.assert_array_equal(voxels.centroids, shuffled.centroids)


@given(st.data(), st.integers(1, 40), st.sampled_from([0.2, 1.0]), st.booleans())
def test_voxelize_points_equals_numpy_unique_rows(data, point_count, voxel_size, is_batched):
    """The input has duplicate points, and points on voxel boundaries."""
    boundaries = st.sampled_from([-1.0, -0.0, 0.0, 1.0, -1e-30]).map(np.float32)
    points = data.draw(arrays(np.float32, (point_count, 3), elements=boundaries | st.floats(-999, 999, width=32)))
    batch_ids = data.draw(arrays(np.int64, point_count, elements=st.integers(0, 2 * is_batched)))
    rows = np.column_stack([batch_ids, np.floor(points / np.float32(voxel_size)).astype(int)])
    cells, point_to_cell, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    voxels = voxelize_array(points, voxel_size, batch_ids)
    np.testing.assert_array_equal(unpack_rows(voxels.groups.keys), cells)
    np.testing.assert_array_equal(voxels.batch_ids, cells[:, 0])
    np.testing.assert_array_equal(voxels.groups.group_ids, point_to_cell.ravel())
    np.testing.assert_array_equal(voxels.groups.sizes, counts)
    means = [points[point_to_cell.ravel() == cell].mean(0, np.float64) for cell in range(len(cells))]
    np.testing.assert_allclose(voxels.centroids, means, atol=1e-4)


@given(st.lists(COORDINATES, min_size=1, max_size=4))
def test_keys_sort_like_coordinates_and_round_trip(scans):
    keys = concatenate_keys([np.unique(pack_coordinates(scan)) for scan in scans])
    distinct = [np.unique(scan, axis=0) for scan in scans]
    assert unpack_rows(keys).tolist() == [[index, *row] for index, scan in enumerate(distinct) for row in scan.tolist()]
    batch_indices = BuiltinCoordinateMap(torch.tensor(keys), len(scans)).batch_indices
    assert batch_indices.bincount().tolist() == list(map(len, distinct))


@given(COORDINATES, st.sampled_from([1, 2, 4, 16, 128]))
def test_strided_coordinates_equal_floor_division(coordinates, stride):
    expected = np.unique(coordinates // stride * stride, axis=0)
    np.testing.assert_array_equal(compute_strided_coordinates(coordinates, stride), expected)


def test_strided_coordinates_round_negative_values_down():
    coordinates = np.array([[-1, -2, -3], [-2, -1, -4], [1, 0, 3]])
    assert compute_strided_coordinates(coordinates, 2).tolist() == [[-2, -2, -4], [0, 0, 2]]


def test_voxels_are_split_and_sorted_by_batch_id(capacity_mode):
    voxels = voxelize_array([[0.1, 0, 0], [0.3, 0, 0], [0.5, 0, 0], [-4, 0, 0], [0, 0, 0]], 1.0, [1, 0, 1, 1, -1])
    assert voxels.groups.group_ids.tolist() == [2, 0, 2, 1, -1]
    assert voxels.batch_ids.tolist() == [0, 1, 1] + [-1] * (len(voxels.batch_ids) - 3)


def test_compute_nan_means_ignores_nan():
    groups = voxelize_array([[0.1, 0, 0], [0.3, 0, 0], [5, 0, 0]], 1.0).groups
    np.testing.assert_array_equal(groups.compute_nan_means(torch.tensor([4, np.nan, np.nan])), [4, np.nan])


@pytest.mark.parametrize("value", [1e9, np.nan, -np.inf])
def test_pack_coordinates_rejects_values_outside_grid(value):
    with pytest.raises(InputError, match="from the origin"):
        pack_coordinates(np.array([[0, value, 0]]))
