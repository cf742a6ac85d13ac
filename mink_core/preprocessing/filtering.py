"""Which rows of a scan are real returns."""

from typing import Any

import numpy as np
import torch

from mink_core.errors import InputError
from mink_core.jit import jit_serial

MIN_POINTS = 100
MIN_RANGE_M = 1.0
"""A nearer return is from the sensor's mount, or a driver's placeholder for no return."""
MAX_RANGE_M = 300.0
"""A farther return is an outlier, or too sparse to match."""
MAX_COORDINATE_M = 1000.0
"""The limit along each axis for a scan that is voxelized without preprocessing."""
MAX_SINGLE_RETURN_RATIO = 1.1
"""Of returns to distinct returns. A scan with more has several returns a beam."""

_MIN_PLACEHOLDER_FRACTION, _MIN_PLACEHOLDER_RANGE_M = 0.03, 20.0
_MAX_ECHO_DISTANCE_M = 0.15
"""Returns of one beam that are nearer to each other are from one surface."""


def convert_to_points(points: Any, name: str, dtype: type = np.float32) -> np.ndarray:
    """Return a copy (N, 3) of the x, y and z columns of an array or tensor. `name` is for error messages."""
    array = points.detach().float().cpu().numpy() if isinstance(points, torch.Tensor) else np.asarray(points)
    if array.ndim != 2 or array.shape[1] < 3 or array.dtype.kind not in "fiu":
        raise InputError(
            f"{name} must be N x 3 or wider, of numbers, but has shape {array.shape} and type {array.dtype}."
        )
    copy: np.ndarray = np.empty((len(array), 3), dtype)
    with np.errstate(over="ignore"):
        for axis in range(3):  # Three long strided copies are several times as fast as N short ones.
            copy[:, axis] = array[:, axis]
    return copy


def validate_point_count(point_count: int, name: str) -> None:
    if point_count < MIN_POINTS:
        raise InputError(f"{name} has {point_count} usable points, and at least {MIN_POINTS} are needed.")


@jit_serial
def find_returns(points: np.ndarray, max_coordinate: float) -> np.ndarray:
    """Return the indices of `points` (N, 3) within `max_coordinate`. Drivers write no return as NaN or (0, 0, 0)."""
    indices, count = np.empty(len(points), np.int64), 0
    for index in range(len(points)):
        x, y, z = abs(points[index, 0]), abs(points[index, 1]), abs(points[index, 2])
        indices[count] = index
        count += (x + y + z > 0) & (x <= max_coordinate) & (y <= max_coordinate) & (z <= max_coordinate)
    return indices[:count]


def find_valid_points(points: np.ndarray, name: str) -> np.ndarray:
    """Return the indices of the returns within MAX_COORDINATE_M. Raise InputError if they are too few."""
    points = np.ascontiguousarray(points)
    indices = find_returns(points, MAX_COORDINATE_M)
    if 2 * len(indices) < len(points) and 2 * len(indices) < len(find_returns(points, 1e30)):
        raise InputError(
            f"{name} lies mostly over {MAX_COORDINATE_M:.0f} m from its origin; "
            "give it in meters, in the sensor's frame."
        )
    validate_point_count(len(indices), name)
    return indices


def find_max_range_placeholders(points: np.ndarray, sample: np.ndarray) -> np.ndarray | None:
    """Return the mask (N,) of points that a driver put at one far range for no return, if `sample` shows many."""
    ranges = np.linalg.norm(sample, axis=1)
    far_range = np.sort(ranges)[int(len(ranges) * (1 - _MIN_PLACEHOLDER_FRACTION / 2))]
    tolerance = 0.002 + 3e-7 * far_range  # Rounding to millimeters, and to float32.
    at_range, near_range = (np.mean(np.abs(ranges - far_range) < width) for width in (tolerance, 20 * tolerance))
    is_spike = _MIN_PLACEHOLDER_FRACTION < at_range < 0.95 and near_range <= 1.1 * at_range
    if far_range < _MIN_PLACEHOLDER_RANGE_M or not is_spike:
        return None
    with np.errstate(over="ignore"):
        return np.abs(np.linalg.norm(points.astype(np.float64), axis=1) - far_range) < tolerance


def find_distinct_returns(points: np.ndarray, sensor: np.ndarray, min_range: float) -> tuple[np.ndarray, np.ndarray]:
    """Deduplicate the `points` (N, 3) between `min_range` and MAX_RANGE_M from `sensor` (3,).

    The returns of one beam from one surface count as duplicates. Returns the first index of each distinct point (M,),
    and each point's position among those (N,), or -1.
    """
    for echo_distance in (_MAX_ECHO_DISTANCE_M, 0.0):
        table, inverse_indices = np.full(2 << len(points).bit_length(), -1, np.int32), np.full(len(points), -1)
        indices = np.empty(len(points), np.int64)
        count = _hash_returns(points, sensor, min_range, echo_distance, table, indices, inverse_indices)
        # In a single-return scan, a few points share a direction by chance. Only exact duplicates are merged then.
        if not count < np.count_nonzero(inverse_indices >= 0) <= MAX_SINGLE_RETURN_RATIO * count:
            break
    return indices[:count], inverse_indices


@jit_serial
def _quantize_direction(x: float, y: float, z: float) -> tuple[int, float]:
    """Return a key for the direction, in steps of about 30 microradians, and the length."""
    length = np.sqrt(x * x + y * y + z * z)
    scale = 32768 / max(length, 1e-9)
    return int(x * scale + 32768.5) << 34 | int(y * scale + 32768.5) << 17 | int(z * scale + 32768.5), length


@jit_serial
def _hash_returns(
    points: np.ndarray, sensor: np.ndarray, min_range: float, echo_distance: float, table: np.ndarray,
    indices: np.ndarray, inverse_indices: np.ndarray,
) -> int:  # fmt: skip
    count, mask = 0, len(table) - 1
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        dx, dy, dz = x - sensor[0], y - sensor[1], z - sensor[2]
        if not min_range * min_range <= dx * dx + dy * dy + dz * dz <= MAX_RANGE_M * MAX_RANGE_M or x == y == z == 0:
            continue
        direction, length = _quantize_direction(dx, dy, dz)
        slot = (direction * 0x1E3779B97F4A7C15 >> 32) & mask
        other = table[slot]
        while other >= 0:
            other_direction, other_length = _quantize_direction(
                points[other, 0] - sensor[0], points[other, 1] - sensor[1], points[other, 2] - sensor[2]
            )
            if other_direction == direction and abs(other_length - length) <= echo_distance:
                break
            slot = (slot + 1) & mask
            other = table[slot]
        if other < 0:
            table[slot], indices[count], inverse_indices[index] = index, index, count
            count += 1
        else:
            inverse_indices[index] = inverse_indices[other]
    return count
