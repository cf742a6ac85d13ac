"""The cost layer: two SetConv layers, which give each patch a unit descriptor."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_core.ops.column_grid import ColumnGrid
from mink_core.ops.segments import gather_rows, normalize_per_frame
from mink_flow.clustering.patches import Patches

MAX_CHUNK_ROWS = 8192
"""More patches than a street has. On the CPU it bounds the memory of the widest layers in a crowded scene."""
_NEIGHBOR_COUNT = 8


def split_rows(values: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return values.split(MAX_CHUNK_ROWS, dim) if values.is_cpu else (values,)


class Neighborhoods(NamedTuple):
    indices: Tensor
    """(K, P): each patch center's nearest points."""
    offsets: Tensor
    """(K, P, 3)."""


def _find_neighborhoods(patches: Patches, grid: ColumnGrid, points: Tensor) -> Neighborhoods:
    indices = grid.query_knn(patches.centers, patches.pair_ids, _NEIGHBOR_COUNT).T.contiguous()
    return Neighborhoods(indices, gather_rows(points, indices.flatten()).view(*indices.shape, 3) - patches.centers)


class SetConv(nn.Module):
    """Each center takes the maximum, over its neighbors, of a linear layer on their features and offsets."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.of_features = nn.Linear(in_channels, width, bias=False)
        self.of_offsets = nn.Linear(3, width, bias=False)
        self.mix = nn.Linear(width, width, bias=False)
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, neighborhoods: Neighborhoods, features: Tensor, pair_ids: Tensor, pair_count: int) -> Tensor:
        """Map the neighbors' `features` (N, in_channels) to (P, width), with an instance norm for each pair."""
        projected, offset_weight = self.of_features(features), 4 * self.of_offsets.weight.T
        pooled = []
        for indices, offsets in zip(*(split_rows(values, 1) for values in neighborhoods), strict=True):
            activations = gather_rows(projected, indices.flatten()).addmm_(offsets.flatten(0, 1), offset_weight)
            pooled.append(activations.view(*indices.shape, len(self.scale)).amax(0).relu())
        normalized = normalize_per_frame(self.mix(torch.cat(pooled)), pair_ids, pair_count, 1e-5)
        return torch.addcmul(self.shift, normalized, self.scale).relu_()


class CostLayer(nn.Module):
    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        self.over_voxels, self.over_patches = SetConv(in_channels, width), SetConv(width, width)
        # Positive descriptors with a large common part start out similar, so the first correlation is soft.
        nn.init.constant_(self.over_patches.shift, 3.0)

    def forward(self, patches: Patches, pair_count: int) -> Tensor:
        """Return (P, width)."""
        voxel_neighborhoods = _find_neighborhoods(patches, patches.voxel_grid, patches.points)
        features = self.over_voxels(voxel_neighborhoods, patches.features, patches.pair_ids, pair_count)
        patch_neighborhoods = _find_neighborhoods(patches, patches.center_grid, patches.centers)
        return functional.normalize(
            self.over_patches(patch_neighborhoods, features, patches.pair_ids, pair_count), dim=1
        )
