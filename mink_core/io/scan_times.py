"""Selection of the scan times from the options and from the evidence in a recording."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mink_core.errors import InputError
from mink_core.io.input_options import ALL_SENSORS, DEFAULT_DT_S, InputOptions
from mink_core.io.period import compute_frame_indices, estimate_sweep_period, validate_name_seconds
from mink_core.io.sources import ScanSource
from mink_core.io.time_files import iterate_other_time_files
from mink_core.io.timing import MIN_PERIOD_S, PERIOD_TOLERANCE, Clock, SequenceError, is_same_period
from mink_core.scan import Scan

logger = logging.getLogger(__name__)

_MAX_PROBED_SCANS = 3
_MIN_ALTERNATING_INTERVALS = 4
_MIN_ALTERNATING_FRACTION = 0.8
_MIN_ALTERNATION_RATIO = 2.5
"""Losing every third scan gives a ratio of 2."""
_MAX_SENSOR_PERIOD_S = 0.25
_NOMINAL_TOLERANCE = 0.002
"""Relative difference below which inferred intervals are replaced by the default period."""


class ScanTimes(NamedTuple):
    origin: str
    indices: np.ndarray
    """(M,) indices of the source's scans that form the series."""
    times: np.ndarray
    """(M,) increasing seconds."""
    direction: int = 1
    """-1 if the files are listed latest first."""
    period: float | None = None
    """Seconds per sweep, if known."""


def assign_nominal_times(source: ScanSource, dt: float | None) -> ScanTimes:
    """Return the first monotonic clock, or equally spaced times, for scans that are processed independently."""
    indices, direction = np.arange(len(source.names)), _get_direction(source, source.stamps)
    for clock in source.clocks if dt is None else ():
        if (direction * np.diff(clock.times) > 0).all():
            return ScanTimes(clock.name, indices, _orient_times(clock.times, direction), direction)
    return ScanTimes("--dt" if dt else "assumed", indices, indices * (dt or DEFAULT_DT_S), direction)


def resolve_scan_times(source: ScanSource, options: InputOptions) -> ScanTimes:
    """Return times from which speeds can be computed, without repeated scans. Raise SequenceError if ambiguous."""
    if len(source.names) == 1:
        return assign_nominal_times(source, options.dt)._replace(period=options.dt or DEFAULT_DT_S)
    # A series of identical scans is a static scene, whose speed is zero for any times.
    is_static = options.repeats == "static" or source.repeat_mask[1:].all()
    indices = np.flatnonzero(~source.repeat_mask | is_static)
    clock = _select_clock(source, indices) if options.dt is None else None
    scan_times = _apply_clock(source, clock, indices) if clock else _count_periods(source, options, indices)
    if options.sensor != ALL_SENSORS:
        _reject_alternating_intervals(np.diff(scan_times.times), source.label)
    if len(indices) < len(source.names):
        message = "Skipping %d of %d scans that repeat the previous one; the first is %s."
        first_repeat = source.names[source.repeat_mask.argmax()]
        logger.warning(message, len(source.names) - len(indices), len(source.names), first_repeat)
    return scan_times


def _select_clock(source: ScanSource, indices: np.ndarray) -> Clock | None:
    """Return the stored clock with the highest priority, or else one that is inferred from the recording."""
    if reliable := [clock for clock in source.clocks if not clock.ambiguity]:
        return reliable[0]
    if clock := _find_other_time_file(source) or _read_point_clock(source, indices):
        intervals = np.diff(clock.times)
        if source.files and np.allclose(intervals, DEFAULT_DT_S, rtol=_NOMINAL_TOLERANCE, atol=0):
            return clock._replace(times=np.arange(len(clock.times)) * DEFAULT_DT_S)
        return clock
    if source.clocks:
        raise SequenceError(
            f"The scan times of {source.label} are ambiguous: {source.clocks[0].ambiguity}. "
            "Pass --dt SECONDS or --times FILE."
        )
    return None


def _apply_clock(source: ScanSource, clock: Clock, indices: np.ndarray) -> ScanTimes:
    times = clock.times[indices]
    direction = _get_direction(source, times if source.stamps is None else source.stamps[indices])
    intervals = direction * np.diff(times)
    if (intervals <= 0).any():
        position = int((intervals <= 0).argmax())
        earlier, later = (source.names[index] for index in indices[position : position + 2])
        raise SequenceError(
            f"In {source.label}, scan {later} follows {earlier}, but its time from {clock.name} is not later "
            f"({times[position + 1]:.6f} s after {times[position]:.6f} s). Correct the order, or pass --dt or --times."
        )
    if (longest := intervals.max()) < MIN_PERIOD_S:
        raise SequenceError(
            f"The times of {source.label} from {clock.name} are at most {longest:.3g} s apart, below the minimum scan "
            f"period of {MIN_PERIOD_S} s, so they are probably not seconds; pass --dt, or --times with seconds."
        )
    period = float(np.quantile(intervals, 0.5, method="lower"))
    return ScanTimes(clock.name, indices, _orient_times(times, direction), direction, period)


