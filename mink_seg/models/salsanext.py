"""A compact range-image U-Net in the style of SalsaNext: dilated residual blocks, average pooling and pixel shuffle."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_seg.models.range_image_body import RangeImageBody


def _build_convolution_layer(in_channels: int, out_channels: int, kernel_size: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding="same", dilation=dilation)
    return nn.Sequential(convolution, nn.LeakyReLU(inplace=True), nn.BatchNorm2d(out_channels))


class DilatedResidualBlock(nn.Module):
    """Two 3 x 3 convolutions in series, of dilation 1 (`near`) and 2 (`far`), whose outputs a 1 x 1 layer fuses."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1)
        self.near = _build_convolution_layer(in_channels, out_channels, 3)
        self.far = _build_convolution_layer(out_channels, out_channels, 3, dilation=2)
        self.fuse = _build_convolution_layer(2 * out_channels, out_channels, 1)

    def forward(self, image: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W)."""
        near_features = self.near(image)
        return self.shortcut(image) + self.fuse(torch.cat([near_features, self.far(near_features)], dim=1))


class SalsaNextBody(RangeImageBody):
    def __init__(self, in_channels: int, widths: Sequence[int], row_count: int, column_count: int) -> None:
        """`widths` is the channel count of each level, finest first. `column_count` covers 360 degrees."""
        super().__init__(widths[0], row_count, column_count, total_stride=2 ** (len(widths) - 1))
        self.encoder = nn.ModuleList(DilatedResidualBlock(*channels) for channels in pairwise([in_channels, *widths]))
        decoder_widths = list(pairwise(widths[::-1]))
        self.up = nn.ModuleList(
            nn.Sequential(nn.Conv2d(coarse_width, 4 * fine_width, 1), nn.PixelShuffle(2))
            for coarse_width, fine_width in decoder_widths
        )
        self.decoder = nn.ModuleList(DilatedResidualBlock(2 * width, width) for _, width in decoder_widths)

    def transform_image(self, image: Tensor) -> Tensor:
        skip_features: list[Tensor] = []
        for block in self.encoder:
            skip_features.append(block(functional.avg_pool2d(skip_features[-1], 2) if skip_features else image))
        image = skip_features.pop()
        for upsample, block in zip(self.up, self.decoder, strict=True):
            image = block(torch.cat([upsample(image), skip_features.pop()], dim=1))
        return image
