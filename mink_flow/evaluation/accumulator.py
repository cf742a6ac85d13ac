"""Metrics over many pairs, stored as sums so that the results of several processes can be added."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.ops.confusion import compute_confusion_matrix
from mink_core.scan import Scan, ScanPair
from mink_flow.evaluation import metrics
from mink_flow.evaluation.classes import CLASS_IDS, compute_moving_labels, require_label_numbering
from mink_flow.evaluation.prediction import Prediction, validate_prediction_shapes
from mink_flow.evaluation.protocol import Protocol

MAX_BUCKET_RANGE_M = 35.0
"""The bucket-normalized EPE covers points with |x| and |y| below this."""
_PER_PAIR_METRICS = ("epe3d", "acc3ds", "acc3dr", "outliers", "ego_rotation_deg", "ego_translation_m")
_THREE_WAY_METRICS = ("fg_dynamic_epe", "fg_static_epe", "bg_static_epe")
_EMPTY_CONFUSION = np.zeros((2, 2))


class Accumulator:
    """Accumulates metrics. It can be pickled, and `a + b` combines two accumulators of disjoint pairs."""

    def __init__(self, protocol: Protocol | None = None) -> None:
        self.protocol = protocol or Protocol()
        self.sums: dict[str, np.ndarray] = {}
        self._class_ids = CLASS_IDS[self.protocol.classes] if self.protocol.classes else {}

    def add(self, pair: ScanPair, prediction: Prediction) -> None:
        """Add a pair returned by `protocol.select`, with the prediction for its source points."""
        validate_prediction_shapes(prediction, pair)
        if self.protocol.classes and pair.source.labels is not None:
            require_label_numbering(self.protocol.classes, pair.source.labels, pair.name)
        point_indices = self.protocol.find_scored_points(pair)
        self._add_to_sum("pairs", 1)
        if pair.ego_motion is not None:
            rotation_deg, translation_m = metrics.compute_ego_motion_errors(prediction.ego_motion, pair.ego_motion)
            self._add_to_sum("ego_rotation_deg", (rotation_deg, 1))
            self._add_to_sum("ego_translation_m", (translation_m, 1))
        if (foreground := pair.source.foreground) is not None:
            self._add_confusion("foreground", foreground[point_indices], prediction.foreground[point_indices] > 0.5)
        if (moving_labels := compute_moving_labels(pair.source)) is not None:
            self._add_confusion("moving", moving_labels[point_indices], prediction.dynamic[point_indices])
        if pair.flow is None:
            return
        point_indices = point_indices[np.isfinite(pair.flow[point_indices]).all(1)]
        if not len(point_indices):
            return
        scan, true_flow = pair.source.select(point_indices), pair.flow[point_indices]
        epe = metrics.compute_epe(prediction.flow[point_indices], true_flow)
        self._add_per_pair_metrics(epe, true_flow)
        if pair.ego_motion is not None:
            ego_flow = compute_rigid_flow(pair.ego_motion, scan.points.astype(np.float64))
            motion = np.linalg.norm(true_flow - ego_flow, axis=1)
            motion_per_period = metrics.scale_to_benchmark_period(motion, pair.dt)
            dynamic_mask = motion_per_period >= metrics.MIN_DYNAMIC_MOTION_M
            self._add_confusion("dynamic", dynamic_mask, prediction.dynamic[point_indices])
            self._add_three_way_epe(scan, epe, dynamic_mask)
            self._add_bucket_sums(scan, epe, motion, metrics.assign_speed_buckets(motion_per_period))

    def scores(self) -> dict[str, float]:
        """Return the metrics by name. The names depend only on the protocol; an undefined metric is NaN."""
        names = (*_PER_PAIR_METRICS, *_THREE_WAY_METRICS)
        scores = {name: metrics.divide_or_nan(*self.sums.get(name, (0, 0))) for name in names}
        scores["three_way_epe"] = sum(scores[name] for name in _THREE_WAY_METRICS) / 3
        scores["dynamic_iou"] = metrics.compute_binary_iou(self.sums.get("dynamic", _EMPTY_CONFUSION))
        # Without any moving label, the data set may not distinguish moving objects from parked ones.
        confusion = self.sums.get("moving", _EMPTY_CONFUSION)
        scores["moving_iou"] = metrics.compute_binary_iou(confusion) if confusion[1].any() else np.nan
        confusion = self.sums.get("foreground", _EMPTY_CONFUSION)
        for prefix, class_index in (("fg", 1), ("bg", 0)):
            scores[f"{prefix}_precision"] = metrics.compute_precision(confusion, class_index)
            scores[f"{prefix}_recall"] = metrics.compute_recall(confusion, class_index)
        return scores | self._compute_bucket_scores()

    @property
    def pair_count(self) -> int:
        return int(self.sums.get("pairs", 0))

    @property
    def point_count(self) -> int:
        """The number of points whose flow was scored."""
        return int(self.sums.get("points", 0))

    def __add__(self, other: Self) -> "Accumulator":
        if other.protocol != self.protocol:
            raise ValueError("Accumulators with different protocols cannot be added.")
        combined = Accumulator(self.protocol)
        for name, values in (*self.sums.items(), *other.sums.items()):
            combined._add_to_sum(name, values)
        return combined

    def _add_to_sum(self, name: str, values: ArrayLike) -> None:
        self.sums[name] = self.sums.get(name, 0.0) + np.asarray(values, np.float64)

    def _add_confusion(self, name: str, expected: np.ndarray, predicted: np.ndarray) -> None:
        """Add the confusion matrix of two (N,) masks. Points where `expected` is UNKNOWN are not counted."""
        self._add_to_sum(name, compute_confusion_matrix(expected.astype(np.int8), predicted.astype(bool), 2))

    def _add_per_pair_metrics(self, epe: np.ndarray, true_flow: np.ndarray) -> None:
        relative_error = metrics.compute_relative_error(epe, true_flow)
        self._add_to_sum("points", len(epe))
        self._add_to_sum("epe3d", (epe.mean(), 1))
        self._add_to_sum("acc3ds", (metrics.is_accurate(epe, relative_error, metrics.STRICT_THRESHOLD).mean(), 1))
        self._add_to_sum("acc3dr", (metrics.is_accurate(epe, relative_error, metrics.RELAXED_THRESHOLD).mean(), 1))
        self._add_to_sum("outliers", (metrics.is_outlier(epe, relative_error).mean(), 1))

    def _add_three_way_epe(self, scan: Scan, epe: np.ndarray, dynamic_mask: np.ndarray) -> None:
        if scan.foreground is None:
            return
        foreground, background = scan.foreground == 1, scan.foreground == 0
        masks = (foreground & dynamic_mask, foreground & ~dynamic_mask, background & ~dynamic_mask)
        for name, mask in zip(_THREE_WAY_METRICS, masks, strict=True):
            self._add_to_sum(name, (epe[mask].sum(), mask.sum()))

    def _add_bucket_sums(self, scan: Scan, epe: np.ndarray, motion: np.ndarray, bucket_indices: np.ndarray) -> None:
        """Add each class's (3, bucket count) sums of EPE, motion and points."""
        if scan.labels is None:
            return
        range_mask = (np.abs(scan.points[:, :2]) < MAX_BUCKET_RANGE_M).all(1)
        bucket_count = len(metrics.BUCKET_EDGES_M)
        for class_name, class_ids in self._class_ids.items():
            mask = range_mask & np.isin(scan.labels, class_ids)
            summands = (epe[mask], motion[mask], None)
            self._add_to_sum(class_name, [np.bincount(bucket_indices[mask], part, bucket_count) for part in summands])

    def _compute_bucket_scores(self) -> dict[str, float]:
        if not self._class_ids:
            return {}
        dynamic_scores, static_scores = {}, {}
        for class_name in self._class_ids:
            epe_sums, motion_sums, point_counts = self.sums.get(class_name, np.zeros((3, 1)))
            dynamic_scores[f"normalised_epe/{class_name}"] = metrics.compute_normalized_epe(epe_sums, motion_sums)
            static_scores[f"static_epe/{class_name}"] = metrics.divide_or_nan(epe_sums[0], point_counts[0])
        return {
            "normalised_epe": metrics.average_defined(list(dynamic_scores.values())),
            **dynamic_scores,
            "static_epe": metrics.average_defined(list(static_scores.values())),
            **static_scores,
        }
