"""Per-point timestamps. No format states their unit or origin, and drivers differ in both."""

from dataclasses import dataclass, fields, replace

import numpy as np

from mink_core.scan import Scan

TIME_FIELD_NAMES = (
    *("t", "time", "times", "timestamp", "timestamps", "time_stamp", "offset_time", "time_offset"),
    *("stamp", "stamps", "point_time", "point_times", "relative_time", "rel_time"),
)
"""Lowercase names of the per-point time field, by priority. A unit suffix may follow.

`offset_ns` is excluded: the files that use this name store motion-compensated points."""

MIN_SWEEP_DURATION_S, MAX_SWEEP_DURATION_S = 0.004, 0.6
"""The ratio of the bounds is below 1000, so at most one unit puts a sweep between them."""

_SECONDS_PER_UNIT = (1.0, 1e-3, 1e-6, 1e-9)
_MAX_RESOLUTION_S = 0.002
_MAX_OFFSET_S = 0.125
_MAX_OFFSET_TO_DURATION_RATIO = 1.25
_MAX_OUTLIER_FRACTION = 0.02
_MAX_NORMALIZED_TIME = 1.001
_MAX_NORMALIZED_PERIOD_S = 0.25
"""A longer period means that scans were subsampled, so it is not the duration of one sweep."""
_MAX_DURATION_TO_PERIOD_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class NormalizedTimeScan(Scan):
    """A scan whose time field may hold fractions of a sweep, which only the scan period converts to seconds."""

    sweep_fractions: np.ndarray | None = None
    """(N,) float32 in [-1, 1]."""


def attach_point_times(scan: Scan, values: np.ndarray, *, is_in_seconds: bool = False) -> Scan:
    """Attach the time field `values` (N,) as `point_times`, in seconds, if it spans one sweep in s, ms, µs or ns.

    Absolute timestamps also set `time` to the earliest one. `is_in_seconds` excludes the other units.
    """
    valid_mask = np.isfinite(values) & np.isfinite(scan.points).all(1) & scan.points.any(1)  # No-returns often hold 0.
    if not valid_mask.any():
        return scan
    ticks = _unwrap_uint32(values[valid_mask].astype(np.float64))
    units = _SECONDS_PER_UNIT[: 1 if is_in_seconds else None]
    if not is_in_seconds and _may_be_normalized(ticks):
        scan = NormalizedTimeScan(**vars(scan), sweep_fractions=_scatter_to_points(ticks, valid_mask))
    ticks = _replace_outliers(ticks, units)
    first, last = ticks.min(), ticks.max()
    if (unit := _find_unit(last - first, units)) is None:
        return scan
    magnitude = max(abs(first), abs(last))
    if values.dtype.kind == "f" and np.spacing(values.dtype.type(magnitude)) * unit > _MAX_RESOLUTION_S:
        return scan  # An absolute timestamp in float32 cannot resolve a sweep.
    is_relative = magnitude * unit < _MAX_OFFSET_S or magnitude < _MAX_OFFSET_TO_DURATION_RATIO * (last - first)
    point_times = _scatter_to_points((ticks - (0 if is_relative else first)) * unit, valid_mask)
    return replace(scan, time=None if is_relative else float(first * unit), point_times=point_times)


def rebase_point_times(scan: Scan, stamp: float) -> Scan:
    """Make absolute point times relative to `stamp`, in seconds, if both use the same clock."""
    if scan.time is None or scan.point_times is None:
        return scan
    offset = scan.time - stamp
    if abs(offset) > _MAX_OFFSET_TO_DURATION_RATIO * np.ptp(scan.point_times):
        return scan
    return replace(scan, time=stamp, point_times=scan.point_times + np.float32(offset))


def scale_normalized_times(scan: Scan, period: float | None) -> Scan:
    """Convert sweep fractions to seconds with the scan `period`, unless the values fit one period as seconds."""
    if not isinstance(scan, NormalizedTimeScan) or (fractions := scan.sweep_fractions) is None:
        return scan
    scan = Scan(**{field.name: getattr(scan, field.name) for field in fields(Scan)})
    if period is None or period > _MAX_NORMALIZED_PERIOD_S:
        return scan
    if scan.point_times is not None and np.ptp(scan.point_times) <= _MAX_DURATION_TO_PERIOD_RATIO * period:
        return scan
    return replace(scan, time=None, point_times=fractions * np.float32(period))


def _may_be_normalized(ticks: np.ndarray) -> bool:
    """A cropped scan covers only a part of [0, 1]. Offsets in seconds stay below the period."""
    is_in_range = _MAX_NORMALIZED_PERIOD_S < np.abs(ticks).max() <= _MAX_NORMALIZED_TIME
    return bool(is_in_range and np.ptp(ticks) <= _MAX_NORMALIZED_TIME and (ticks % 1).any() and np.ptp(ticks) > 0)


def _unwrap_uint32(ticks: np.ndarray) -> np.ndarray:
    """Restore negative nanosecond offsets that a driver cast to uint32."""
    is_wrapped = 0 <= ticks.min() < 2**31 and 2**32 - MAX_SWEEP_DURATION_S * 1e9 < ticks.max() < 2**32
    return np.where(ticks < 2**31, ticks, ticks - 2**32) if is_wrapped else ticks


def _replace_outliers(ticks: np.ndarray, units: tuple[float, ...]) -> np.ndarray:
    """Replace the few timestamps that a lost packet or a clock step puts outside the sweep with the median."""
    low, median, high = np.quantile(ticks, (_MAX_OUTLIER_FRACTION, 0.5, 1 - _MAX_OUTLIER_FRACTION))
    if (unit := _find_unit(high - low, units)) is None:
        return ticks
    return np.where(np.abs(ticks - median) * unit < MAX_SWEEP_DURATION_S, ticks, median)


def _find_unit(duration: float, units: tuple[float, ...]) -> float | None:
    return next((unit for unit in units if MIN_SWEEP_DURATION_S < duration * unit < MAX_SWEEP_DURATION_S), None)


def _scatter_to_points(values: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    scattered = np.zeros(len(valid_mask), np.float32)
    scattered[valid_mask] = values
    return scattered
