"""Scan times from the header stamps of a bag and, where those are invalid, from the arrival times."""

import logging
from itertools import groupby

import numpy as np
from scipy.ndimage import median_filter

from mink_core.io.ros.bag import IndexEntry
from mink_core.io.timing import MIN_PERIOD_S, PERIOD_TOLERANCE, Clock, is_frame_counter

logger = logging.getLogger(__name__)

_STAMP_CLOCK, _ARRIVAL_CLOCK = "the bag", "the bag's arrival times"
_MAX_INVALID_FRACTION = 0.25
_MAX_JITTER_PERIODS = 0.45
_MAX_PERIOD_ERROR = 0.02
"""Relative standard error of a period that is fitted to arrival times."""
_DRIFT_WINDOW = 5
_MAX_REORDER_DISTANCE = 5
_MAX_SHARED_STAMP_INTERVAL_S = 0.5
_STAMP_TOLERANCE_S = 1e-4


def build_bag_clock(entries: list[IndexEntry], require_sequence: bool) -> tuple[list[IndexEntry], Clock]:
    """Return `entries` in order of time, and their times."""
    stamps, arrivals = _collect_times(entries)
    is_increasing = bool((np.diff(_fill_missing_stamps(stamps, arrivals)) > 0).all())
    if not require_sequence or len(entries) == 1:
        times = _fill_missing_stamps(stamps, arrivals) if is_increasing else arrivals
        return entries, Clock(_STAMP_CLOCK if is_increasing else _ARRIVAL_CLOCK, times)
    if _is_locally_reordered(stamps):
        entries = sorted(entries, key=lambda entry: entry.stamp)
        stamps, arrivals = _collect_times(entries)
    return entries, _resolve_clock(stamps, arrivals)


def _collect_times(entries: list[IndexEntry]) -> tuple[np.ndarray, np.ndarray]:
    """Return the stamps (K,) and the arrival times (K,), in seconds."""
    return np.array([entry.stamp for entry in entries]), np.array([entry.arrival_ns for entry in entries]) / 1e9


def _resolve_clock(stamps: np.ndarray, arrivals: np.ndarray) -> Clock:
    intervals = np.diff(stamps)
    # Simulation time starts at 0. Elsewhere, 0 is an unset stamp.
    is_set = stamps > 0
    is_set[0] |= len(stamps) > 1 and 0 < stamps[1] < _MAX_SHARED_STAMP_INTERVAL_S
    valid_mask = is_set[:-1] & is_set[1:] & (intervals > 0)
    if is_frame_counter(stamps) and np.median(np.diff(arrivals)) < _MAX_SHARED_STAMP_INTERVAL_S:
        return _fit_arrival_times(arrivals)
    if valid_mask.all():
        return Clock(_STAMP_CLOCK, stamps)
    if not valid_mask.any():
        return _fit_arrival_times(arrivals)
    period = float(np.quantile(intervals[valid_mask], 0.5, method="lower"))
    repeat_count = int((is_set[1:] & (intervals <= 0)).sum())
    if repeat_count > max(1, _MAX_INVALID_FRACTION * len(intervals)):
        if period > _MAX_SHARED_STAMP_INTERVAL_S:  # The stamps are whole seconds.
            return _fit_arrival_times(arrivals)
        ambiguity = (
            f"{repeat_count} of {len(stamps)} different clouds have no later stamp than the previous one, "
            "as with a coarse clock or with two sensors on one topic, which need separate topics or frame_ids"
        )
        return Clock(_ARRIVAL_CLOCK, arrivals, ambiguity)
    return _repair_stamps(stamps, arrivals, valid_mask, period)


