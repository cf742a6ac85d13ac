"""Columns without a header: the default order x, y, z, intensity, and the checks that the values agree with it."""

from pathlib import Path

import numpy as np

from mink_core.errors import InputError
from mink_core.io.formats.fields import build_scan_from_fields, require_xyz_fields
from mink_core.io.scans import ReadOptions, build_scan_from_array, require_float_columns
from mink_core.scan import Scan

COLUMNS_HINT = "; name every column with --columns, such as index,x,y,z,intensity"
MIN_EVIDENCE_ROWS = 32
"""With fewer rows, the statistics of a column are no evidence of its meaning."""

_MAX_SAMPLE_ROWS = 2048
_MAX_FRACTION_RANGE = 1.001  # the range of a normalized intensity, and of a time in seconds within a sweep
_MIN_HORIZONTAL_RANGE = 1.5
_MIN_HORIZONTAL_SPREAD, _MIN_VERTICAL_SPREAD = 4.0, 0.5
"""A spread is the distance between the 5th and 95th percentiles, in the units of the file."""


def build_scan_from_columns(array: np.ndarray, path: Path, options: ReadOptions) -> Scan:
    """Build a scan from an (N, C) array, by the column names of `options` or else in the default order."""
    if names := options.column_names:
        if array.ndim != 2 or array.shape[1] != len(names):
            raise InputError(f"{path} holds an array of shape {array.shape}, but --columns has {len(names)} names.")
        fields = require_xyz_fields(names, path, COLUMNS_HINT)
        return build_scan_from_fields(
            {name: array[:, names.index(name)] for name in fields.values()}, path, options.units
        )
    require_float_columns(array, path)
    if array.shape[1] > 3 and is_row_index(array[:, 0], MIN_EVIDENCE_ROWS):
        array = array[:, 1:]
    require_leading_coordinates(array, path)
    return build_scan_from_array(array, path)


def is_row_index(column: np.ndarray, min_row_count: int) -> bool:
    """Return whether the (N,) `column` counts up from 0 or 1 over at least `min_row_count` rows."""
    return len(column) >= min_row_count and column[0] in (0, 1) and bool((column[1:] == column[:-1] + 1).all())


def sample_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` sorted indices below `length`, pseudorandom because a stride aliases with the data."""
    if length <= max_count:
        return np.arange(length)
    return np.unique(np.random.default_rng(0).integers(length, size=max_count))


def require_leading_coordinates(array: np.ndarray, path: Path) -> None:
    """Raise `InputError` if the first column of (N, C) `array` looks like an index, time or intensity instead of x.

    Every test also requires three later columns that can be the coordinates, so a cropped or sorted scan passes.
    """
    if array.shape[1] <= 3:
        return
    sample = array[sample_indices(len(array), _MAX_SAMPLE_ROWS)].astype(np.float64)
    sample[:, ~np.isfinite(sample).any(0)] = 0  # columns of text
    sample = sample[np.isfinite(sample).all(1)]
    if len(sample) < MIN_EVIDENCE_ROWS:
        return
    first_column = sample[:, 0]
    is_integer = (sample == sample.round()).all(0)
    ranges = np.ptp(sample, axis=0)
    spreads = np.ptp(np.percentile(sample, [5, 95], axis=0), axis=0)
    is_one_signed = first_column.min() >= 0 or first_column.max() <= 0
    is_sorted = (np.diff(first_column) >= 0).all()

    for start in range(1, array.shape[1] - 2):
        horizontal_spread, vertical_spread = spreads[start : start + 2].min(), spreads[start + 2]
        heights = sample[:, start + 2]
        # A scan is wide in x and y and thin in z, which takes negative values below the sensor.
        is_thinner_than_default = (
            horizontal_spread >= _MIN_HORIZONTAL_SPREAD
            and _MIN_VERTICAL_SPREAD <= vertical_spread < horizontal_spread
            and heights.min() < 0
            and np.abs(heights).max() > _MAX_FRACTION_RANGE  # not the component of a normal
            and vertical_spread * spreads[:2].min() < spreads[2] * horizontal_spread
        )
        is_fractional = not is_integer[start : start + 3].any()
        if is_integer[0] and not is_integer[1:3].all() and is_fractional:
            evidence = "holds only integers"
        elif (
            ranges[0] <= _MAX_FRACTION_RANGE
            and is_fractional
            and ranges[start : start + 2].min() > _MIN_HORIZONTAL_RANGE
        ):
            evidence = f"spans only {ranges[0]:.3g}"
        elif (is_one_signed or is_sorted or is_integer[0]) and is_thinner_than_default:
            evidence = f"ranges from {first_column.min():.6g} to {first_column.max():.6g}"
        else:
            continue
        raise InputError(
            f"{path} has no column names, and the column in the position of x {evidence}, like an index, time or "
            f"intensity, while later columns look like coordinates{COLUMNS_HINT}."
        )
