"""The builtin engine's coordinate map: sorted keys, and the kernel maps that are built from them once."""

from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from mink_core.ops.capacity import is_exact_on_host
from mink_core.ops.segments import normalize_per_frame
from mink_core.ops.sorting import PADDING_KEY, find_unique_keys
from mink_core.ops.voxel_keys import BATCH_SHIFT, X_STEP, Y_STEP, Z_STEP
from mink_core.sparse.builtin.cpu_norm import FusedNorm
from mink_core.sparse.builtin.kernel_map import KernelMap
from mink_core.sparse.builtin.memory import allocate_features
from mink_core.sparse.builtin.neighbor_table import NeighborTable
from mink_core.sparse.builtin.pair_lists import PairLists
from mink_core.sparse.coordinate_map import INSTANCE_NORM_EPS, Affine, CoordinateMap, Direction, Epilogue


class BuiltinCoordinateMap(CoordinateMap):
    def __init__(self, keys: Tensor, batch_size: int, stride: int = 1) -> None:
        """`keys` (V,) are sorted and distinct, and may end in PADDING_KEY."""
        self.keys, self.batch_size, self.stride = keys, batch_size, stride
        self._kernel_maps: dict[tuple[int, Direction, bool], KernelMap] = {}

    @cached_property
    def strided(self) -> Self:
        rounded = self.keys & ~((2 * self.stride - 1) * (X_STEP + Y_STEP + Z_STEP))
        keys = find_unique_keys(rounded.masked_fill_(self.keys == PADDING_KEY, PADDING_KEY))
        return type(self)(keys, self.batch_size, 2 * self.stride)

    @property
    def batch_indices(self) -> Tensor:
        return (self.keys >> BATCH_SHIFT).masked_fill_(self.keys == PADDING_KEY, -1)

    def get_kernel_map(self, size: int, direction: Direction, uses_pair_lists: bool) -> KernelMap:
        if direction == "up":
            return self.get_kernel_map(size, "down", uses_pair_lists).transposed
        if (key := (size, direction, uses_pair_lists)) not in self._kernel_maps:
            output_keys = self.keys if direction == "same" else self.strided.keys
            create = PairLists.from_keys if uses_pair_lists else NeighborTable
            self._kernel_maps[key] = create(self.keys, output_keys, size, self.stride)
        return self._kernel_maps[key]

    def convolve(
        self, features: Tensor, weight: Tensor, affine: Affine | None, size: int, direction: Direction,
        epilogue: Epilogue,
    ) -> Tensor:  # fmt: skip
        device_type = features.device.type
        if torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type):
            features = features.to(torch.get_autocast_dtype(device_type))
        kernel_map = self.get_kernel_map(size, direction, _has_cpu_kernels(features))
        return kernel_map.convolve(features, weight, affine, epilogue)

    def project(self, features: Tensor, weight: Tensor, affine: Affine | None, epilogue: Epilogue) -> Tensor:
        if _has_cpu_kernels(features):
            return self.convolve(features, weight[None], affine, 1, "same", epilogue)
        return super().project(features, weight, affine, epilogue)

    def concatenate(self, left: Tensor, right: Tensor) -> Tensor:
        if torch.is_grad_enabled() or not (_has_cpu_kernels(left) and _has_cpu_kernels(right)):
            return super().concatenate(left, right)
        return torch.cat([left, right], dim=1, out=allocate_features(len(left), left.shape[1] + right.shape[1]))

    def instance_norm(self, features: Tensor, scale: Tensor, bias: Tensor, epilogue: Epilogue) -> Tensor:
        if _has_cpu_kernels(features):
            starts = torch.searchsorted(self.keys, torch.arange(self.batch_size) << BATCH_SHIFT).tolist()
            return FusedNorm.apply(
                features, scale, bias, *epilogue, sorted({*starts, len(features)}), INSTANCE_NORM_EPS
            )[0]
        normalized = normalize_per_frame(
            features.to(scale.dtype), self.batch_indices, self.batch_size, INSTANCE_NORM_EPS
        )
        return epilogue(torch.addcmul(bias, normalized, scale))

    def batch_norm(self, features: Tensor, norm: torch.nn.BatchNorm1d, epilogue: Epilogue) -> Tensor:
        row_count = len(features)
        if not _has_cpu_kernels(features) or row_count == 1:
            return super().batch_norm(features, norm, epilogue)
        output, mean, variance = FusedNorm.apply(features, norm.weight, norm.bias, *epilogue, [0, row_count], norm.eps)
        buffers = dict(norm.named_buffers())
        buffers["running_mean"].lerp_(mean[0], norm.momentum or 0.0)
        buffers["running_var"].lerp_(variance[0] * row_count / (row_count - 1), norm.momentum or 0.0)
        buffers["num_batches_tracked"] += 1
        return output


def _has_cpu_kernels(features: Tensor) -> bool:
    return features.dtype == torch.float32 and is_exact_on_host(features)
