"""Running a tensor function in padded mode, as a replayed CUDA graph."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from mink_core.ops.capacity import CapacityPlan
from mink_core.ops.transfer import download

_MAX_CACHED_SIGNATURES = 8

_log = logging.getLogger(__name__)


@dataclass
class _Recording:
    """What is kept for one combination of input shapes and non-tensor arguments."""

    plan: CapacityPlan = field(default_factory=CapacityPlan)
    graph: Any = None
    inputs: list[Any] = field(default_factory=list)
    outputs: Any = None


class GraphRunner:
    """Calls `function` with one host synchronization, once its data-dependent sizes are known.

    The first call with new input shapes measures those sizes. Later calls reuse them as capacities, and on CUDA replay
    a graph. If a count exceeds its capacity, the call is repeated with larger ones, so no row is ever dropped.
    """

    def __init__(self, function: Callable[..., Any], returns_to_host: bool, can_capture: bool = True) -> None:
        """`function` takes and returns tuples of tensors and hashable values, and must not need gradients.

        Without `can_capture`, for a function that synchronizes by itself, every call measures the sizes.
        """
        self._function, self._returns_to_host, self._can_capture = function, returns_to_host, can_capture
        self._recordings: OrderedDict[Hashable, _Recording] = OrderedDict()
        self._lock, self._has_capture_failed = Lock(), False

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = tree_flatten(arguments)
        signature = tuple((leaf.shape, leaf.dtype) if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        with self._lock:
            recording = self._recordings.setdefault(signature, _Recording())
            self._recordings.move_to_end(signature)
            if len(self._recordings) > _MAX_CACHED_SIGNATURES:
                self._recordings.popitem(last=False)
            plan = recording.plan
            if not plan.is_measuring:
                outputs, counts = self._replay_graph(recording, leaves, structure)
                if self._returns_to_host:
                    outputs, counts = download((outputs, counts))
                else:
                    outputs, counts = tree_map_only(Tensor, Tensor.clone, outputs), download(counts)
                if (counts.numpy() <= plan.capacities).all():
                    return outputs
                recording.graph, recording.outputs, plan.is_measuring = None, None, True
            outputs, _ = self._run_function(plan, arguments)
            plan.is_measuring = not self._can_capture
            return download(outputs) if self._returns_to_host else outputs

    def _run_function(self, plan: CapacityPlan, arguments: Any) -> tuple[Any, Tensor]:
        with plan.activate():
            outputs = self._function(*arguments)
        return outputs, torch.stack(plan.counts)

    def _replay_graph(self, recording: _Recording, leaves: list[Any], structure: Any) -> tuple[Any, Tensor]:
        is_cuda = any(isinstance(leaf, Tensor) and leaf.is_cuda for leaf in leaves)
        if is_cuda and recording.graph is None and not self._has_capture_failed:
            self._capture_graph(recording, leaves, structure)
        if recording.graph is None:
            return self._run_function(recording.plan, tree_unflatten(leaves, structure))
        for buffer, leaf in zip(recording.inputs, leaves, strict=True):
            if isinstance(leaf, Tensor):
                buffer.copy_(leaf)
        recording.graph.replay()
        return recording.outputs

    def _capture_graph(self, recording: _Recording, leaves: list[Any], structure: Any) -> None:
        recording.inputs, graph = tree_map_only(Tensor, Tensor.clone, leaves), torch.cuda.CUDAGraph()
        try:
            # The outer context restores the current stream even if the capture cannot be ended.
            stream = torch.cuda.Stream()
            with torch.cuda.stream(stream), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                recording.outputs = self._run_function(recording.plan, tree_unflatten(recording.inputs, structure))
            recording.graph = graph
        except RuntimeError as error:
            self._has_capture_failed = True
            _log.warning(f"CUDA graph capture failed, so kernels are launched one by one, which is slower: {error}")
