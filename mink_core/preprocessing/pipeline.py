"""From a raw scan to validated, distinct points in a level frame. This runs on the host, before any upload."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from mink_core.errors import InputError
from mink_core.geometry.transforms import make_transform, transform_points
from mink_core.preprocessing.filtering import (
    MAX_SINGLE_RETURN_RATIO,
    MIN_POINTS,
    MIN_RANGE_M,
    convert_to_points,
    find_distinct_returns,
    find_max_range_placeholders,
    find_returns,
    validate_point_count,
)
from mink_core.preprocessing.ground_plane import Plane, compute_scan_center, fit_ground_plane, is_sensor_at_origin
from mink_core.preprocessing.validation import MAX_TILT_RAD, validate_not_feet, validate_scale, validate_up_axis
from mink_core.scan import MAX_POINTS, Scan

_LARGE_SAMPLE_SIZE, _SAMPLE_SIZE = 8000, 2000
_MAX_UNCORRECTED_TILT_RAD = np.radians(5)
_MIN_ROAD_WIDTH_M = 2.5
"""As `Plane.width` measures it."""
_MAX_SENSOR_OFFSET_M = 15.0
"""From the level frame's origin."""
_MAX_QUANTIZATION_M = 0.05


@dataclass(frozen=True, eq=False)
class PreprocessedScan:
    """It shares no memory with the caller's scan, whose buffers a driver may reuse."""

    input_points: np.ndarray
    """(N, 3): every row, in the input frame. float32, or float64 if that frame's origin is far from the sensor."""
    points: np.ndarray
    """(M, 3) float32: the distinct returns, in a level frame whose origin is near the sensor."""
    point_indices: np.ndarray
    """(M,): the input row of each of `points`."""
    inverse_indices: np.ndarray
    """(N,): each input row's index in `points`, which duplicates share; -1 for a row that was filtered out."""
    level_from_input: np.ndarray
    """(4, 4). The identity for a level scan in the sensor's frame."""
    sensor_origin: np.ndarray
    """(3,): zero if the input origin is the sensor or its vehicle; else the sensor's approximate position."""

    def scatter_to_input_points(self, values: np.ndarray, fill_value: float) -> np.ndarray:
        """(M,) to (N,), with `fill_value` for the rows that were filtered out."""
        return np.append(values, np.array(fill_value, values.dtype)).take(self.inverse_indices)


def preprocess_scan(
    scan: Any, name: str = "The scan", checks: bool = True, previous_level_from_input: np.ndarray | None = None
) -> PreprocessedScan:
    """Preprocess a Scan, or an (N, 3+) array or tensor. With `checks`, refuse one that is not z up or not in meters.

    `previous_level_from_input`, of an earlier scan, is kept if it also levels this one.
    """
    input_points, precision = _read_coordinates(scan.points if isinstance(scan, Scan) else scan, name)
    returns, large_sample = input_points, _sample_returns(input_points, name)
    if (is_placeholder := find_max_range_placeholders(input_points, large_sample[:_SAMPLE_SIZE])) is not None:
        returns = np.where(is_placeholder[:, None], np.nan, input_points)
        large_sample = _sample_returns(returns, name)
    sample = large_sample[:_SAMPLE_SIZE]
    if checks:
        validate_scale(sample - compute_scan_center(sample), name)
    if len(far_sample := sample[np.linalg.norm(sample, axis=1) >= MIN_RANGE_M]) >= MIN_POINTS // 2:
        sample = far_sample
    center = compute_scan_center(sample)
    ground, other_plane = fit_ground_plane(sample - center, -center, MAX_TILT_RAD)
    sensor = np.zeros(3) if is_sensor_at_origin(sample, center, ground) else center
    if checks:
        validate_up_axis(large_sample - center, -center, ground, other_plane, name)
        validate_not_feet(sample - center, -center, sensor - center, ground, name)

    if (quantization := precision * 2 ** np.floor(np.log2(np.abs(sensor).max() + 1))) > _MAX_QUANTIZATION_M:
        raise InputError(
            f"{name} lies so far from its origin that its number type rounds it to {quantization:.2g} m "
            f"(the limit is {_MAX_QUANTIZATION_M} m); store it as float64, or in the sensor's frame."
        )
    with np.errstate(over="ignore"):
        dtype = np.float64 if sensor.any() else np.float32
        input_points, returns = input_points.astype(dtype, copy=False), returns.astype(dtype, copy=False)
    # In a map frame the sensor's position is too uncertain for a minimum range.
    point_indices, inverse_indices = find_distinct_returns(returns, sensor, 0.0 if sensor.any() else MIN_RANGE_M)
    validate_point_count(len(point_indices), name)
    level_from_input = _choose_level_frame(sensor, ground, other_plane, previous_level_from_input)
    points = input_points.take(point_indices, axis=0)
    if np.count_nonzero(inverse_indices >= 0) > MAX_SINGLE_RETURN_RATIO * len(points):  # A mean has less noise.
        counts, *sums = (np.bincount(inverse_indices + 1, weights)[1:] for weights in (None, *input_points.T))
        points = (np.stack(sums, 1) / counts[:, None]).astype(dtype)
    if not np.array_equal(level_from_input, np.eye(4)):
        points = transform_points(level_from_input, points)
    points = points.astype(np.float32, copy=False)
    return PreprocessedScan(input_points, points, point_indices, inverse_indices, level_from_input, sensor)


def _read_coordinates(points: Any, name: str) -> tuple[np.ndarray, float]:
    """Return x, y and z as float32 or float64, and the relative precision of the input's dtype."""
    if isinstance(points, torch.Tensor):
        points = points.detach().cpu()
        points = points.float() if points.dtype == torch.bfloat16 else points
    array = np.asarray(points)
    if array.ndim == 2 and len(array) > MAX_POINTS:
        raise InputError(f"{name} has {len(array):,} points, and the limit is {MAX_POINTS:,}; give single sweeps.")
    fits_float32 = array.dtype.kind == "f" and array.dtype.itemsize <= 4
    precision = float(np.finfo(array.dtype if fits_float32 else np.float64).eps)
    return convert_to_points(array, name, np.float32 if fits_float32 else np.float64), precision


def _sample_returns(points: np.ndarray, name: str) -> np.ndarray:
    """Return a seeded random sample of the finite returns, as float64."""
    indices = find_returns(points, 1e30)
    validate_point_count(len(indices), name)
    return points.take(np.random.default_rng(0).choice(indices, _LARGE_SAMPLE_SIZE), axis=0).astype(np.float64)


def _choose_level_frame(
    sensor: np.ndarray, ground: Plane, other_plane: Plane, previous: np.ndarray | None
) -> np.ndarray:
    """Return level_from_input. The networks are trained on level streets, so a tilted mount or a hill is leveled."""
    # Beside a truck that fills the view, the best upward plane can be a narrow cut through its side.
    is_trusted = ground.is_reliable and (ground.score > other_plane.score or ground.width > _MIN_ROAD_WIDTH_M)
    for candidate in (*([] if previous is None else [previous]), make_transform(np.eye(3), -sensor)):
        is_level = not is_trusted or candidate[2, :3] @ ground.normal > np.cos(_MAX_UNCORRECTED_TILT_RAD)
        if is_level and np.linalg.norm(candidate[:3] @ np.append(sensor, 1)) < _MAX_SENSOR_OFFSET_M:
            return candidate
    rotation = Rotation.align_vectors([[0, 0, 1]], [ground.normal])[0].as_matrix()
    return make_transform(rotation, -rotation @ sensor)