def _reject_alternating_intervals(intervals: np.ndarray, label: str) -> None:
    """Raise SequenceError if scans come in close pairs at a sensor's rate, as those of two sensors do."""
    if len(intervals) < _MIN_ALTERNATING_INTERVALS:
        return
    shorter, longer = np.minimum(intervals[:-1], intervals[1:]), np.maximum(intervals[:-1], intervals[1:])
    is_alternating = (longer > _MIN_ALTERNATION_RATIO * shorter) & (shorter + longer < _MAX_SENSOR_PERIOD_S)
    if is_alternating.mean() > _MIN_ALTERNATING_FRACTION:
        raise SequenceError(
            f"The scans of {label} are alternately {np.median(shorter):.3g} and {np.median(longer):.3g} s apart, "
            "like those of two sensors; select one sensor's files with --sensor PATTERN, record one topic per sensor, "
            f"or pass --sensor {ALL_SENSORS} if there is only one."
        )


def _count_periods(source: ScanSource, options: InputOptions, indices: np.ndarray) -> ScanTimes:
    """Multiply the frame indices by --dt, by the duration of a sweep or by the default period."""
    frame_indices = np.arange(len(source.names))
    # --dt replaces reliable timestamps, and their digits are no frame numbers.
    if source.files and all(clock.ambiguity for clock in source.clocks if clock.name == "file names"):
        frame_indices = compute_frame_indices(source.files, has_dt=options.dt is not None)
    if len(indices) < len(source.names) and options.repeats is None:
        index = int(source.repeat_mask.argmax())
        raise SequenceError(
            f"In {source.label}, scan {source.names[index]} is a copy of {source.names[index - 1]}, and no timestamps "
            "show whether time passed. Pass --repeats lost if a copy replaces a lost scan, --repeats extra if it was "
            "inserted, or --repeats static if nothing moved."
        )
    if options.repeats == "extra" and len(indices) < len(source.names):
        frame_indices = frame_indices - np.cumsum(source.repeat_mask)

    origin, period = ("--dt", options.dt) if options.dt else _estimate_period(source, indices)
    if source.files and options.dt is None:
        validate_name_seconds([source.files[index] for index in indices], frame_indices[indices] * period)
    return ScanTimes(origin, indices, frame_indices[indices] * period, _get_direction(source, source.stamps), period)


def _estimate_period(source: ScanSource, indices: np.ndarray) -> tuple[str, float]:
    # The first scan of a recording is often incomplete, so start in the middle.
    scans = _iterate_readable_scans(source, np.roll(indices, -(len(indices) // 2))[:_MAX_PROBED_SCANS])
    periods = [period for _, scan in scans if (period := estimate_sweep_period(scan))]
    period = float(np.quantile(periods, 0.5, method="higher")) if periods else DEFAULT_DT_S
    return ("assumed", DEFAULT_DT_S) if is_same_period(period, DEFAULT_DT_S) else ("the sweep duration", period)


def _find_other_time_file(source: ScanSource) -> Clock | None:
    time_files = list(iterate_other_time_files(source.files)) if source.files else []
    if not time_files:
        return None
    path, times = time_files[0]
    for other_path, other_times in time_files[1:]:
        if not np.allclose(np.diff(other_times), np.diff(times), rtol=PERIOD_TOLERANCE, atol=0):
            raise SequenceError(f"{path} and {other_path} have different times for the scans; pass --times or --dt.")
    logger.info("Using the scan times in %s", path)
    return Clock(path.name, times)


def _read_point_clock(source: ScanSource, indices: np.ndarray) -> Clock | None:
    """Return the earliest absolute point time of every scan. This reads all scans if the first ones have any."""
    probed = [
        scan for _, scan in _iterate_readable_scans(source, indices[:_MAX_PROBED_SCANS]) if scan.point_times is not None
    ]
    start_times = [_get_start_time(scan) for scan in probed]
    # Offsets from a common origin, unlike a clock, advance by much less than one sweep.
    durations = [np.ptp(scan.point_times) for scan in probed if scan.point_times is not None]
    if len(probed) < 2 or all(scan.time is None for scan in probed) or np.ptp(start_times) < 0.5 * max(durations):
        return None
    logger.info("Reading the point timestamps of %d scans", len(indices))
    times = np.full(len(source.names), np.nan)
    for index, scan in _iterate_readable_scans(source, indices):
        times[index] = _get_start_time(scan)
    # An unreadable scan is skipped later, so it needs only a time between those of its neighbors.
    known = np.flatnonzero(np.isfinite(times))
    period, positions = np.median(np.diff(times[known]) / np.diff(known)), np.arange(len(times))
    estimates = positions * period + np.interp(positions, known, times[known] - known * period)
    return Clock("point timestamps", np.where(np.isfinite(times), times, estimates))


def _get_start_time(scan: Scan) -> float:
    """On a clock that starts at 0, the times of the first scan look like offsets, and `scan.time` is None."""
    return np.nan if scan.point_times is None else (scan.time or 0.0) + float(scan.point_times.min())


def _iterate_readable_scans(source: ScanSource, indices: Sequence[int] | np.ndarray) -> Iterator[tuple[int, Scan]]:
    for index in indices:
        with suppress(InputError):  # Reported when the caller reads this scan.
            yield index, source.read(index)


def _get_direction(source: ScanSource, times: np.ndarray | None) -> int:
    return -1 if source.files and times is not None and len(times) > 1 and (np.diff(times) < 0).all() else 1


def _orient_times(times: np.ndarray, direction: int) -> np.ndarray:
    return times if direction > 0 else 2 * times[0] - times
