import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mink_core.ops.column_grid import MAX_NEIGHBOR_COUNT, build_column_grid
from mink_core.ops.normals import NORMAL_STD, NormalEstimator

RNG = st.integers(0, 999).map(np.random.default_rng)


def create_estimator(points):
    points, frame_ids = torch.tensor(np.float32(points)), torch.zeros(len(points), dtype=torch.int64)
    return NormalEstimator.from_grid(points, frame_ids, 1, build_column_grid(points, frame_ids, 1))


def fit_all_planes(points):
    estimator = create_estimator(points)
    estimator.fit_planes(torch.arange(len(points)))
    return estimator.planes.numpy()


@given(RNG, st.sampled_from([0, 0.01, 0.3]))
def test_fit_planes_equals_lapack(rng, thickness):
    local_points = rng.normal(0, (2, 1, thickness), (MAX_NEIGHBOR_COUNT, 3))
    points = np.float32(Rotation.random(None, rng).apply(local_points) + rng.normal(0, 20, 3))
    variances, axes = np.linalg.eigh(np.cov(points.T, bias=True))
    plane = fit_all_planes(points)[0]
    np.testing.assert_allclose(plane[NORMAL_STD:], np.sqrt(np.abs(variances[:2])), atol=1e-4)
    assert abs(plane[:3] @ axes[:, 0]) == pytest.approx(1, abs=1e-5)


@given(RNG, st.integers(1, 12), st.integers(0, 1))
def test_point_or_line_has_unit_normal_and_zero_thickness(rng, point_count, rank):
    planes = fit_all_planes(rng.normal(size=(point_count, rank)) @ rng.normal(size=(rank, 3)) + rng.normal(0, 20, 3))
    np.testing.assert_allclose(np.linalg.norm(planes[:, :3], axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(planes[:, NORMAL_STD:], 0, atol=1e-3)


def test_fit_planes_finds_tilted_plane_from_dense_points_or_distant_rings():
    rotation = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()
    rings = np.array([(x, y, 0) for x in np.arange(-6, 6, 0.2) for y in np.arange(-6, 6, 1.3)])
    for points in (np.random.default_rng(0).uniform(-4, 4, (2000, 3)) * [1, 1, 0], rings):
        planes = fit_all_planes(points @ rotation.T)
        assert np.abs(planes[:, :3] @ rotation[:, 2]).min() > 0.999
        assert planes[:, NORMAL_STD].max() < 1e-3


def test_fit_planes_does_not_depend_on_earlier_calls():
    points = np.random.default_rng(0).uniform(-2, 2, (500, 3))
    estimator, fitted_rows = create_estimator(points), [3, 7, 20, 499]
    estimator.fit_planes(torch.tensor([20, 3]))
    estimator.fit_planes(torch.tensor([7, 3, 7, -1, 499, 20]))
    np.testing.assert_array_equal(estimator.planes[fitted_rows], fit_all_planes(points)[fitted_rows])
    assert (np.delete(estimator.planes.numpy(), fitted_rows, 0) == -1).all()
