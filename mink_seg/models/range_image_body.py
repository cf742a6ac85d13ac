"""The base class of the range-image networks, which converts between cells and a dense image."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from mink_core.ops.voxel_keys import concatenate_keys, unpack_keys
from mink_core.sparse.engines import Engine


class RangeImageBody(nn.Module):
    def __init__(self, out_channels: int, row_count: int, column_count: int, total_stride: int) -> None:
        """`column_count` covers 360 degrees. `total_stride` is the downsampling factor of the coarsest level."""
        super().__init__()
        self.out_channels = out_channels
        self.row_count = row_count
        self.column_count = column_count
        self.total_stride = total_stride

    @abstractmethod
    def transform_image(self, image: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H, W). H and W are multiples of `total_stride`."""

    def forward(self, keys: Sequence[np.ndarray], features: Tensor, engine: Engine) -> Tensor:
        """Map the (M, in_channels) features of the non-empty pixels to (M, out_channels).

        `keys` holds the packed (row, column, 0) coordinates of each scan. All other pixels of the dense image are zero,
        so a masked pixel is identical to a missing return.
        """
        batch_size = len(keys)
        batch_indices, rows, columns, _ = unpack_keys(concatenate_keys(keys))
        columns = np.concatenate([self._roll_columns(columns[batch_indices == index]) for index in range(batch_size)])
        height, width = self._round_up_to_stride(self.row_count), self._round_up_to_stride(columns.max() + 1)
        pixel_indices = torch.from_numpy((batch_indices * height + rows) * width + columns).to(engine.device)

        pixels = features.new_zeros(batch_size * height * width, features.shape[1])
        pixels = pixels.index_copy(0, pixel_indices, features)
        image = self.transform_image(pixels.view(batch_size, height, width, -1).permute(0, 3, 1, 2))
        return image.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, pixel_indices)

    def _roll_columns(self, columns: np.ndarray) -> np.ndarray:
        """Shift one scan's (M,) columns cyclically so that the widest azimuth gap comes last and can be cropped.

        The shift is a multiple of `total_stride`.
        """
        block_starts = np.unique(columns // self.total_stride) * self.total_stride
        gap_widths = np.diff(block_starts, prepend=block_starts[-1] - self.column_count)
        return (columns - block_starts[gap_widths.argmax()]) % self.column_count

    def _round_up_to_stride(self, size: int) -> int:
        return math.ceil(size / self.total_stride) * self.total_stride
