import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

from mink_core.ops.dbscan import NOISE, run_dbscan, run_sklearn_dbscan


def assert_partition_equals_sklearn(points, frame_ids, weights, eps, min_samples):
    points = np.float32(points)
    arguments = torch.tensor(points), torch.tensor(frame_ids), 3, torch.tensor(weights), eps, min_samples
    labels = run_dbscan(*arguments).numpy()
    np.testing.assert_array_equal(labels, run_sklearn_dbscan(*arguments))
    assert (labels[frame_ids < 0] == NOISE).all()
    for frame in set(frame_ids) - {-1}:
        mask = frame_ids == frame
        expected = DBSCAN(eps, min_samples=min_samples).fit_predict(points[mask], sample_weight=weights[mask])
        # scikit-learn numbers the clusters in the order of their first core points, which are the labels.
        np.testing.assert_array_equal(
            np.unique(np.append(labels[mask], NOISE), return_inverse=True)[1][:-1] - 1, expected
        )


@given(st.integers(0, 999), st.integers(0, 500), st.floats(0.3, 1.5), st.integers(1, 12), st.sampled_from([0, 40, 250]))
def test_run_dbscan_equals_sklearn(capacity_mode, seed, point_count, eps, min_samples, offset_m):
    rng = np.random.default_rng(seed)
    points = rng.normal(offset_m, (3, 3, 0.5), (point_count, 3))
    frame_ids, weights = rng.choice([-1, 0, 0, 2], point_count), rng.integers(1, 4, point_count)
    assert_partition_equals_sklearn(points, frame_ids, weights, eps, min_samples)


@pytest.mark.parametrize("seed", range(3))
def test_run_dbscan_equals_sklearn_with_two_threads(set_thread_count, seed):
    """The density is near the percolation threshold, so the threads merge long clusters concurrently."""
    set_thread_count(2)
    rng = np.random.default_rng(seed)
    points = rng.uniform((-25, -25, 0), (25, 25, 1), (20_000, 3))
    assert_partition_equals_sklearn(points, rng.integers(0, 2, len(points)), rng.integers(1, 3, len(points)), 0.75, 5)


@pytest.mark.parametrize("direction", [1, -1])
def test_border_point_joins_first_cluster_without_merging_clusters(direction):
    """Each neighbor is at exactly `eps`, which is inclusive."""
    points = np.outer([0, 1, 2, -1, -2], [direction, 0, 0])
    assert_partition_equals_sklearn(points, np.zeros(5, np.int64), np.array([1, 1, 4, 1, 4]), 1.0, 5)
