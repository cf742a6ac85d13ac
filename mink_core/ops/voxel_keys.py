"""Voxel coordinates packed into one int64, so that sorting and neighbor offsets are integer arithmetic.

From the most significant bit: the batch index, then x, y and z. Each axis is biased by a power of two, so clearing
its low bits rounds a coordinate down, also a negative one.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mink_core.errors import InputError
from mink_core.kernels import Array, device_function

AXIS_BITS = 18
BIAS = 1 << (AXIS_BITS - 1)
BATCH_SHIFT = 3 * AXIS_BITS
MAX_BATCH_SIZE = 1 << (63 - BATCH_SHIFT)
MAX_COORDINATE = BIAS - 1024
"""Leaves room for kernel offsets and strides, which must not carry into the next axis."""
X_STEP, Y_STEP, Z_STEP = 1 << (2 * AXIS_BITS), 1 << AXIS_BITS, 1


def validate_coordinates(coordinates: np.ndarray) -> None:
    if coordinates.size and not np.abs(coordinates).max() <= MAX_COORDINATE:
        raise InputError(f"A point is not finite, or lies more than {MAX_COORDINATE:,} voxels from the origin.")


def validate_batch_size(batch_size: int) -> None:
    if batch_size > MAX_BATCH_SIZE:
        raise InputError(f"A batch holds at most {MAX_BATCH_SIZE} scans, not {batch_size}.")


def pack_coordinates(coordinates: np.ndarray) -> np.ndarray:
    """Return the keys (N,) of whole-numbered `coordinates` (N, 3), with batch index 0."""
    validate_coordinates(coordinates)
    return (coordinates.astype(np.int64) + BIAS) @ np.array([X_STEP, Y_STEP, Z_STEP])


def unpack_keys(keys: Any) -> tuple[Any, ...]:
    """Return the batch indices, x, y and z, each (N,), of `keys` (N,): an array or a tensor."""
    return keys >> BATCH_SHIFT, *((keys >> shift) % (1 << AXIS_BITS) - BIAS for shift in (2 * AXIS_BITS, AXIS_BITS, 0))


def concatenate_keys(keys_per_scan: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sorted keys of several scans as one sorted array, with each scan's batch index."""
    validate_batch_size(len(keys_per_scan))
    return np.concatenate([keys + (index << BATCH_SHIFT) for index, keys in enumerate(keys_per_scan)])


@device_function
def find_lower_bound(sorted_keys: Array, key: int) -> int:
    """Return the first index whose key is at least `key`."""
    low, high = 0, len(sorted_keys)
    while low < high:
        middle = (low + high) >> 1
        if sorted_keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low
