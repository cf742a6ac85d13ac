"""Confusion matrices of per-point class labels."""

import numpy as np


def compute_confusion_matrix(expected: np.ndarray, predicted: np.ndarray, class_count: int) -> np.ndarray:
    """Count the points of each (expected class, predicted class) combination.

    `expected` and `predicted` are (N,) integer or boolean arrays. Points whose expected class is negative are
    unlabeled and are not counted; the classes of all other points must be in [0, class_count).
    Returns (class_count, class_count) int64, indexed [expected, predicted].
    """
    if expected.shape != predicted.shape:
        raise ValueError(f"expected has shape {expected.shape}, but predicted has shape {predicted.shape}.")
    labeled_mask = expected >= 0
    shape = (class_count, class_count)
    cell_indices = np.ravel_multi_index((expected[labeled_mask], predicted[labeled_mask]), shape)
    return np.bincount(cell_indices, minlength=class_count**2).reshape(shape)
