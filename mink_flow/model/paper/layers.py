"""SetConv and the pointwise layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_flow.model.paper.sampling import Neighborhoods, PointPyramid, gather_features


class InstanceNorm(nn.Module):
    """Normalizes each channel of (..., B, C) over the leading axes, separately for each of the B clouds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        # A batch norm over B * C channels is one fused kernel, and needs no transposition.
        cloud_count, width = features.shape[-2:]
        weight, bias = self.weight.repeat(cloud_count), self.bias.repeat(cloud_count)
        columns = features.reshape(-1, cloud_count * width)
        return functional.batch_norm(columns, None, None, weight, bias, training=True).view(features.shape)


def create_mlp(widths: Sequence[int], is_normalized: bool) -> nn.Sequential:
    """Return a linear layer, an optional instance norm and a ReLU between each two of `widths`."""
    layers: list[nn.Module] = []
    for in_channels, width in pairwise(widths):
        linear = nn.Linear(in_channels, width, bias=not is_normalized)
        if not is_normalized:
            nn.init.kaiming_normal_(linear.weight)
        layers += [linear, InstanceNorm(width), nn.ReLU()] if is_normalized else [linear, nn.ReLU()]
    return nn.Sequential(*layers)


def create_head(in_channels: int, width: int, out_channels: int) -> nn.Sequential:
    """Return two linear layers with a ReLU between them. The untrained output is zero."""
    output = nn.Linear(width, out_channels)
    for parameter in output.parameters():
        nn.init.zeros_(parameter)
    return create_mlp([in_channels, width], is_normalized=False).append(output)


class SetConv(nn.Module):
    """Each center takes the maximum, over its neighbors, of an MLP on their features and offsets."""

    def __init__(self, mlp: nn.Sequential) -> None:
        """`mlp` starts with a linear layer, whose last three inputs are the offset."""
        super().__init__()
        self.input_layer, self.layers = cast(nn.Linear, mlp[0]), mlp[1:]

    @classmethod
    def from_widths(cls, in_channels: int, widths: Sequence[int], is_normalized: bool) -> "SetConv":
        return cls(create_mlp([in_channels + 3, *widths], is_normalized))

    @classmethod
    def create_linear(cls, in_channels: int, width: int) -> "SetConv":
        """With one linear layer, and neither norm nor activation."""
        return cls(nn.Sequential(nn.Linear(in_channels + 3, width)))

    def forward(self, neighborhoods: Neighborhoods, features: Tensor) -> Tensor:
        """Map the neighbors' `features` (..., in_channels) to (N, B, width)."""
        # Projecting before gathering costs 1 / K of the products.
        weight, rows = self.input_layer.weight, neighborhoods.rows
        projected = gather_features(functional.linear(features, weight[:, :-3], self.input_layer.bias), rows)
        activations = torch.addmm(projected.flatten(0, -2), neighborhoods.offsets.flatten(0, -2), weight[:, -3:].T)
        return self.layers(activations.unflatten(0, rows.shape)).amax(0)


class VectorEncoder(nn.Module):
    """Two SetConv layers, which give each center a code of a flow, a confidence or an error."""

    WIDTH = 16

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.wide = SetConv.from_widths(in_channels, (32, 32, 32), is_normalized=False)
        self.narrow = SetConv.from_widths(32, (self.WIDTH,) * 3, is_normalized=False)

    def forward(self, pyramid: PointPyramid, values: Tensor) -> Tensor:
        """(N, B, in_channels) to (N, B, WIDTH)."""
        return self.narrow(pyramid.find_neighborhoods(1, 1, 8), self.wide(pyramid.find_neighborhoods(1, 1, 16), values))
