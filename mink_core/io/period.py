"""The scan period and the frame indices of a recording without timestamps."""

import logging
from pathlib import Path

import numpy as np

from mink_core.io.formats.point_times import MAX_SWEEP_DURATION_S, NormalizedTimeScan
from mink_core.io.input_options import DEFAULT_DT_S
from mink_core.io.listing import get_scan_stem, list_scan_files
from mink_core.io.names import parse_frame_numbers, parse_whole_seconds
from mink_core.io.timing import PERIOD_TOLERANCE, SequenceError, is_same_period
from mink_core.scan import Scan

logger = logging.getLogger(__name__)

_CLOCK_STRIDES = tuple(DEFAULT_DT_S * rate for rate in (1e3, 1e6, 1e9))
"""The default period in ms, µs and ns."""
_MAX_MEDIAN_STRIDES = 3
_MAX_SAMPLED_POINTS = 5000
_MIN_ROTATION_COHERENCE = 0.9
_MIN_REVOLUTION_FRACTION = 0.8
_TIME_BIN_COUNT = 32


def compute_frame_indices(files: list[Path], has_dt: bool) -> np.ndarray:
    """Return (K,) the number of periods from the first scan to each scan, from the frame numbers in the names.

    With `has_dt`, the period is the usual step between `files`. Otherwise it is one frame, and a constant stride
    raises SequenceError, because it may count skipped frames or be only a numbering convention.
    """
    if (numbers := parse_frame_numbers([get_scan_stem(path) for path in files])) is None:
        return np.arange(len(files))
    steps = np.abs(np.diff(numbers))
    stride = _find_stride(steps)
    if not has_dt and stride != 1:
        stride = 1 if _is_consecutive_directory(files) else _find_clock_stride(steps)
        if stride is None:
            step_range = f"{steps.min():g} to {steps.max():g}" if np.ptp(steps) else f"{steps[0]:g}"
            raise SequenceError(
                f"The frame numbers of {files[0].name}, {files[1].name}, ... advance by {step_range}, so the time "
                "between scans is unknown; pass --dt SECONDS if the scans are equally spaced, or --times FILE."
            )
    if stride is None:
        return np.arange(len(files))
    steps = np.round(steps / stride).astype(int)
    if len(gaps := np.flatnonzero(steps > 1)):
        message = "The frame numbers skip %d frames, first after %s; the scan times include these gaps."
        logger.warning(message, (steps - 1).sum(), files[gaps[0]].name)
    return np.concatenate([[0], np.cumsum(steps)])


def validate_name_seconds(files: list[Path], times: np.ndarray) -> None:
    """Raise SequenceError if the whole seconds in the names contradict `times` (K,)."""
    seconds = parse_whole_seconds([get_scan_stem(path) for path in files])
    if seconds is None or len(changes := np.flatnonzero(np.diff(seconds)) + 1) < 2:
        return
    first, last = changes[[0, -1]]
    duration = abs(seconds[last] - seconds[first])
    if abs(times[last] - times[first] - duration) > 1.5 * np.diff(times).min() + PERIOD_TOLERANCE * duration:
        raise SequenceError(
            f"The names put {files[first].name} and {files[last].name} {duration:g} s apart, which is "
            f"{duration / (last - first):.3g} s per scan, but have no fractions of a second; pass --dt or --times."
        )


def estimate_sweep_period(scan: Scan) -> float | None:
    """Return the period in seconds that the point times of `scan` imply, or None without evidence.

    Raise SequenceError for a partial revolution at another rate than the default: a cropped spinning sensor
    and a sensor with a rotating mirror give the same evidence but have different periods.
    """
    if scan.point_times is None:
        return None
    valid_indices = np.flatnonzero(np.isfinite(scan.points).all(1) & scan.points.any(1))
    duration = float(np.ptp(scan.point_times[valid_indices]))
    sample = valid_indices[:: -(-len(valid_indices) // _MAX_SAMPLED_POINTS)]
    revolution = _estimate_revolution_time(scan.points[sample], scan.point_times[sample])
    if isinstance(scan, NormalizedTimeScan) and (revolution is None or revolution > MAX_SWEEP_DURATION_S):
        return None
    if revolution is None or duration > revolution or is_same_period(duration, DEFAULT_DT_S):
        return duration
    if duration > _MIN_REVOLUTION_FRACTION * revolution or is_same_period(revolution, DEFAULT_DT_S):
        return revolution
    raise SequenceError(
        f"The scans have no timestamps, and their point times cover {duration:.3g} s of a rotation that would take "
        f"{revolution:.3g} s; pass the time between scans, such as --dt {revolution:.2g}, or pass --times FILE."
    )


def _find_stride(steps: np.ndarray) -> float | None:
    """Return the shortest step if it divides all `steps` and most of them are only a few times as long."""
    stride = steps.min()
    is_typical = np.quantile(steps, 0.5, method="lower") <= _MAX_MEDIAN_STRIDES * stride
    return stride if is_typical and not (steps % stride).any() else None


def _find_clock_stride(steps: np.ndarray) -> float | None:
    """Recognize a clock that advances by the default period. As frame numbers, these steps would be too long."""
    for stride in _CLOCK_STRIDES:
        periods = steps / stride
        if is_same_period(periods.min(), 1) and np.allclose(periods, periods.round(), rtol=PERIOD_TOLERANCE):
            return stride
    return None


def _is_consecutive_directory(files: list[Path]) -> bool:
    """Test whether `files` were picked from a directory whose frame numbers advance by 1."""
    siblings = list_scan_files(files[0].parent)
    numbers = parse_frame_numbers([get_scan_stem(path) for path in siblings])
    return set(files) < set(siblings) and numbers is not None and _find_stride(np.abs(np.diff(numbers))) == 1


def _estimate_revolution_time(points: np.ndarray, times: np.ndarray) -> float | None:
    """Fit the azimuth of `points` (N, 3) as a linear function of `times` (N,). Return None if it is not one."""
    directions = np.exp(1j * np.arctan2(points[:, 1], points[:, 0]))
    bins = np.digitize(times, np.linspace(times.min(), times.max(), _TIME_BIN_COUNT, endpoint=False))
    masks = [bins == index for index in np.unique(bins)]
    if len(masks) < 3:
        return None
    bin_times = np.array([times[mask].mean() for mask in masks])
    bin_directions = np.array([directions[mask].mean() for mask in masks])
    # The median rate is unaffected by the jump across a sector without points.
    rate = np.median(np.angle(bin_directions[1:] / bin_directions[:-1]) / np.diff(bin_times))
    residuals = np.unwrap(np.angle(bin_directions * np.exp(-1j * rate * bin_times)))
    rate += np.polyfit(bin_times, residuals, 1)[0]
    # In a narrow field of view all directions are similar, so compare the spread with and without the rotation.
    spread, residual_spread = (1 - abs((directions * np.exp(-1j * value * times)).mean()) for value in (0, rate))
    return float(2 * np.pi / abs(rate)) if residual_spread < (1 - _MIN_ROTATION_COHERENCE) * spread else None
