"""The `minkowski` engine: MinkowskiEngine's own kernels and coordinate manager."""

from functools import cache, cached_property
from typing import Any, Self

import MinkowskiEngine as ME
import torch
from MinkowskiEngineBackend._C import ConvolutionMode
from torch import Tensor

from mink_core.ops.sorting import PADDING_KEY
from mink_core.ops.voxel_keys import unpack_keys
from mink_core.sparse.coordinate_map import Affine, CoordinateMap, Direction, Epilogue, SparseTensor


def create_minkowski_tensor(keys: Tensor, features: Tensor) -> SparseTensor:
    if keys.is_cuda:  # The engine allocates and launches on the current GPU, wherever its inputs are.
        torch.cuda.set_device(keys.device)
    keys = keys[keys != PADDING_KEY]
    # Distinct coordinates keep their order, so the rows of the features stay as they are.
    coordinates = torch.stack(unpack_keys(keys), dim=1).int()
    tensor = ME.SparseTensor(torch.empty(len(keys), 1, device=keys.device), coordinates)
    coordinate_map = MinkowskiCoordinateMap(tensor.coordinate_manager, tensor.coordinate_map_key)
    return SparseTensor(features[: len(keys)], coordinate_map)


class MinkowskiCoordinateMap(CoordinateMap):
    def __init__(self, manager: Any, key: Any) -> None:
        self.manager, self.key = manager, key

    @cached_property
    def strided(self) -> Self:
        return type(self)(self.manager, self.manager.stride(self.key, 2))

    @property
    def batch_indices(self) -> Tensor:
        return self.manager.get_coordinates(self.key)[:, 0]

    def convolve(
        self, features: Tensor, weight: Tensor, affine: Affine | None, size: int, direction: Direction,
        epilogue: Epilogue,
    ) -> Tensor:  # fmt: skip
        function = ME.MinkowskiConvolutionTransposeFunction if direction == "up" else ME.MinkowskiConvolutionFunction
        source = self.strided if direction == "up" else self
        target = self.strided if direction == "down" else self
        kernel, mode = _get_kernel_generator(size, direction), ConvolutionMode.DEFAULT
        output = function.apply(
            _to_full_precision(features), weight, kernel, mode, source.key, target.key, self.manager
        )
        return epilogue(affine(output) if affine else output)

    def instance_norm(self, features: Tensor, scale: Tensor, bias: Tensor, epilogue: Epilogue) -> Tensor:
        if len(features) == self.manager.number_of_unique_batch_indices():  # It refuses scans of one voxel each.
            return epilogue(0 * features * scale + bias)
        normalized = ME.MinkowskiInstanceNormFunction.apply(_to_full_precision(features), self.key, None, self.manager)
        return epilogue(normalized * scale + bias)


@cache
def _get_kernel_generator(size: int, direction: Direction) -> Any:
    return ME.KernelGenerator(kernel_size=size, stride=1 if direction == "same" else 2, dilation=1, dimension=3)


def _to_full_precision(features: Tensor) -> Tensor:
    """MinkowskiEngine has no half-precision kernels, and autocast passes it such features."""
    return features.to(torch.promote_types(features.dtype, torch.float32)).contiguous()
