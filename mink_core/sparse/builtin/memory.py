"""Feature buffers on the CPU."""

import numpy as np
import torch
from torch import Tensor

_FLOATS_PER_CACHE_LINE = 16

# glibc returns large freed blocks to the system, to be faulted in again for the next scan, until it has freed one
# block of this size. The block is never touched.
np.empty(31 << 20, np.uint8)


def allocate_features(row_count: int, channel_count: int) -> Tensor:
    """NumPy requests huge pages and torch does not; on a large scan, page faults otherwise take a fifth of the time."""
    size = row_count * channel_count
    padded = np.empty(size + _FLOATS_PER_CACHE_LINE, np.float32)
    start = -(padded.ctypes.data // padded.itemsize) % _FLOATS_PER_CACHE_LINE
    return torch.from_numpy(padded[start : start + size].reshape(row_count, channel_count))
