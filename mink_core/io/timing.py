"""Conversion of clock readings and dates to seconds."""

import re
from datetime import datetime
from typing import NamedTuple

import numpy as np

from mink_core.errors import InputError

MIN_PERIOD_S, MAX_PERIOD_S = 0.005, 5.0
"""Bounds of the interval between scans. Their ratio is 1000, so at most one unit fits."""
MIN_UNIX_TIME_S, MAX_UNIX_TIME_S = 1.2e9, 4e9  # 2008 to 2096
PERIOD_TOLERANCE = 0.05
"""Relative difference below which two scan periods count as equal."""
DATE = re.compile(
    r"(?<!\d)(?P<whole>(?:20\d\d|19[7-9]\d)[-_./]?\d\d[-_./]?\d\d[-_T ]?\d\d[-_:.]?\d\d[-_:.]?\d\d)"
    r"(?:(?!-\d\d:\d\d)(?P<separator>[-_.,:]?)(?P<fraction>\d{1,9}))?(?!\d)"
)
"""A date and time to the second, and the digits after it."""

_ISO_TIME = re.compile(
    r"(?P<local>\d{4}-?\d\d-?\d\d(?:[T ]\d\d:\d\d:\d\d|T\d{6})(?:[.,]\d+)?) ?(?P<offset>[-+][01]\d(?::?\d\d)?)(?!\d)"
)
_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_MAX_UNIX_INTERVAL_S = 30.0


class SequenceError(InputError):
    """The scans are readable, but their times, their order or their sensor is ambiguous."""


class Clock(NamedTuple):
    name: str
    """The origin of the timestamps, as `ScanSeries.time_source` reports it."""
    times: np.ndarray
    """(K,) seconds."""
    ambiguity: str = ""
    """Why the values may not be the scans' times. Empty if they are reliable."""


def convert_ticks_to_seconds(ticks: np.ndarray) -> np.ndarray | None:
    """Convert `ticks` (K,) to seconds: s, ms, µs or ns since 1970, or µs or ns since any epoch. Otherwise None."""
    for rate in _TICKS_PER_SECOND:
        seconds = ticks / rate
        is_unix_range = seconds.min() > MIN_UNIX_TIME_S and seconds.max() < MAX_UNIX_TIME_S
        # An uptime in ns also falls in the Unix range of a coarser unit, but with far larger intervals.
        if is_unix_range and compute_median_interval(seconds) < _MAX_UNIX_INTERVAL_S:
            return seconds
    if ticks.min() > MAX_UNIX_TIME_S * 10**6:
        return ticks / 10**9
    interval = compute_median_interval(ticks)
    return next(
        (ticks / rate for rate in _TICKS_PER_SECOND[2:] if MIN_PERIOD_S <= interval / rate < MAX_PERIOD_S), None
    )


def parse_date(text: str) -> float | None:
    """Return Unix seconds for a date such as 2011-09-26 13:02:25.951 or 2024-01-05T10:01:00-05:00, or None.

    A date without a UTC offset is read as UTC.
    """
    offset = "Z"
    if iso_time := _ISO_TIME.search(text):
        text, offset = iso_time["local"], iso_time["offset"]
    if (match := DATE.search(text)) is None:
        return None
    digits = re.sub(r"\D", "", match["whole"])
    try:
        whole = datetime.fromisoformat(f"{digits[:8]}T{digits[8:]}{offset}")
    except ValueError:
        return None
    return whole.timestamp() + float(f"0.{match['fraction'] or 0}")


def compute_median_interval(times: np.ndarray) -> float:
    """Return the median difference between the sorted, distinct values of `times` (K,), or 0 if there is only one."""
    intervals = np.diff(np.unique(times))
    return float(np.median(intervals)) if len(intervals) else 0.0


def is_frame_counter(times: np.ndarray) -> bool:
    """Test whether `times` (K,) are integers that mostly increase by 1 and are too small for Unix times."""
    return not (times % 1).any() and compute_median_interval(times) == 1 and times.max() < MIN_UNIX_TIME_S


def is_same_period(first: float, second: float) -> bool:
    return abs(first - second) <= PERIOD_TOLERANCE * second
