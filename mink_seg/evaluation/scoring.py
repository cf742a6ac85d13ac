"""Scoring a segmenter on labeled scans."""

from collections.abc import Iterable

import numpy as np

from mink_core.scan import Scan
from mink_seg.evaluation.metrics import compute_class_confusion
from mink_seg.labels.label_map import LabelMap
from mink_seg.segmenter import Segmenter


def compute_pooled_confusion(segmenter: Segmenter, scans: Iterable[Scan], classes: LabelMap) -> np.ndarray:
    """Return the (C, C + 1) confusion matrix over `scans`, whose labels are class indices of the label map `classes`.

    The segmenter's predictions are translated if it was trained with another label map.
    """
    class_translation, class_count = segmenter.classes.build_translation(classes), len(classes.names)
    confusion = np.zeros((class_count, class_count + 1), np.int64)
    for scan in scans:
        assert scan.labels is not None
        confusion += compute_class_confusion(scan.labels, class_translation[segmenter.classify(scan)], class_count)
    return confusion