def _repair_stamps(stamps: np.ndarray, arrivals: np.ndarray, valid_mask: np.ndarray, period: float) -> Clock:
    """Replace the intervals outside `valid_mask` (K - 1,) with multiples of `period`."""
    intervals = np.diff(stamps)
    # A wrong stamp shortens one interval and lengthens the adjacent one.
    is_adjacent = np.convolve(~valid_mask, np.ones(3))[1:-1] > 0
    suspect_mask = ~valid_mask | (is_adjacent & (abs(intervals / period - 1) > _MAX_JITTER_PERIODS))
    for is_suspect, group in groupby(range(len(intervals)), suspect_mask.__getitem__):
        if not is_suspect:
            continue
        run = list(group)
        if abs((duration := intervals[run].sum()) / period - len(run)) < _MAX_JITTER_PERIODS:
            intervals[run] = duration / len(run)
            continue
        periods = np.maximum(np.diff(arrivals)[run] / period, 1)
        if (abs(periods - periods.round()) > _MAX_JITTER_PERIODS).any():
            ambiguity = f"the stamp of scan {run[0] + 1} is invalid, and its arrival time lies between two periods"
            return Clock(_ARRIVAL_CLOCK, arrivals, ambiguity)
        intervals[run] = periods.round() * period
    times = np.concatenate([[0], np.cumsum(intervals)])
    times += np.quantile((stamps - times)[1:][~suspect_mask], 0.5, method="lower")
    changed_mask = abs(times - stamps) > _STAMP_TOLERANCE_S
    message = "%d of %d header stamps are unset, repeated or out of order; using the period of %.3g s for them."
    logger.warning(message, changed_mask.sum(), len(stamps), period)
    return Clock(_STAMP_CLOCK, np.where(changed_mask, times, stamps))


def _fit_arrival_times(arrivals: np.ndarray) -> Clock:
    """Remove the transport jitter, which would appear as a change of speed, by fitting a constant period."""
    intervals = np.diff(arrivals)
    period = float(np.quantile(intervals, 0.5, method="lower"))
    if period >= MIN_PERIOD_S:
        steps = np.maximum(np.round(intervals / period), 1)
        if np.mean(steps > 1) > _MAX_INVALID_FRACTION:  # Messages arrived in bursts, rather than being lost.
            steps = np.ones(len(intervals))
        if np.allclose(intervals, steps * period, rtol=PERIOD_TOLERANCE, atol=0):
            return Clock(_ARRIVAL_CLOCK, arrivals)
        for frame_indices in (np.arange(len(arrivals)), np.concatenate([[0], np.cumsum(steps)])):
            slope, intercept = np.polyfit(frame_indices, arrivals - arrivals[0], 1)
            times = arrivals[0] + intercept + slope * frame_indices
            residuals = (arrivals - times) / slope
            period_error = residuals.std() / frame_indices.std() / np.sqrt(len(arrivals) - 2)
            # A late scan changes only its own residual. An uncounted lost scan changes those of its neighbors too.
            drift = median_filter(residuals, _DRIFT_WINDOW, mode="mirror")
            if np.ptp(drift) < _MAX_JITTER_PERIODS and period_error < _MAX_PERIOD_ERROR:
                return Clock(_ARRIVAL_CLOCK, times)
    ambiguity = (
        "the header stamps do not advance with time, and the arrival times are "
        f"{intervals.min():.3g} to {intervals.max():.3g} s apart"
    )
    return Clock(_ARRIVAL_CLOCK, arrivals, ambiguity)


def _is_locally_reordered(stamps: np.ndarray) -> bool:
    """Test whether a few messages overtook others. Unlike a clock that was set back, sorting makes them regular."""
    order = np.argsort(stamps, kind="stable")
    intervals = np.diff(stamps[order])
    distance = abs(order - np.arange(len(stamps))).max()
    if not (0 < distance <= _MAX_REORDER_DISTANCE and stamps.min() > 0):
        return False
    moved_mask = np.diff(order) != 1
    return bool((abs(intervals[moved_mask] / max(np.median(intervals), 1e-9) - 1) < _MAX_JITTER_PERIODS).all())


def _fill_missing_stamps(stamps: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """Replace each unset stamp with the arrival time minus the median delay."""
    is_set = stamps > 0
    delay = np.median((arrivals - stamps)[is_set]) if is_set.any() else 0.0
    return np.where(is_set, stamps, arrivals - delay)
