import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mink_core.kernels.launch import ElementKernel
from mink_core.ops import capacity, graph_runner
from mink_core.ops.graph_runner import GraphRunner
from mink_core.training.config import load_config
from mink_flow import FlowEstimator
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.task import FlowTask

SETTINGS = {
    "default": {},
    "refitted": {"ego_motion": "refitted"},
    "cost_volume": {"initial_flow": "mean", "updates": "cost_volume", "iterations": 1},
}
SYNCHRONIZING_OPERATORS = {
    "_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "unique_consecutive", "equal",
    "repeat_interleave", "bincount", "_linalg_check_errors", "_linalg_svd", "_linalg_eigh",
}  # fmt: skip


def assert_same_results(actual_results, expected_results):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        np.testing.assert_allclose(actual.ego_motion, expected.ego_motion, atol=1e-3)
        assert np.linalg.norm(actual.flow - expected.flow, axis=1).mean() < 1e-3
        assert np.mean(actual.object_id == expected.object_id) > 0.999
        assert actual.deskewed == expected.deskewed


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.usefixtures("cuda_lane_counts")
def test_padded_stream_equals_exact_stream(name, scans, load_padded_estimator):
    expected = list(FlowEstimator.load(device="cpu", engine="builtin", **SETTINGS[name]).stream(scans))
    assert all(result.objects for result in expected)
    assert_same_results(load_padded_estimator(**SETTINGS[name]).stream(scans), expected)


@pytest.mark.parametrize("fraction", [0.05, 0.5])
def test_capacity_overflow_repeats_the_stage_and_drops_nothing(fraction, scans, load_padded_estimator):
    estimator = load_padded_estimator()
    expected = estimator(*scans[:2])
    plans = [
        recording.plan
        for runner in (estimator.pipeline._run_encoder, estimator.pipeline._run_estimator)
        for recording in runner._recordings.values()
    ]
    # The encoder's capacities stay, so that the motion stage gets the same input shapes and uses its reduced plan.
    for plan in plans[::-1]:
        plan.capacities = [max(1, int(fraction * size)) for size in plan.capacities]
        assert_same_results([estimator(*scans[:2])], [expected])
        assert all(count <= size for count, size in zip(plan.counts, plan.capacities, strict=True))


def test_overflow_of_each_capacity_alone_gives_the_same_result(scans, load_padded_estimator):
    estimator = load_padded_estimator()
    estimator(*scans[:2])
    estimator.pipeline._run_estimator._recordings.clear()
    expected = estimator(*scans[:2])
    (recording,) = estimator.pipeline._run_estimator._recordings.values()
    for index, count in enumerate([int(count) for count in recording.plan.counts]):
        recording.plan.capacities[index] = max(1, count // 2)
        assert_same_results([estimator(*scans[:2])], [expected])


def test_exact_mode_with_cuda_algorithms_gives_the_same_training_losses(monkeypatch):
    """Training on CUDA uses exact sizes, and none of the CPU's shortcuts: it also meets empty tensors."""
    overrides = ["start_from=default", "train.device=cpu", "engine=builtin", "validation=null", "objects_per_pair=null"]
    task = FlowTask(load_config(FlowRunConfig, Path(__file__).parents[2] / "configs/flow/quickstart.yaml", overrides))
    batch = [task.prepare(task.sources[0].samples[index], np.random.default_rng(index)) for index in range(2)]

    def compute_losses():
        torch.manual_seed(0)
        losses = task.model.eval()(batch)
        losses["total"].backward()
        return {name: loss.item() for name, loss in losses.items()}

    expected = compute_losses()
    for name, module in list(sys.modules.items()):
        if name.startswith("mink_core.") and hasattr(module, "is_exact_on_host"):
            monkeypatch.setattr(module, "is_exact_on_host", lambda tensor: False)
    assert compute_losses() == pytest.approx(expected, rel=1e-2)


class SynchronizationCounter(TorchDispatchMode):
    """Records operators that make the host wait for a CUDA device."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        has_mask_index = name.startswith("index") and any(
            isinstance(index, torch.Tensor) and index.dtype == torch.bool
            for index in (args[1] if isinstance(args[1], list | tuple) else ())
        )
        if capacity.is_padded() and (name in SYNCHRONIZING_OPERATORS or has_mask_index):
            self.names.append(name)
        return function(*args, **(kwargs or {}))


class TransferCounter(TorchFunctionMode):
    """Records copies to or from the host inside a stage, which the dispatcher does not see on the CPU."""

    def __init__(self, names):
        super().__init__()
        self.names = names

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if capacity.is_padded() and function.__name__ in {
            "cpu",
            "numpy",
            "tolist",
            "tensor",
            "new_tensor",
            "__array__",
        }:
            self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))


def test_stream_synchronizes_twice_for_each_scan(scans, load_padded_estimator, monkeypatch):
    estimator, counter = load_padded_estimator(), SynchronizationCounter()
    for _ in range(2):
        list(estimator.stream(scans))
    download = graph_runner.download
    monkeypatch.setattr(graph_runner, "download", lambda tensors: counter.names.append("download") or download(tensors))
    with counter, TransferCounter(counter.names):
        results = list(estimator.stream(scans))
    assert counter.names == ["download"] * (len(scans) + len(results))


@pytest.mark.parametrize("name", SETTINGS)
def test_stages_run_on_a_device_without_readable_memory(name, scans, load_padded_estimator, monkeypatch):
    """On the meta device, a read by the host raises, and so does a tensor that is created on the wrong device."""
    estimator, calls, call = load_padded_estimator(**SETTINGS[name]), {}, GraphRunner.__call__
    with monkeypatch.context() as patch:
        patch.setattr(GraphRunner, "__call__", lambda self, *arguments: call(self, *calls.setdefault(self, arguments)))
        list(estimator.stream(scans[:2]))
    devices = set()

    def record_devices(_kernel, _element_count, *inputs, **outputs):
        devices.update(leaf.device.type for leaf in tree_leaves((inputs, outputs)) if isinstance(leaf, torch.Tensor))

    monkeypatch.setattr(ElementKernel, "__call__", record_devices)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    estimator.network.to("meta")
    for runner, arguments in calls.items():
        (recording,) = runner._recordings.values()
        with torch.no_grad():
            outputs = runner._run_function(
                recording.plan, tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), arguments)
            )
        devices.update(leaf.device.type for leaf in tree_leaves(outputs) if isinstance(leaf, torch.Tensor))
    assert len(calls) == 2
    assert devices == {"meta"}
