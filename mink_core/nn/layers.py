"""Sparse layers. They hold the weights, and the tensor's coordinate map runs the kernels."""

from typing import Any, Literal

import torch
from torch import Tensor, nn

from mink_core.sparse.coordinate_map import Affine, CoordinateMap, Direction, Epilogue, SparseTensor

Norm = Literal["batch", "instance"]


class InstanceNorm(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))


class Convolution(nn.Module):
    """A convolution, then a norm or else a bias, then an optional residual and ReLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: int,
        norm: Norm | None,
        direction: Direction = "same",
        relu: bool = True,
    ) -> None:
        super().__init__()
        self._folded: tuple[list[tuple[int, int]], Affine] | None = None
        self.size, self.direction, self.relu = size, direction, relu
        shape = (in_channels, out_channels) if size == 1 else (size**3, in_channels, out_channels)
        bound = (in_channels * size**3) ** -0.5
        self.kernel = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.bias = None if norm else nn.Parameter(torch.zeros(out_channels))
        self.norm = {"batch": nn.BatchNorm1d, "instance": InstanceNorm}[norm](out_channels) if norm else None

    def forward(
        self, x: SparseTensor, residual: Tensor | None = None, output_map: CoordinateMap | None = None
    ) -> SparseTensor:
        """An `up` convolution needs `output_map`: the map that its input was strided from."""
        fine_map = output_map or x.coordinate_map
        output_map = fine_map.strided if self.direction == "down" else fine_map
        epilogue = Epilogue(residual, self.relu)
        if affine := self.compute_folded_affine():
            return SparseTensor(self._convolve_features(x.features, fine_map, affine, epilogue), output_map)
        features = self._convolve_features(x.features, fine_map, None, Epilogue())
        if isinstance(self.norm, nn.BatchNorm1d):
            return SparseTensor(output_map.batch_norm(features, self.norm, epilogue), output_map)
        assert self.norm is not None
        return SparseTensor(output_map.instance_norm(features, self.norm.weight, self.norm.bias, epilogue), output_map)

    def compute_folded_affine(self) -> Affine | None:
        """Return the bias, or batch norm at inference, which fold into the convolution. None for any other norm."""
        if self.bias is not None:
            return Affine(torch.ones_like(self.bias), self.bias)
        norm: Any = self.norm
        if self.training or not isinstance(self.norm, nn.BatchNorm1d):
            return None
        weight, bias, mean, variance = tensors = norm.weight, norm.bias, norm.running_mean, norm.running_var
        # A CUDA graph must compute the result itself, to follow later changes to the weights.
        is_cacheable = weight.is_cpu and not torch.is_grad_enabled() and not weight.is_inference()
        key = [(tensor.data_ptr(), tensor._version) for tensor in tensors] if is_cacheable else None
        if key and self._folded and self._folded[0] == key:
            return self._folded[1]
        scale = weight * (variance + norm.eps).rsqrt_()
        affine = Affine(scale, torch.addcmul(bias, mean, scale, value=-1))
        self._folded = (key, affine) if key else None
        return affine

    def _convolve_features(
        self, features: Tensor, fine_map: CoordinateMap, affine: Affine | None, epilogue: Epilogue
    ) -> Tensor:
        if self.size > 1:
            return fine_map.convolve(features, self.kernel, affine, self.size, self.direction, epilogue)
        return fine_map.project(features, self.kernel, affine, epilogue)


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, norm: Norm) -> None:
        super().__init__()
        self.first = Convolution(in_channels, out_channels, 3, norm)
        self.second = Convolution(out_channels, out_channels, 3, norm)
        changes_width = in_channels != out_channels
        self.shortcut = Convolution(in_channels, out_channels, 1, norm, relu=False) if changes_width else nn.Identity()

    def forward(self, x: SparseTensor) -> SparseTensor:
        return self.second(self.first(x), residual=self.shortcut(x).features)
