"""The process group of a training run: a single process, or the processes that torchrun started."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from mink_core.device import select_device
from mink_core.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class DistributedContext:
    """This process's rank and device. The methods are collectives: every rank must call them in the same order."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def gather_objects(self, value: T) -> list[T]:
        """Return the picklable `value` of every process, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def reduce_max(self, tensor: torch.Tensor) -> None:
        """Replace `tensor` with its elementwise maximum over all processes. NCCL does not block the host for this."""
        if self.size > 1:
            dist.all_reduce(tensor, dist.ReduceOp.MAX)

    def run_on_main(self, function: Callable[[], T]) -> T:
        """Call `function` on rank 0 only. Every rank returns its result, or raises its InputError or OSError."""
        if self.size == 1:
            return function()
        results: list[Any] = [capture_result(function) if self.is_main else None]
        dist.broadcast_object_list(results)
        return unwrap_result(results[0])

    def broadcast_buffers(self, module: torch.nn.Module) -> None:
        """Copy the buffers of rank 0, whose batch norm statistics are the ones saved, to every rank."""
        if self.size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, src=0)


@contextmanager
def init_distributed(device_name: str) -> Iterator[DistributedContext]:
    """Select the device for "auto", "cpu" or "cuda", and join the process group if torchrun started several ranks."""
    device = _select_rank_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device=device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(dist.get_rank(), dist.get_world_size(), device)
        # A Gloo thread that still references a tensor at interpreter exit aborts the process.
        dist.barrier()
        gc.collect()
    finally:
        dist.destroy_process_group()


def capture_result(function: Callable[[], T]) -> T | InputError | OSError:
    """Return the result of `function`, or the user-facing exception that it raised, for transfer between processes."""
    try:
        return function()
    except (InputError, OSError) as error:
        return error


def unwrap_result(result: T | InputError | OSError) -> T:
    """Return a value from `capture_result`, or raise it if it is an exception."""
    if isinstance(result, InputError | OSError):
        raise result
    return result


def _select_rank_device(device_name: str) -> torch.device:
    """On CUDA, select the GPU whose index is torchrun's LOCAL_RANK, and make it the current device."""
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    try:
        device = select_device(device_name)
        if device.type == "cuda":
            device = select_device(f"cuda:{local_rank}")
            torch.cuda.set_device(device)
    except InputError as error:
        raise InputError(f"train.device is {device_name} and the local rank is {local_rank}. {error}") from error
    return device
