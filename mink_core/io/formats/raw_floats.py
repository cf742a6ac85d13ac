"""Headerless `.bin` files of little-endian floats: 4 per point in KITTI, 5 in nuScenes, or as `--columns` states.

The file size often fits several widths, so the width is checked against the values: at the true width each column has
its own distribution, whereas a wrong width mixes the columns.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from mink_core.errors import InputError
from mink_core.io.formats.unnamed_columns import COLUMNS_HINT, build_scan_from_columns, sample_indices
from mink_core.io.scans import KITTI_WIDTH, NUSCENES_WIDTH, ReadOptions, require_point_limit
from mink_core.scan import Scan, convert_rings_to_pixels

_CANDIDATE_WIDTHS = range(2, 33)
_SAMPLE_SIZE = 3072
_MIN_CONTRAST = 50.0  # identically distributed columns give about 3 per column
_MAX_CHANCE_CONTRAST_PER_COLUMN = 6.0
_MIN_CONTRAST_RATIO = 1.2
_MIN_TIED_SCORE_RATIO = 0.95  # multiples of the true width score about the same
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-9, 1e9
_MAX_TINY_FRACTION, _MAX_HUGE_FRACTION = 0.6, 0.1
_MIN_MANTISSA_WORD_FRACTION = 0.03
_MAX_HIGH_WORD = 1e3  # as float32, the high word of any float64 below 1e21
_SAMPLE_GROUP_COUNT, _MIN_GROUP_COUNT = 512, 64
_MAX_KOLMOGOROV_DISTANCE = 0.5
_MAX_AZIMUTH_STEP_RATIO = 0.5


def read_file(path: Path, options: ReadOptions) -> Scan:
    dtype = np.dtype(options.dtype or "float32").newbyteorder("<")
    byte_count = path.stat().st_size
    named_width = len(options.column_names)
    default_widths = [KITTI_WIDTH, NUSCENES_WIDTH]
    if path.name.lower().endswith(".pcd.bin"):
        default_widths.reverse()
    require_point_limit(byte_count // (dtype.itemsize * (named_width or default_widths[0])), path)

    values = np.fromfile(path, dtype)
    indices = sample_indices(len(values), _SAMPLE_SIZE)
    indices = indices[np.isfinite(values[indices])]
    if options.dtype is None:
        _reject_float64(values[indices], indices, path)
    if not named_width:  # named columns may include a Unix time or a packed color
        _require_plausible_magnitudes(values[indices], path)
    contrasts = _compute_contrasts(values[indices], indices, [*_CANDIDATE_WIDTHS, max(named_width, 1)])
    width = named_width or max(default_widths, key=contrasts.__getitem__)
    if better_width := _find_better_width(contrasts, width):
        raise _make_width_error(path, better_width, named_width)
    if not named_width and contrasts[width] <= _MIN_CONTRAST:
        width = _select_width_by_name(path, default_widths, dtype.itemsize)
    if not named_width and (factor := _find_width_factor(values[: len(values) // width * width].reshape(-1, width))):
        raise _make_width_error(path, factor * width, named_width)
    if byte_count % (dtype.itemsize * width):
        raise InputError(
            f"{path} is truncated or has another layout: {byte_count} bytes is not a multiple of the "
            f"{dtype.itemsize * width} bytes of a {width}-float point. For another layout, use --columns and --dtype."
        )
    scan = build_scan_from_columns(values.reshape(-1, width), path, options)
    if width == NUSCENES_WIDTH and not named_width:  # the fifth value of this layout is the ring index
        return replace(scan, pixels=convert_rings_to_pixels(values[width - 1 :: width]))
    return scan


def _make_width_error(path: Path, evident_width: int, named_width: int) -> InputError:
    if named_width:
        return InputError(f"{path} appears to hold {evident_width} floats per point, but --columns has {named_width}.")
    return InputError(
        f"{path} holds neither 4 floats per point, as KITTI does, nor 5, as nuScenes does, "
        f"but apparently {evident_width}{COLUMNS_HINT}."
    )


def _select_width_by_name(path: Path, widths: list[int], item_size: int) -> int:
    """Return `widths[0]`, which the file name implies, unless the file size fits only `widths[1]`."""
    byte_count = path.stat().st_size
    if byte_count % (item_size * widths[0]) and not byte_count % (item_size * widths[1]):
        raise InputError(
            f"{path} is truncated or misnamed: its size fits {widths[1]} floats per point, not {widths[0]}"
            f"{COLUMNS_HINT}."
        )
    return widths[0]


def _reject_float64(sample: np.ndarray, indices: np.ndarray, path: Path) -> None:
    """Raise `InputError` if `sample`, the float32 values at `indices`, are the halves of float64 values."""
    low_words, high_words = np.abs(sample[indices % 2 == 0]), np.abs(sample[indices % 2 == 1])
    # A low word is zero or mantissa bits, which read as both huge and tiny float32 values.
    has_mantissa_words = min(_compute_extreme_fractions(low_words)) > _MIN_MANTISSA_WORD_FRACTION
    has_zero_words = len(low_words) >= _MIN_GROUP_COUNT and not low_words.any()
    if (has_mantissa_words or has_zero_words) and 0 < high_words.max(initial=0) < _MAX_HIGH_WORD:
        raise InputError(f"{path} appears to hold float64 values, not float32; use --dtype float64.")


def _require_plausible_magnitudes(sample: np.ndarray, path: Path) -> None:
    """Raise `InputError` if `sample` looks like integers or big-endian values that were read as floats."""
    tiny_fraction, huge_fraction = _compute_extreme_fractions(sample[sample != 0])
    if tiny_fraction > _MAX_TINY_FRACTION or huge_fraction > _MAX_HUGE_FRACTION:
        raise InputError(
            f"{path} does not hold little-endian {sample.dtype} points: {tiny_fraction + huge_fraction:.0%} of its "
            f"values have a magnitude outside {_MIN_MAGNITUDE:g} to {_MAX_MAGNITUDE:g}. "
            "For another layout, use --columns and --dtype."
        )


def _compute_extreme_fractions(values: np.ndarray) -> tuple[float, float]:
    """Return the fractions of nonzero magnitudes below `_MIN_MAGNITUDE` and of those above `_MAX_MAGNITUDE`."""
    magnitudes, count = np.abs(values[values != 0]), max(len(values), 1)
    return (magnitudes < _MIN_MAGNITUDE).sum() / count, (magnitudes > _MAX_MAGNITUDE).sum() / count


def _compute_contrasts(sample: np.ndarray, indices: np.ndarray, widths: list[int]) -> dict[int, float]:
    """Measure for each width how much its columns differ in value, magnitude and integrality.

    A contrast is the sum of the Kruskal-Wallis statistics of these features. `sample` holds the values at `indices`.
    """
    contrasts = dict.fromkeys(widths, 0.0)
    if not len(sample):
        return contrasts
    ranks = [_rank_values(sample), _rank_values(np.abs(sample)), (sample == sample.round()).astype(np.float64)]
    scores = [(rank - rank.mean()) / (rank.std() or 1.0) for rank in ranks]
    for width in contrasts:
        columns = indices % width
        counts = np.bincount(columns).clip(min=1)
        contrasts[width] = sum((np.bincount(columns, score) ** 2 / counts).sum() for score in scores)
    return contrasts


def _rank_values(values: np.ndarray) -> np.ndarray:
    """Return for each value the number of smaller ones."""
    _, inverse_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts)[inverse_indices]


def _find_better_width(contrasts: dict[int, float], width: int) -> int | None:
    """Return the width that fits the values much better than `width`, if any. Its multiples are not considered."""
    scores = {
        candidate: contrast - _MAX_CHANCE_CONTRAST_PER_COLUMN * candidate
        for candidate, contrast in contrasts.items()
        if candidate % width
    }
    best_score = max(scores.values(), default=0.0)
    if width == KITTI_WIDTH and scores[2] > max(_MIN_TIED_SCORE_RATIO * contrasts[width], _MIN_CONTRAST):
        return 2  # x is distributed like z, and y like intensity: 2D points, or pairs of float16 values
    if best_score <= _MIN_CONTRAST_RATIO * contrasts[width] + _MIN_CONTRAST:
        return None
    return min(candidate for candidate, score in scores.items() if score >= _MIN_TIED_SCORE_RATIO * best_score)


def _find_width_factor(rows: np.ndarray) -> int | None:
    """Return k > 1 if k consecutive rows of the (N, C) array are one point with k * C values.

    The k rows of a group then have different distributions. So do the points of a sensor that interleaves its beams
    or returns, but those share their azimuth.
    """
    for factor in range(2, _CANDIDATE_WIDTHS[-1] // rows.shape[1] + 1):
        group_count = len(rows) // factor
        if group_count < _MIN_GROUP_COUNT:
            break
        starts = factor * np.random.default_rng(0).integers(group_count, size=_SAMPLE_GROUP_COUNT)
        groups = rows[starts[:, None] + np.arange(factor), :KITTI_WIDTH]
        groups = np.where(np.isfinite(groups), groups, 0).astype(np.float64)
        if _share_azimuth(groups):
            break
        if _compute_kolmogorov_distance(np.abs(groups)) > _MAX_KOLMOGOROV_DISTANCE:
            return factor
    return None


def _compute_kolmogorov_distance(groups: np.ndarray) -> float:
    """Return the largest Kolmogorov-Smirnov distance, 0 to 1, between two rows in a column of (G, k, C) `groups`."""
    distance = 0.0
    for column in np.sort(groups, axis=0).T:
        thresholds = column[:, ::8].ravel()
        counts = [np.searchsorted(row, thresholds, "right") for row in column]
        distance = max(distance, np.ptp(counts, axis=0).max() / len(groups))
    return distance


def _share_azimuth(groups: np.ndarray) -> bool:
    """Return whether the rows within each of the shuffled (G, k, C) `groups` are closer in azimuth than by chance."""
    directions = groups[..., 0] + 1j * groups[..., 1]
    # A product with a zero-filled missing return is zero, and is left out.
    within_group = directions[:, 1:] * directions[:, :1].conj()
    between_groups = directions[:, 1:] * np.roll(directions[:, :1], 1, axis=0).conj()
    steps = [np.abs(np.angle(products[products != 0])) for products in (within_group, between_groups)]
    return all(map(len, steps)) and bool(steps[0].mean() < _MAX_AZIMUTH_STEP_RATIO * steps[1].mean())
