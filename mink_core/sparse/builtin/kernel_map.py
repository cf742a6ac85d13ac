"""What the convolution needs of a backend: which input voxel feeds which output voxel, and the two products."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from mink_core.kernels import device_function
from mink_core.ops.voxel_keys import X_STEP, Y_STEP
from mink_core.sparse.coordinate_map import Affine, Epilogue


class KernelMap(ABC):
    input_count: int

    @property
    @abstractmethod
    def transposed(self) -> "KernelMap":
        """The map with inputs and outputs exchanged at each offset."""

    @abstractmethod
    def multiply(self, features: Tensor, weight: Tensor, affine: Affine | None, epilogue: Epilogue) -> Tensor:
        """Convolve `features` (inputs, in) with `weight` (offsets, in, out), without a gradient."""

    @abstractmethod
    def compute_weight_gradient(self, features: Tensor, output_gradient: Tensor) -> Tensor:
        """Return (offsets, in, out)."""

    def convolve(self, features: Tensor, weight: Tensor, affine: Affine | None, epilogue: Epilogue) -> Tensor:
        """As `multiply`, with gradients. The backward pass keeps the input and the map, and no gathered copy."""
        if features.shape != (self.input_count, weight.shape[1]):  # The kernels do not check their bounds.
            raise ValueError(f"Expected {self.input_count} x {weight.shape[1]} features, not {tuple(features.shape)}.")
        weight = weight.to(features.dtype)
        if not torch.is_grad_enabled():
            return self.multiply(features, weight, affine, epilogue)
        output = _Convolution.apply(features, weight, self)
        return epilogue(affine(output) if affine else output)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, kernel_map: KernelMap) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.kernel_map = kernel_map
        return kernel_map.multiply(features, weight, None, Epilogue())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (features, weight), kernel_map, gradient = ctx.saved_tensors, ctx.kernel_map, gradient.contiguous()
        needs_features, needs_weight, _ = ctx.needs_input_grad
        return (
            kernel_map.transposed.multiply(gradient, weight.mT, None, Epilogue()) if needs_features else None,
            kernel_map.compute_weight_gradient(features, gradient) if needs_weight else None,
            None,
        )


@device_function
def get_column_offset(column: int, size: int, stride: int) -> int:
    """Return the key offset of the lowest voxel in one of a kernel's size * size columns along z."""
    first = -((size - 1) // 2)
    return stride * ((first + column % size) * X_STEP + (first + column // size) * Y_STEP + first)
