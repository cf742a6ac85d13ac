"""The interface of a sparse engine: convolutions and norms over one set of occupied voxels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

INSTANCE_NORM_EPS = 1e-8
"""MinkowskiEngine's value."""

Direction = Literal["same", "down", "up"]


class Affine(NamedTuple):
    """A scale and a bias (C,) for each channel, such as batch norm with fixed statistics."""

    scale: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.bias.to(features.dtype), features, self.scale.to(features.dtype))


class Epilogue(NamedTuple):
    """The residual addition and ReLU after a layer. An engine may fuse them into the layer's kernel."""

    residual: Tensor | None = None
    relu: bool = False

    def __call__(self, features: Tensor) -> Tensor:
        if self.residual is not None:
            features = features + self.residual
        return features.relu_() if self.relu else features


class CoordinateMap(ABC):
    """The V occupied voxels of a batch of scans at one stride. Features are (V, C).

    Weights have MinkowskiEngine's layout: (offsets, in, out) with x running fastest, odd kernels centered, and even
    ones spanning 0 to size - 1.
    """

    @property
    @abstractmethod
    def strided(self) -> Self:
        """The map at twice the stride."""

    @property
    @abstractmethod
    def batch_indices(self) -> Tensor:
        """(V,): the scan of each voxel."""

    @abstractmethod
    def convolve(
        self, features: Tensor, weight: Tensor, affine: Affine | None, size: int, direction: Direction,
        epilogue: Epilogue,
    ) -> Tensor:  # fmt: skip
        """Convolve within this map, `down` from it to `strided`, or transposed, `up` from `strided` to it."""

    def project(self, features: Tensor, weight: Tensor, affine: Affine | None, epilogue: Epilogue) -> Tensor:
        """Apply a 1x1x1 convolution, whose weight is (in, out)."""
        return epilogue(torch.addmm(affine.bias, features, weight * affine.scale) if affine else features @ weight)

    def concatenate(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.cat([left, right], dim=1)

    @abstractmethod
    def instance_norm(self, features: Tensor, scale: Tensor, bias: Tensor, epilogue: Epilogue) -> Tensor:
        """Normalize each channel over each scan's voxels."""

    def batch_norm(self, features: Tensor, norm: torch.nn.BatchNorm1d, epilogue: Epilogue) -> Tensor:
        """Normalize each channel over the batch, and update the running statistics."""
        if len(features) == 1:  # One voxel has no variance.
            return epilogue(
                functional.batch_norm(features, norm.running_mean, norm.running_var, norm.weight, norm.bias)
            )
        return epilogue(norm(features))


@dataclass(frozen=True)
class SparseTensor:
    features: Tensor
    """(V, C)."""
    coordinate_map: CoordinateMap
