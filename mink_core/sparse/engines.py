"""Selection of a sparse engine."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from mink_core.device import select_device
from mink_core.errors import InputError
from mink_core.ops.transfer import upload
from mink_core.ops.voxel_keys import concatenate_keys, validate_batch_size
from mink_core.sparse.builtin.coordinate_map import BuiltinCoordinateMap
from mink_core.sparse.coordinate_map import SparseTensor

EngineName = Literal["auto", "builtin", "minkowski"]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Engine:
    name: Literal["builtin", "minkowski"]
    device: torch.device

    def create_tensor(self, keys_per_scan: Sequence[np.ndarray], features: Tensor) -> SparseTensor:
        """Batch scans from the host: each one's sorted distinct keys, and `features` (V, C) for all of them."""
        keys = upload(concatenate_keys(keys_per_scan), self.device)
        return self.create_tensor_from_keys(keys, features.to(self.device), len(keys_per_scan))

    def create_tensor_from_keys(self, keys: Tensor, features: Tensor, batch_size: int) -> SparseTensor:
        """From sorted distinct `keys` (V,) and `features` (V, C) on the device. MinkowskiEngine drops padding rows."""
        validate_batch_size(batch_size)
        if not len(features):  # MinkowskiEngine would crash the process.
            raise InputError("A sparse tensor needs at least one voxel.")
        if self.name == "builtin":
            return SparseTensor(features, BuiltinCoordinateMap(keys, batch_size))
        from mink_core.sparse.minkowski import create_minkowski_tensor

        return create_minkowski_tensor(keys, features)


def select_engine(name: str = "auto", device: str | torch.device = "auto") -> Engine:
    """`auto` is MINK_ENGINE where that is set; else `minkowski` on CUDA, if built for it; else `builtin`."""
    device = select_device(device)
    if name == "auto":
        name = os.environ.get("MINK_ENGINE") or "auto"
    if name not in ("auto", "builtin", "minkowski"):
        raise InputError(f"The engine is auto, builtin or minkowski, not {name!r}.")
    if name == "minkowski" and (problem := _find_minkowski_problem(device)):
        raise InputError(f"MinkowskiEngine {problem}; run `python tools/install_minkowski.py`.")
    if name == "auto" and device.type == "cuda" and not _find_minkowski_problem(device):
        name = "minkowski"
    engine = Engine("minkowski" if name == "minkowski" else "builtin", device)
    _log.info("Sparse engine: %s on %s", engine.name, device)
    return engine


def _find_minkowski_problem(device: torch.device) -> str | None:
    if find_spec("MinkowskiEngine") is None:
        return "is not installed"
    try:
        import MinkowskiEngine
    except ImportError as error:
        return f"does not load ({error})"
    if device.type == "cuda" and not MinkowskiEngine.is_cuda_available():
        return "was built without CUDA"
    return None
