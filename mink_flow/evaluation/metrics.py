"""Scene flow metrics as pure functions of arrays."""

import numpy as np

from mink_core.geometry.transforms import compute_rotation_angle, invert_transform

STRICT_THRESHOLD, RELAXED_THRESHOLD = 0.05, 0.1
"""The thresholds of Acc3DS and Acc3DR. Each applies both to the EPE in meters and to the relative error."""
MAX_INLIER_EPE_M, MAX_INLIER_RELATIVE_ERROR = 0.3, 0.1
MIN_DYNAMIC_MOTION_M = 0.05
"""The minimum ego-compensated displacement of a dynamic point, per benchmark period."""
BUCKET_EDGES_M = np.linspace(0, 2, 51)
"""The lower edge of each speed bucket, per benchmark period. The first bucket is static; the last is unbounded."""
_BENCHMARK_PERIOD_S = 0.1
_FLOW_EPSILON_M = 1e-4


def compute_epe(flow: np.ndarray, true_flow: np.ndarray) -> np.ndarray:
    """Return the (N,) end-point error in meters between (N, 3) flows. A non-finite prediction has infinite error."""
    epe = np.linalg.norm(flow.astype(np.float64) - true_flow, axis=1)
    return np.where(np.isnan(epe), np.inf, epe)


def compute_relative_error(epe: np.ndarray, true_flow: np.ndarray) -> np.ndarray:
    """Return the (N,) `epe` divided by the magnitude of the (N, 3) `true_flow`."""
    return epe / (np.linalg.norm(true_flow, axis=1) + _FLOW_EPSILON_M)


def is_accurate(epe: np.ndarray, relative_error: np.ndarray, threshold: float) -> np.ndarray:
    return (epe < threshold) | (relative_error < threshold)


def is_outlier(epe: np.ndarray, relative_error: np.ndarray) -> np.ndarray:
    return (epe > MAX_INLIER_EPE_M) | (relative_error > MAX_INLIER_RELATIVE_ERROR)


def compute_ego_motion_errors(ego_motion: np.ndarray, true_ego_motion: np.ndarray) -> tuple[float, float]:
    """Return the rotation error in degrees and the translation error in meters between two (4, 4) transforms.

    A non-finite estimate has infinite errors.
    """
    if not np.isfinite(ego_motion).all():
        return np.inf, np.inf
    error_transform = invert_transform(true_ego_motion) @ ego_motion
    return float(np.degrees(compute_rotation_angle(error_transform))), float(np.linalg.norm(error_transform[:3, 3]))


def scale_to_benchmark_period(displacements: np.ndarray, dt: float) -> np.ndarray:
    """Scale (N,) `displacements` over `dt` seconds to 0.1 s.

    `dt` is rounded to 10 ms, because Argoverse 2 treats every pair as exactly 0.1 s despite timestamp jitter.
    """
    return displacements * (_BENCHMARK_PERIOD_S / (round(dt, 2) or dt))


def assign_speed_buckets(displacements: np.ndarray) -> np.ndarray:
    """Return the (N,) bucket index of each displacement, given in meters per benchmark period."""
    return np.searchsorted(BUCKET_EDGES_M, displacements, side="right") - 1


def compute_precision(confusion: np.ndarray, class_index: int) -> float:
    return divide_or_nan(confusion[class_index, class_index], confusion[:, class_index].sum())


def compute_recall(confusion: np.ndarray, class_index: int) -> float:
    return divide_or_nan(confusion[class_index, class_index], confusion[class_index].sum())


def compute_binary_iou(confusion: np.ndarray) -> float:
    """Return the IoU of the positive class of a (2, 2) confusion matrix."""
    return divide_or_nan(confusion[1, 1], confusion.sum() - confusion[0, 0])


def compute_normalized_epe(epe_sums: np.ndarray, motion_sums: np.ndarray) -> float:
    """Return the mean of EPE / motion over the non-empty dynamic buckets. Predicting only ego-motion scores 1."""
    return average_defined([divide_or_nan(*sums) for sums in zip(epe_sums[1:], motion_sums[1:], strict=True)])


def average_defined(values: list[float]) -> float:
    """Return the mean of the values that are not NaN, or NaN if there are none."""
    defined_values = [value for value in values if not np.isnan(value)]
    return divide_or_nan(sum(defined_values), len(defined_values))


def divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else np.nan
