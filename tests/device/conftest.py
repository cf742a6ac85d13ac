"""Runs CUDA's code paths on the CPU: padded mode, sort-based grouping, neighbor tables and many lanes for each item."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from mink_core.simulation import SimulatorConfig, simulate_sequence
from mink_flow import FlowEstimator
from mink_flow.estimator import estimate_motion
from mink_flow.pipeline import Pipeline


@pytest.fixture(scope="session")
def scans():
    """Five skewed sweeps with point times, which take every stage, including deskewing."""
    config = SimulatorConfig(
        sensor="hdl32", scene="city", columns=(400, 400), rate_hz=(10, 10), ego_speed=(8, 12), compensated_share=0
    )
    pairs = list(simulate_sequence(3, 4, config))
    scans = [pair.source for pair in pairs] + [pairs[-1].target]
    assert np.ptp(scans[0].point_times) > 0.05
    return [replace(scan, pose=None) for scan in scans]


@pytest.fixture(scope="session")
def load_padded_estimator():
    def load(**settings):
        estimator = FlowEstimator.load(device="cpu", engine="builtin", **settings)
        estimator.pipeline = Pipeline(estimator.network, estimator.engine, estimate_motion, is_padded=True)
        return estimator

    return load


@pytest.fixture
def cuda_lane_counts(monkeypatch):
    """Use CUDA's lane counts on one CPU thread, where `accumulate` needs no atomics."""
    monkeypatch.setattr("mink_core.kernels.launch._runs_on_cuda", lambda device: True)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
