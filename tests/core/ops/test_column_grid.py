import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from mink_core.ops.column_grid import MAX_NEIGHBOR_COUNT, UNBOUNDED_RADIUS, build_column_grid

RNG = st.integers(0, 999).map(np.random.default_rng)
DISTRIBUTIONS = {
    "normal": lambda rng, count: rng.normal(0, 5, (count, 3)),
    "duplicated": lambda rng, count: rng.normal(0, 2, (count, 3)).round(),
    "clustered": lambda rng, count: rng.normal(0, 0.02, (count, 3)) + 46 * rng.integers(-1, 2, (count, 3)),
    "beyond the grid": lambda rng, count: rng.normal(0, 300, (count, 3)),
}


def build_single_frame_grid(points):
    return build_column_grid(points, torch.zeros(len(points), dtype=torch.int64), 1)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@given(RNG, st.integers(0, 300), st.integers(0, 40), st.floats(0.05, 100), st.integers(1, MAX_NEIGHBOR_COUNT))
def test_queries_equal_kd_tree(capacity_mode, distribution, rng, point_count, query_count, radius, neighbor_count):
    """Frame 1 has no points, and frame id -1 excludes a point or a query."""
    points, queries = (np.float32(DISTRIBUTIONS[distribution](rng, count)) for count in (point_count, query_count))
    frame_ids, query_frame_ids = rng.choice([-1, 0, 2], point_count), rng.integers(-1, 3, query_count)
    grid = build_column_grid(torch.tensor(points), torch.tensor(frame_ids), 3)
    arguments = torch.tensor(queries), torch.tensor(query_frame_ids)
    nearest, distances = (values.numpy() for values in grid.query_nearest(*arguments, radius))
    neighbors = grid.query_knn(*arguments, neighbor_count).numpy()
    for index, (query, frame) in enumerate(zip(queries, query_frame_ids, strict=True)):
        candidates = points[frame_ids == frame]
        if frame < 0 or not len(candidates):
            assert (nearest[index], distances[index], set(neighbors[index])) == (-1, np.inf, {-1})
            continue
        expected, _ = KDTree(candidates).query(query, np.minimum(np.arange(neighbor_count) + 1, len(candidates)))
        assert (frame_ids[neighbors[index]] == frame).all()
        np.testing.assert_allclose(np.linalg.norm(points[neighbors[index]] - query, axis=1), expected, rtol=1e-6)
        if expected[0] < radius:
            assert frame_ids[nearest[index]] == frame
            actual = [distances[index], np.linalg.norm(points[nearest[index]] - query)]
            np.testing.assert_allclose(actual, expected[0], rtol=1e-6)
        else:
            assert (nearest[index], distances[index]) == (-1, np.inf)


def test_queries_handle_grids_with_few_or_no_points():
    two_points, empty = map(build_single_frame_grid, (torch.tensor([[0.0, 0, 0], [3, 0, 0]]), torch.empty(0, 3)))
    query = torch.tensor([[1.0, 0, 0]]), torch.tensor([0])
    assert two_points.query_knn(*query, 4).tolist() == [[0, 1, 1, 1]]
    assert two_points.query_nearest(*query, 0.5)[0].tolist() == [-1]
    assert empty.query_nearest(*query, UNBOUNDED_RADIUS)[0].tolist() == [-1]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_non_finite_or_huge_queries_find_no_neighbor(value):
    grid = build_single_frame_grid(torch.tensor(np.float32(np.random.default_rng(0).normal(0, 3, (200, 3)))))
    queries = torch.zeros(3, 3).fill_diagonal_(value), torch.zeros(3, dtype=torch.int64)
    indices, distances = grid.query_nearest(*queries, 5)
    assert (indices == -1).all()
    assert distances.isinf().all()
    assert (grid.query_knn(*queries, 3) == -1).all()


@pytest.mark.parametrize("neighbor_count", [0, MAX_NEIGHBOR_COUNT + 1])
def test_query_knn_rejects_neighbor_count_out_of_range(neighbor_count):
    with pytest.raises(ValueError, match=f"neighbor_count={neighbor_count}"):
        build_single_frame_grid(torch.zeros(1, 3)).query_knn(torch.zeros(1, 3), torch.tensor([0]), neighbor_count)
