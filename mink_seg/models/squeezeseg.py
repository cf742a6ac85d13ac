"""SqueezeSegV2 (Wu et al., ICRA 2019) without its CRF: fire modules, context aggregation and batch norm.

All images are (B, channels, H, W). Only the width is downsampled, because a range image has few rows.
"""

import torch
from torch import Tensor, nn

from mink_seg.models.range_image_body import RangeImageBody

_CONTEXT_WINDOW = 7
_CONTEXT_REDUCTION = 16
_DROPOUT_PROBABILITY = 0.5
_STEM_WIDTH = 64
_OUTPUT_WIDTH = 32
_HALVE_WIDTH = (1, 2)
_LINEAR_INTERPOLATION_KERNEL = (0.25, 0.75, 0.75, 0.25)


def _build_convolution_layer(
    in_channels: int, out_channels: int, kernel_size: int, stride: tuple[int, int] = (1, 1)
) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2)
    return nn.Sequential(convolution, nn.ReLU(inplace=True), nn.BatchNorm2d(out_channels))


def _build_pooling_layer() -> nn.Module:
    return nn.MaxPool2d(3, _HALVE_WIDTH, padding=1)


def _build_upsampling_layer(channels: int) -> nn.Module:
    """Return a transposed convolution that doubles the width, initialized to linear interpolation of each channel."""
    convolution = nn.ConvTranspose2d(channels, channels, (1, 4), _HALVE_WIDTH, padding=(0, 1))
    kernel = torch.eye(channels)[:, :, None, None] * torch.tensor(_LINEAR_INTERPOLATION_KERNEL)
    convolution.load_state_dict({"weight": kernel, "bias": torch.zeros(channels)})
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


class ContextAggregation(nn.Module):
    """Gates each feature by the maximum over a large window, which a missing return rarely changes."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.MaxPool2d(_CONTEXT_WINDOW, stride=1, padding=_CONTEXT_WINDOW // 2),
            nn.Conv2d(channels, channels // _CONTEXT_REDUCTION, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // _CONTEXT_REDUCTION, channels, 1),
            nn.Sigmoid(),
        )

    def forward(self, image: Tensor) -> Tensor:
        return image * self.gate(image)


class Fire(nn.Module):
    """A 1 x 1 squeeze layer, optional upsampling, and concatenated 1 x 1 and 3 x 3 expand layers."""

    def __init__(self, in_channels: int, squeeze_channels: int, out_channels: int, upsample: bool = False) -> None:
        super().__init__()
        self.squeeze = _build_convolution_layer(in_channels, squeeze_channels, 1)
        self.upsample = _build_upsampling_layer(squeeze_channels) if upsample else nn.Identity()
        self.expand = nn.ModuleList(
            _build_convolution_layer(squeeze_channels, out_channels // 2, kernel_size) for kernel_size in (1, 3)
        )

    def forward(self, image: Tensor) -> Tensor:
        squeezed = self.upsample(self.squeeze(image))
        return torch.cat([layer(squeezed) for layer in self.expand], dim=1)


class SqueezeSegV2Body(RangeImageBody):
    def __init__(self, in_channels: int, row_count: int, column_count: int) -> None:
        super().__init__(_OUTPUT_WIDTH, row_count, column_count, total_stride=16)
        self.input_skip = _build_convolution_layer(in_channels, _STEM_WIDTH, 1)
        stages = (
            [_build_convolution_layer(in_channels, _STEM_WIDTH, 3, _HALVE_WIDTH), ContextAggregation(_STEM_WIDTH)],
            [
                _build_pooling_layer(),
                *(Fire(_STEM_WIDTH, 16, 128), ContextAggregation(128)),
                *(Fire(128, 16, 128), ContextAggregation(128)),
            ],
            [_build_pooling_layer(), Fire(128, 32, 256), Fire(256, 32, 256)],
            [_build_pooling_layer(), Fire(256, 48, 384), Fire(384, 48, 384), Fire(384, 64, 512), Fire(512, 64, 512)],
        )
        self.encoder = nn.ModuleList(nn.Sequential(*layers) for layers in stages)
        self.decoder = nn.ModuleList(
            Fire(*channels, upsample=True)
            for channels in ((512, 64, 256), (256, 32, 128), (128, 16, 64), (64, 16, _STEM_WIDTH))
        )
        # With the linear head that follows, this is the published 3 x 3 classifier, factorized.
        self.output = nn.Sequential(
            nn.Dropout(_DROPOUT_PROBABILITY), nn.Conv2d(_STEM_WIDTH, _OUTPUT_WIDTH, 3, padding=1)
        )

    def transform_image(self, image: Tensor) -> Tensor:
        skip_features = [self.input_skip(image)]
        for stage in self.encoder:
            skip_features.append(image := stage(image))
        skip_features.pop()
        for stage in self.decoder:
            image = stage(image) + skip_features.pop()
        return self.output(image)
