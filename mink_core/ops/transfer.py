"""Copies between the host and a device."""

from functools import cache
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

T = TypeVar("T")


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """Return `array` as a tensor on `device`, without waiting for the device. On the CPU they share memory."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def download(tensors: T) -> T:
    """Return a tensor, or nested tuples of them, on the host, with one synchronization."""
    devices = {leaf.device for leaf in tree_leaves(tensors) if isinstance(leaf, Tensor) and leaf.is_cuda}
    if devices:
        tensors = tree_map_only(Tensor, lambda tensor: tensor.to("cpu", non_blocking=True), tensors)
    for device in devices:
        torch.cuda.current_stream(device).synchronize()
    return tensors


@cache
def get_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return `values` as a read-only tensor that is uploaded once, since a CUDA graph cannot capture an upload."""
    return torch.tensor(values, device=device)
