"""Launching an element kernel on the device of its arguments."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

from mink_core.kernels import cpu

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class ElementKernel:
    function: Callable[..., None]
    min_chunk_size: int
    """The fewest elements that are worth handing to another CPU thread."""

    def __call__(self, element_count: int, *inputs: Any, **outputs: Any) -> None:
        """Run `function(index, *inputs, **outputs)` for each index below `element_count`, in any order.

        Arguments are tensors on one device or NumPy arrays, scalars, and named tuples of those. The first output is
        an array, and selects the device. Outputs are contiguous and follow the order of the function's parameters.
        """
        if not element_count:
            return
        arguments = (*inputs, *outputs.values())
        if getattr(arguments[len(inputs)], "is_cpu", True):
            cpu.launch_kernel(self.function, element_count, self.min_chunk_size, arguments)
        elif is_cuda_target_available():
            from mink_core.kernels import cuda

            cuda.launch_kernel(self.function, element_count, arguments, arguments[len(inputs)].device)
        else:
            self._run_on_host(element_count, inputs, tuple(outputs.values()))

    def _run_on_host(self, element_count: int, inputs: tuple[Any, ...], outputs: tuple[Any, ...]) -> None:
        from torch import Tensor
        from torch.utils._pytree import tree_map_only

        arguments = tree_map_only(Tensor, lambda tensor: tensor.detach().cpu(), (*inputs, *outputs))
        cpu.launch_kernel(self.function, element_count, self.min_chunk_size, arguments)
        for output, host_output in zip(outputs, arguments[len(inputs) :], strict=True):
            output.copy_(host_output)


def element_kernel(min_chunk_size: int = 2048) -> Callable[[Callable[..., None]], ElementKernel]:
    """Decorate a function of an element index. Lower `min_chunk_size` in proportion to the cost of an element."""
    return lambda function: ElementKernel(function, min_chunk_size)


def get_lane_count(device: Any, cuda_lane_count: int) -> int:
    """Return how many elements share one large work item, such as a cluster: 1 on the CPU, many on CUDA.

    Element `index` is lane `index % lane_count` of item `index // lane_count`, and takes every `lane_count`-th row.
    """
    return cuda_lane_count if _runs_on_cuda(device) else 1


def _runs_on_cuda(device: Any) -> bool:
    return device.type == "cuda" and is_cuda_target_available()


@cache
def is_cuda_target_available() -> bool:
    is_available = find_spec("numba_cuda") is not None
    if not is_available:
        _log.warning("numba-cuda is not installed, so geometry kernels run on the CPU; install the `cuda` extra.")
    return is_available
