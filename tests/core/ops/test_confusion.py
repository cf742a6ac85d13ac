import numpy as np
import pytest

from mink_core.ops.confusion import compute_confusion_matrix


def test_compute_confusion_matrix_skips_unlabeled_points():
    confusion = compute_confusion_matrix(np.array([0, 0, 1, -1]), np.array([0, 1, 1, 1]), 2)
    assert confusion.tolist() == [[1, 1], [0, 1]]


def test_compute_confusion_matrix_rejects_class_out_of_range():
    with pytest.raises(ValueError, match="invalid entry"):
        compute_confusion_matrix(np.array([0]), np.array([2]), 2)
