"""The encoder-decoder with skip connections that both tasks use."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import nn

from mink_core.config.base import Settings
from mink_core.config.plugins import Plugin
from mink_core.errors import InputError
from mink_core.nn.layers import Convolution, Norm, ResidualBlock
from mink_core.sparse.coordinate_map import SparseTensor


class BackboneConfig(Settings):
    """A stage halves or doubles the resolution, then runs its residual blocks. The defaults are the shipped ones."""

    stem_width: PositiveInt = 16
    stem_kernel: Literal[3, 5, 7] = 3
    stem_blocks: NonNegativeInt = 0
    down_widths: tuple[PositiveInt, ...] = Field(default=(32, 48, 64, 96), min_length=1, max_length=7)
    down_blocks: tuple[PositiveInt, ...] = (1, 1, 1, 1)
    up_widths: tuple[PositiveInt, ...] = (64, 48, 32, 32)
    up_blocks: tuple[NonNegativeInt, ...] = (1, 1, 1, 0)
    output_widths: tuple[PositiveInt, ...] = (32,)
    """1x1x1 layers after the last stage, with ReLU between them."""
    stride_kernel: Literal[2, 3] = 2
    norm: Norm = "batch"
    layout: Literal["minkunet", "gojcic"] = "minkunet"
    """`minkunet` takes a skip after a stage's blocks and joins it before them; `gojcic` does the reverse, changes
    width in the strided layers, and has no ReLU after those."""

    @model_validator(mode="after")
    def _validate_stage_counts(self) -> Self:
        if not len(self.down_widths) == len(self.down_blocks) == len(self.up_widths) == len(self.up_blocks):
            raise ValueError("down_widths, down_blocks, up_widths and up_blocks need the same length")
        return self


MINKUNET34 = BackboneConfig(
    stem_width=32,
    stem_kernel=5,
    down_widths=(32, 64, 128, 256),
    down_blocks=(2, 3, 4, 6),
    up_widths=(256, 128, 96, 96),
    up_blocks=(2, 2, 2, 2),
    output_widths=(),
)
GOJCIC = BackboneConfig(
    stem_width=64,
    stem_kernel=7,
    stem_blocks=1,
    down_widths=(64, 128, 128),
    down_blocks=(1, 1, 1),
    up_widths=(128, 128, 128),
    up_blocks=(1, 1, 1),
    output_widths=(64, 64),
    stride_kernel=3,
    norm="instance",
    layout="gojcic",
)


class Stage(nn.Module):
    def __init__(self, entry: Convolution, in_channels: int, width: int, block_count: int, norm: Norm) -> None:
        super().__init__()
        self.entry = entry
        self.blocks = nn.Sequential(
            *(ResidualBlock(width if i else in_channels, width, norm) for i in range(block_count))
        )
        self.out_channels = width if block_count else in_channels


class BackboneModule(nn.Module):
    """The base class of backbones. `forward` maps a SparseTensor to one with (V, out_channels) on the same voxels."""

    out_channels: int


def create_backbone(in_channels: int, config: BackboneConfig | Plugin) -> BackboneModule:
    """Create the built-in U-Net, or a plug-in, which is called with `in_channels` and its options."""
    if not isinstance(config, Plugin):
        return Backbone(in_channels, config)
    backbone = config.create(BackboneModule, in_channels)
    if not isinstance(out_channels := getattr(backbone, "out_channels", None), int) or out_channels < 1:
        raise InputError(
            f"The backbone {config.plugin} has out_channels={out_channels!r}, but needs a positive integer."
        )
    return backbone


class Backbone(BackboneModule):
    """The built-in sparse U-Net."""

    def __init__(self, in_channels: int, config: BackboneConfig) -> None:
        super().__init__()
        self.is_minkunet = is_minkunet = config.layout == "minkunet"
        norm, size = config.norm, config.stride_kernel

        stem = Convolution(in_channels, config.stem_width, config.stem_kernel, norm, relu=is_minkunet)
        encoder = [Stage(stem, config.stem_width, config.stem_width, config.stem_blocks, norm)]
        for width, block_count in zip(config.down_widths, config.down_blocks, strict=True):
            channels = encoder[-1].out_channels
            strided_width = channels if is_minkunet else width
            encoder.append(
                Stage(
                    Convolution(channels, strided_width, size, norm, "down", is_minkunet),
                    strided_width,
                    width,
                    block_count,
                    norm,
                )
            )

        decoder, channels = [], encoder[-1].out_channels
        for width, block_count, skip in zip(config.up_widths, config.up_blocks, encoder[-2::-1], strict=True):
            skip_width_before, skip_width_after = (skip.out_channels, 0) if is_minkunet else (0, skip.out_channels)
            decoder.append(
                Stage(
                    Convolution(channels, width, size, norm, "up", is_minkunet),
                    width + skip_width_before,
                    width,
                    block_count,
                    norm,
                )
            )
            channels = decoder[-1].out_channels + skip_width_after

        self.encoder, self.decoder, self.output = nn.ModuleList(encoder), nn.ModuleList(decoder), nn.Sequential()
        for index, width in enumerate(config.output_widths, 1):
            self.output.append(Convolution(channels, width, 1, None, relu=index < len(config.output_widths)))
            channels = width
        self.out_channels = channels

    def forward(self, x: SparseTensor) -> SparseTensor:
        skips = []
        for stage in _get_stages(self.encoder):
            entry_output = stage.entry(x)
            x = stage.blocks(entry_output)
            skips.append(x if self.is_minkunet else entry_output)
        skips.pop()
        for stage in _get_stages(self.decoder):
            skip = skips.pop()
            x = stage.entry(x, output_map=skip.coordinate_map)
            if self.is_minkunet:
                x = _concatenate_skip(x, skip)
            x = stage.blocks(x)
            if not self.is_minkunet:
                x = _concatenate_skip(x, skip)
        return self.output(x)


def _get_stages(modules: nn.ModuleList) -> list[Stage]:
    return [stage for stage in modules if isinstance(stage, Stage)]


def _concatenate_skip(x: SparseTensor, skip: SparseTensor) -> SparseTensor:
    return SparseTensor(skip.coordinate_map.concatenate(x.features, skip.features), skip.coordinate_map)
