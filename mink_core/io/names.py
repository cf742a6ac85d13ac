"""Timestamps and frame numbers in the stems of scan files."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mink_core.io.timing import (
    DATE,
    MIN_PERIOD_S,
    MIN_UNIX_TIME_S,
    compute_median_interval,
    convert_ticks_to_seconds,
    parse_date,
)

NUMBER = re.compile(r"(\d+(?:\.\d+)?)")
UNIX_STAMP = re.compile(r"(?<![\d.])(?P<whole>[1-3]\d{9})(?P<separator>[-_])(?P<fraction>\d{1,9})(?![\d.])")

_LAST_DECIMAL = re.compile(r".*(?<!\d)(?P<whole>\d+)\.(?P<fraction>\d+)")
_UTC_OFFSET_SUFFIX = re.compile(r"[-+][01]\d[-_:]?(?:00|30|45)$")
_DATE_WITH_COUNTER = re.compile(r"20[0-3]\d(?:0[1-9]|1[0-2])[0-3]\d\d\d")
_SUBSECOND_WIDTHS = (3, 6, 9)
_MIN_CLOCK_DIGITS = 9
_MIN_TYPICAL_PERIOD_S, _MAX_TYPICAL_PERIOD_S = 0.02, 0.25
_MIN_IRREGULARITY_DIFFERENCE = 0.05
_GAP_WEIGHT = 0.1
_MAX_ROLLOVER_RATIO = 3.0


class NameTimes(NamedTuple):
    times: np.ndarray
    """(K,) seconds."""
    is_ambiguous: bool = False
    """True if the fractions of a second could also be a frame counter."""


def pad_fractions(names: Sequence[str]) -> list[str]:
    """Insert the leading zeros that SEC.NANOSEC or NAME.COUNTER names lack: 1.9, 1.10 becomes 1.09, 1.10."""
    matches = [_LAST_DECIMAL.match(name) for name in names]
    width = _find_padded_width([match for match in matches if match])
    return [
        name[: match.start("fraction")] + match["fraction"].zfill(width) + name[match.end() :] if match else name
        for name, match in zip(names, matches, strict=True)
    ]


def parse_name_times(stems: Sequence[str]) -> NameTimes | None:
    """Return the timestamps in `stems`, or None if they hold none. Frame counters are not timestamps."""
    stems = pad_fractions(_strip_utc_offset(stems))
    for parse in (_parse_split_stamps, _parse_numbers):
        if (name_times := parse(stems)) is not None:
            return name_times
    return None


def parse_frame_numbers(stems: Sequence[str]) -> np.ndarray | None:
    """Return (K,) the integers that count the frames in `stems`, or None if no integer differs in every name."""
    if len(stems) < 2 or (len(stems) == 2 and get_name_pattern(stems[0]) != get_name_pattern(stems[1])):
        return None
    integers = [list(map(float, re.findall(r"\d+", stem))) for stem in pad_fractions(stems)]
    columns = [*zip(*(numbers[::-1] for numbers in integers), strict=False), *zip(*integers, strict=False)]
    counters = [np.array(column) for column in columns if len(set(column)) == len(stems)]
    return min(counters, key=lambda counter: np.abs(np.diff(counter)).mean(), default=None)


def parse_whole_seconds(stems: Sequence[str]) -> np.ndarray | None:
    """Return (K,) Unix seconds, without the digits after them, if every stem holds a date or SEC_DIGITS."""
    seconds = np.array([_parse_whole_second(DATE.search(stem) or UNIX_STAMP.search(stem)) for stem in stems], float)
    return seconds if np.isfinite(seconds).all() else None


def get_name_pattern(stem: str) -> str:
    """Return the lowercase stem with each number replaced by `*`."""
    return NUMBER.sub("*", stem.lower())


def _find_padded_width(decimals: list[re.Match[str]]) -> int:
    """Return the digit count of the fractions if they are unpadded integers, and 0 if they are decimal fractions."""
    fractions = [match["fraction"] for match in decimals]
    widths = set(map(len, fractions))
    if len(fractions) < 2 or any(len(text) > 1 and text.startswith("0") for text in fractions):
        return 0
    # Nanoseconds below 0.1 s have at most 8 digits.
    width = 9 if max(widths) == 8 else max(widths)
    if widths == {width}:
        return 0
    if len(widths) > 1 and any(len(text) > 1 and text.endswith("0") for text in fractions):
        return width  # A program that shortens decimals drops trailing zeros.
    if width not in _SUBSECOND_WIDTHS:
        return 0
    as_decimals, as_integers = (
        np.diff(sorted(float(f"{match['whole']}.{match['fraction'].zfill(digits)}") for match in decimals))
        for digits in (0, width)
    )
    difference = _compute_irregularity(as_decimals) - _compute_irregularity(as_integers)
    if abs(difference) > _MIN_IRREGULARITY_DIFFERENCE:
        return width if difference > 0 else 0
    if _is_typical_period(as_decimals) != _is_typical_period(as_integers) and width > _SUBSECOND_WIDTHS[0]:
        return width if _is_typical_period(as_integers) else 0
    return width if max(widths) == 9 else 0  # The shortest form of a float64 Unix time has at most 7 decimals.


def _compute_irregularity(intervals: np.ndarray) -> float:
    """Return the summed distance of `intervals` (K,) from multiples of the shortest: 0 for a period with gaps."""
    ratios = intervals / max(intervals.min(), 1e-9)
    return float(np.abs(ratios - ratios.round()).sum() + _GAP_WEIGHT * np.log(ratios.clip(min=1)).sum())


def _is_typical_period(intervals: np.ndarray) -> bool:
    return bool(_MIN_TYPICAL_PERIOD_S <= np.median(intervals) <= _MAX_TYPICAL_PERIOD_S)


def _strip_utc_offset(stems: Sequence[str]) -> Sequence[str]:
    suffixes = {(match := _UTC_OFFSET_SUFFIX.search(stem)) and match[0] for stem in stems}
    suffix = suffixes.pop() if len(suffixes) == 1 and len(stems) > 1 else None
    stripped = [stem.removesuffix(suffix or "") for stem in stems]
    return stripped if all(map(DATE.search, stripped)) else stems


def _parse_whole_second(match: re.Match[str] | None) -> float | None:
    return match and (parse_date(match["whole"]) if match.re is DATE else float(match["whole"]))


def _parse_split_stamps(stems: Sequence[str]) -> NameTimes | None:
    """Parse a date or Unix seconds, followed by decimals or by a count of ms, µs or ns."""
    matches = [match for stem in stems if (match := DATE.search(stem) or UNIX_STAMP.search(stem))]
    if (seconds := parse_whole_seconds(stems)) is None or (
        matches[0].re is UNIX_STAMP and seconds[0] < MIN_UNIX_TIME_S
    ):
        return None
    fractions = [match["fraction"] or "" for match in matches]
    width = max(map(len, fractions))
    if any(match["separator"] != "." for match in matches if match["fraction"]):
        if width < _SUBSECOND_WIDTHS[0]:
            return None  # A frame counter.
        fractions = [text.zfill(9 if width == 8 and matches[0].re is UNIX_STAMP else width) for text in fractions]
    times = seconds + np.array([f"0.{text}" for text in fractions], float)
    # Whole seconds repeat in the names of consecutive scans, and then are no timestamps of the scans.
    return _validate_times(times) if width or len(set(times)) == len(times) else None


def _parse_numbers(stems: Sequence[str]) -> NameTimes | None:
    """Parse the last number that differs between the names and can be a time."""
    for matches in zip(*(list(NUMBER.finditer(stem))[::-1] for stem in stems), strict=False):
        texts = [match[0] for match in matches]
        values = np.array(texts, float)
        is_integer = not (values % 1).any()
        is_clock = max(len(text.partition(".")[0]) for text in texts) >= _MIN_CLOCK_DIGITS
        if all(map(_DATE_WITH_COUNTER.fullmatch, texts)):
            continue
        if is_clock and (times := convert_ticks_to_seconds(values)) is not None:
            is_coarse = len(set(times)) < len(times) and not (times % 1).any()
            if not is_coarse and (name_times := _validate_times(times)):
                return name_times._replace(is_ambiguous=name_times.is_ambiguous and times[0] < MIN_UNIX_TIME_S)
        elif not is_integer and (name_times := _validate_times(values)):
            # In drive1.00, drive1.01, the integer part belongs to the name.
            follows_letter = matches[0].string[: matches[0].start()][-1:].isalpha()
            if not (follows_letter and np.ptp(values // 1) == 0 and (values[0] >= 1 or name_times.is_ambiguous)):
                return name_times
    return None


def _validate_times(times: np.ndarray) -> NameTimes | None:
    """Reject a constant followed by a frame counter, which parses as a very short period."""
    if len(times) == 1:
        return None if times[0] < MIN_UNIX_TIME_S else NameTimes(times)
    period = compute_median_interval(times)
    if period < MIN_PERIOD_S or 2 * len(set(times)) < len(times):
        return None
    # A clock carries into the next second with its usual interval, and a counter does not.
    ordered = np.sort(times)
    rollover_intervals = np.diff(ordered)[np.diff(ordered // 1) > 0]
    is_confirmed = (rollover_intervals < _MAX_ROLLOVER_RATIO * period).any()
    return NameTimes(times, bool(period < 1.01 * _MIN_TYPICAL_PERIOD_S and not is_confirmed))
