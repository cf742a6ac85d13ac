"""The result does not depend on chunk sizes, threads or processes."""

import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

from mink_flow import FlowEstimator

FORK_SCRIPT = """
import multiprocessing, sys
import numpy as np, torch
from mink_flow import FlowEstimator

def estimate_flow():
    return estimator(scans["source"], scans["target"]).flow

torch.set_num_threads(2)
scans, estimator = dict(np.load(sys.argv[1])), FlowEstimator.load(device="cpu", engine="builtin")
expected = estimate_flow()
with multiprocessing.get_context("fork").Pool(1) as pool:
    np.testing.assert_allclose(pool.apply_async(estimate_flow).get(timeout=120), expected, atol=1e-4)
np.testing.assert_array_equal(estimate_flow(), expected)
"""


def estimate_flow(estimator, pair):
    return estimator(pair.source.points, pair.target.points, pair.dt)


@pytest.mark.parametrize("initial_flow", ["votes", "mean"])
def test_flow_does_not_depend_on_chunk_size(monkeypatch, pair, initial_flow):
    estimator = FlowEstimator.load(device="cpu", engine="builtin", initial_flow=initial_flow)
    expected = estimate_flow(estimator, pair)
    for name in ("correlation._MAX_CHUNK_ROWS", "set_conv.MAX_CHUNK_ROWS"):
        monkeypatch.setattr(f"mink_flow.model.{name}", 100)
    np.testing.assert_allclose(estimate_flow(estimator, pair).flow, expected.flow, atol=1e-4)


@pytest.mark.parametrize("thread_count", [1, 2, 3])
def test_result_repeats_exactly_and_does_not_depend_on_thread_count(
    set_thread_count, estimator, pair, result, thread_count
):
    set_thread_count(thread_count)
    first, second = estimate_flow(estimator, pair), estimate_flow(estimator, pair)
    np.testing.assert_array_equal(first.flow, second.flow)
    np.testing.assert_array_equal(first.object_id, result.object_id)
    np.testing.assert_allclose(first.flow, result.flow, atol=1e-5)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="The platform has no fork")
def test_forked_pool_estimates_flow_after_call_in_parent(pair, tmp_path):
    np.savez(tmp_path / "pair.npz", source=pair.source.points, target=pair.target.points)
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, tmp_path / "pair.npz"], check=True, timeout=600)
