import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mink_core.errors import InputError
from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.ops.voxels import voxelize_points
from mink_core.preprocessing.ground_height import compute_height_above_ground
from mink_core.preprocessing.voxel_scan import compute_grid_transform, compute_voxel_heights, voxelize_scan

RNG = st.integers(0, 999).map(np.random.default_rng)


def test_ground_height_follows_slope_under_car_and_above_reflection():
    points = np.float32(np.random.default_rng(0).uniform(-15, 15, (20_000, 3)))
    expected = np.where((np.abs(points[:, :2]) < (2, 1)).all(1), 1.5, 0)
    expected[0] = -4
    points[:, 2] = 0.05 * points[:, 0] - 1.7 + expected
    np.testing.assert_allclose(compute_height_above_ground(points), expected, atol=0.12)


@given(RNG, st.integers(1, 400), st.tuples(*[st.integers(-200, 200)] * 3))
def test_ground_height_is_invariant_to_origin_and_point_order(rng, point_count, offset_m):
    points = np.float32((64 * rng.normal(0, (5, 5, 0.5), (point_count, 3))).round() / 64)  # The offset adds exactly.
    order = rng.permutation(point_count)
    actual = compute_height_above_ground(points[order] + np.float32(offset_m))
    np.testing.assert_allclose(actual, compute_height_above_ground(points)[order], atol=1e-4)


def test_batched_voxel_heights_equal_heights_of_each_scan():
    points = torch.tensor(np.float32(np.random.default_rng(0).normal(0, (8, 8, 0.5), (4000, 3))))
    voxels = voxelize_points(points, torch.arange(4000) % 2, 0.2)
    expected = [compute_height_above_ground(voxels.centroids[voxels.batch_ids == frame].numpy()) for frame in range(2)]
    np.testing.assert_allclose(compute_voxel_heights(voxels, 2), np.concatenate(expected), atol=1e-5)


@given(RNG, st.floats(-np.pi, np.pi), st.floats(-3, 3))
def test_grid_frame_is_invariant_to_yaw_and_height_of_scan(rng, yaw, height_m):
    points = np.float32(rng.normal((2, 1, 0), 5, (200, 3)))
    transformed = transform_points(make_yaw_transform(yaw, (0, 0, height_m)), points)
    actual, expected = (transform_points(compute_grid_transform(scan), scan) for scan in (transformed, points))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("value", [1e9, np.nan, -np.inf])
def test_voxelize_scan_excludes_points_outside_grid(value):
    points = np.random.default_rng(0).normal(0, 5, (200, 3))
    points[0, 1] = value
    assert voxelize_scan(points, 0.2).point_indices.tolist() == list(range(1, 200))
    points[:, 1] = value
    with pytest.raises(InputError, match=r"from its origin|0 usable points"):
        voxelize_scan(points, 0.2)
