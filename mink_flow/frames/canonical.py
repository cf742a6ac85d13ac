"""Scans in the canonical frame, on the host, and their upload as one batch. Training and inference share both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.errors import InputError
from mink_core.geometry.transforms import transform_points
from mink_core.ops.transfer import upload
from mink_core.preprocessing.pipeline import PreprocessedScan, preprocess_scan
from mink_core.preprocessing.voxel_scan import compute_grid_transform
from mink_core.scan import Scan

_MAX_POINT_TIME_S = 1.0
_MIN_POINT_CAPACITY = 1 << 15


class CanonicalTransforms(NamedTuple):
    """Scans that are matched with each other share these where they can, so that their voxel boundaries coincide."""

    level_from_input: np.ndarray
    canonical_from_level: np.ndarray

    @property
    def canonical_from_input(self) -> np.ndarray:
        return self.canonical_from_level @ self.level_from_input


@dataclass(frozen=True, eq=False)
class CanonicalScan:
    points: np.ndarray
    """(M, 3) float32: the distinct returns, in the canonical frame."""
    transforms: CanonicalTransforms
    sensor_xy: np.ndarray
    """(2,): the sensor's position in the canonical frame."""
    is_in_sensor_frame: bool
    """Whether the input frame is the sensor's or its vehicle's, and not a map's."""
    point_times: np.ndarray | None = None
    """(M,) float32: seconds after the scan's time."""
    foreground: np.ndarray | None = None
    """(M,) float32: labels that replace the predicted probabilities, or NaN."""


def canonicalize_scan(
    scan: Scan, name: str, checks: bool, previous: CanonicalTransforms | None = None
) -> tuple[CanonicalScan, PreprocessedScan]:
    """Preprocess `scan`, with the transforms of the `previous` scan where they suit it. `name` is for errors."""
    preprocessed = preprocess_scan(scan, name, checks, previous.level_from_input if previous else None)
    canonical_from_level = previous.canonical_from_level if previous else compute_grid_transform(preprocessed.points)
    transforms, sensor = (
        CanonicalTransforms(preprocessed.level_from_input, canonical_from_level),
        preprocessed.sensor_origin,
    )
    points = transform_points(canonical_from_level, preprocessed.points)
    sensor_xy = transforms.canonical_from_input[:2] @ np.append(sensor, 1)
    point_times = _select_point_times(scan, preprocessed, name)
    return CanonicalScan(points, transforms, sensor_xy, not sensor.any(), point_times), preprocessed


def _select_point_times(scan: Scan, preprocessed: PreprocessedScan, name: str) -> np.ndarray | None:
    if scan.point_times is None:
        return None
    times, point_count = np.asarray(scan.point_times, np.float32), len(preprocessed.input_points)
    if times.shape != (point_count,):
        raise InputError(f"{name} has {point_count} points, but point_times of shape {times.shape}.")
    times = np.nan_to_num(times.take(preprocessed.point_indices))
    if (max_time := np.abs(times).max()) > _MAX_POINT_TIME_S:
        raise InputError(
            f"{name} has point_times of up to {max_time:g}, but they must be seconds from the scan's time "
            f"(at most {_MAX_POINT_TIME_S:g})."
        )
    return times


class PointBatch(NamedTuple):
    """The N points of B scans, on one device."""

    points: Tensor
    """(N, 3)."""
    frame_ids: Tensor
    """(N,)."""
    sensor_xy: Tensor
    """(B, 2)."""
    point_times: Tensor | None
    """(N,), if any scan has them."""
    foreground: Tensor | None
    """(N,), if any scan has labels."""


def upload_scans(scans: Sequence[CanonicalScan], device: torch.device, is_padded: bool = False) -> PointBatch:
    """With `is_padded`, N is a power of two, so that few distinct shapes occur."""
    offsets = np.cumsum([0, *(len(scan.points) for scan in scans)]).tolist()
    capacity = max(_MIN_POINT_CAPACITY, 1 << (offsets[-1] - 1).bit_length()) if is_padded else offsets[-1]

    def concatenate(arrays: list[np.ndarray | None], fill_value: float, *shape: int) -> Tensor:
        if len(arrays) == 1 and arrays[0] is not None and not is_padded:
            return upload(arrays[0], device)
        values = torch.full((capacity, *shape), fill_value, dtype=torch.float32, device=device)
        for start, array in zip(offsets, arrays, strict=False):
            if array is not None:
                values[start : start + len(array)] = upload(array, device)
        return values

    frame_ids = torch.full((capacity,), -1, device=device)
    for frame, scan in enumerate(scans):
        frame_ids[offsets[frame] : offsets[frame] + len(scan.points)].fill_(frame)
    times, labels = [scan.point_times for scan in scans], [scan.foreground for scan in scans]
    return PointBatch(
        concatenate([scan.points for scan in scans], 0, 3),
        frame_ids,
        upload(np.array([scan.sensor_xy for scan in scans], np.float32), device),
        concatenate(times, 0) if any(values is not None for values in times) else None,
        concatenate(labels, np.nan) if any(values is not None for values in labels) else None,
    )
