"""The mean teacher: an exponential moving average (EMA) of the student, which pseudo-labels the target scans."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from mink_core.sparse.engines import Engine
from mink_seg.labels.label_map import IGNORED
from mink_seg.models.cells import CellNetwork, Cells

_CONFIDENCE_UPDATE_RATE = 0.05


class MeanTeacher(nn.Module):
    typical: Tensor
    """(class count,) EMA of the mean confidence of the cells predicted as each class. The name is a state-dict key."""

    def __init__(self, student: CellNetwork, max_threshold: float, decay: float) -> None:
        super().__init__()
        self.network = deepcopy(student).requires_grad_(False)
        self.max_threshold = max_threshold
        self.decay = decay
        self.register_buffer("typical", torch.full((student.class_count,), max_threshold))

    @torch.no_grad()
    def forward(self, batch: Sequence[Cells], engine: Engine) -> list[np.ndarray]:
        """Return the (M,) pseudo-labels of each scan, with IGNORED below the confidence threshold of the class.

        The threshold is the smaller of `max_threshold` and the class's mean confidence, which this call updates.
        With one fixed threshold, easy classes would dominate the pseudo-labels.
        """
        confidences, labels = self.network.eval().compute_logits(batch, engine).softmax(1).max(1)
        # A class that is not predicted in this batch keeps its value.
        mean_confidences = self.typical.scatter_reduce(0, labels, confidences, "mean", include_self=False)
        self.typical.lerp_(mean_confidences, _CONFIDENCE_UPDATE_RATE)
        thresholds = self.typical.clamp_max(self.max_threshold)
        labels[confidences < thresholds[labels]] = IGNORED
        return [scan_labels.numpy() for scan_labels in labels.cpu().split([len(cells.keys) for cells in batch])]

    @torch.no_grad()
    def update_weights(self, student: CellNetwork) -> None:
        """Set each floating-point parameter and buffer to decay * teacher + (1 - decay) * student."""
        average_in_place = get_ema_multi_avg_fn(self.decay)
        average_in_place(_list_float_tensors(self.network), _list_float_tensors(student), None)


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in chain(network.parameters(), network.buffers()) if tensor.is_floating_point()]
