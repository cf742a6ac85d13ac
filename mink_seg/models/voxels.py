"""The sparse voxel model: its configuration, its input features, its backbone and its heads."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from mink_core.config.base import Settings
from mink_core.config.plugins import Pluggable
from mink_core.nn.backbone import BackboneConfig, create_backbone
from mink_core.nn.layers import Convolution
from mink_core.ops.segments import gather_rows
from mink_core.ops.sorting import Groups
from mink_core.preprocessing.voxel_scan import INPUT_CHANNELS, compute_input_features, voxelize_scan
from mink_core.sparse.coordinate_map import SparseTensor
from mink_core.sparse.engines import Engine
from mink_seg.models.cells import Projection

_ROUGHNESS_SCALE_M = 0.02
_RANGE_SCALE_M = 10.0


class VoxelModelConfig(Settings):
    kind: Literal["voxels"] = "voxels"
    voxel_size: float = Field(default=0.2, ge=0.01, le=1)
    """Edge length in meters."""
    extra_features: tuple[Literal["roughness", "range"], ...] = ("roughness", "range")
    """Input features besides occupancy, height and the centroid's offset. `roughness` is the standard deviation of z
    within the voxel. `range` is the horizontal distance from the origin, so it needs scans in the sensor frame."""
    embedding_width: PositiveInt | None = 16
    """Channel count of the pointwise layer before the backbone. With None, the backbone reads the input features."""
    backbone: Pluggable[BackboneConfig] = BackboneConfig()
    head_width: PositiveInt | None = None
    """If set, the head is two convolutions with this many channels and instance norm between them, and not linear."""

    @property
    def input_width(self) -> int:
        return INPUT_CHANNELS + len(self.extra_features)

    def compute_input_features(self, points: Tensor, groups: Groups, centroids: Tensor, heights: Tensor) -> Tensor:
        """Return (V, input_width) on any device, without a host synchronization.

        `groups` assigns the (N, 3) `points` to V voxels with (V, 3) `centroids` and (V,) `heights` above the ground.
        """
        columns = [compute_input_features(centroids, heights, self.voxel_size)]
        for name in self.extra_features:
            if name == "roughness":
                z_residuals = points[:, 2] - gather_rows(centroids[:, 2].contiguous(), groups.group_ids)
                variances = groups.sum(z_residuals.square()) / groups.sizes.clamp_min(1)
                columns.append((variances.sqrt() / _ROUGHNESS_SCALE_M).tanh()[:, None])
            else:
                columns.append((centroids[:, :1].hypot(centroids[:, 1:2]) / _RANGE_SCALE_M).log1p())
        return torch.cat(columns, 1)

    def project_points(self, points: np.ndarray, pixels: np.ndarray | None = None) -> Projection:
        """Voxelize (N, 3) valid points, in meters in a level frame."""
        scan = voxelize_scan(points, self.voxel_size)
        valid_points, centroids, heights = map(
            torch.from_numpy, (points.astype(np.float32, copy=False), scan.centroids, scan.heights)
        )
        input_features = self.compute_input_features(valid_points, scan.groups, centroids, heights)
        return Projection.from_voxel_scan(scan, input_features.numpy())

    def build_body(self) -> "VoxelBody":
        return VoxelBody(self)

    def build_head(self, in_channels: int, class_count: int) -> nn.Module:
        """Return a module that maps the body's output to (V, class_count) logits."""
        if self.head_width is None:
            return _LinearHead(in_channels, class_count)
        return _ConvolutionHead(
            Convolution(in_channels, self.head_width, 3, "instance"),
            Convolution(self.head_width, class_count, 1, None, relu=False),
        )


class VoxelBody(nn.Module):
    def __init__(self, config: VoxelModelConfig) -> None:
        super().__init__()
        self.backbone = create_backbone(config.embedding_width or config.input_width, config.backbone)
        self.out_channels = self.backbone.out_channels

    def forward(self, keys: Sequence[np.ndarray], features: Tensor, engine: Engine) -> SparseTensor:
        """Map (M, embedding_width) voxel features to (M, out_channels). `keys` holds the voxel keys of each scan."""
        return self.backbone(engine.create_tensor(keys, features))


class _LinearHead(nn.Linear):
    def forward(self, encoded: SparseTensor) -> Tensor:  # type: ignore[override]
        return super().forward(encoded.features.relu())


class _ConvolutionHead(nn.Sequential):
    def forward(self, encoded: SparseTensor) -> Tensor:
        return super().forward(encoded).features
