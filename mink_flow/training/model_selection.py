"""The label-free error on held-out pairs, and the weights that had the lowest."""

import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mink_core.scan import ScanPair
from mink_flow.estimator import FlowEstimator
from mink_flow.model.network import FlowNetwork
from mink_flow.result import NO_OBJECT, FlowResult

LABEL_FREE_ERROR = "label_free_error"
_MAX_POINT_ERROR_M = 0.5
"""Bounds the effect of one wrong pseudo-label."""


class ObjectErrors(NamedTuple):
    sum_m: float
    instance_count: int


def measure_object_errors(estimator: FlowEstimator, pair: ScanPair) -> ObjectErrors:
    """Run `estimator` with the pair's ego-motion, but without its foreground labels."""
    source, target = (replace(scan, foreground=None) for scan in (pair.source, pair.target))
    return sum_object_errors(pair, estimator.estimate_pair(replace(pair, source=source, target=target)))


def sum_object_errors(pair: ScanPair, result: FlowResult) -> ObjectErrors:
    """Sum the mean truncated EPE of each of the source's instances with known flow.

    A predicted object outside all instances adds its error too, so that a false dynamic object is not free.
    """
    assert pair.flow is not None
    assert pair.source.instances is not None
    errors = np.minimum(np.linalg.norm(result.flow - pair.flow, axis=1), _MAX_POINT_ERROR_M)
    instances, is_known = pair.source.instances, np.isfinite(errors)
    in_instance, in_object = is_known & (instances > 0), is_known & (result.object_id != NO_OBJECT)
    instance_sizes, object_sizes = np.bincount(instances[in_instance]), np.bincount(result.object_id[in_object])
    is_extra = in_object & ~in_instance
    instance_sum = (errors[in_instance] / instance_sizes[instances[in_instance]]).sum()
    extra_sum = (errors[is_extra] / object_sizes[result.object_id[is_extra]]).sum()
    return ObjectErrors(float(instance_sum + extra_sum), int(np.count_nonzero(instance_sizes)))


def average_object_errors(errors: Iterable[ObjectErrors]) -> float:
    """Return the label-free error in meters. Its denominator does not depend on the estimator."""
    sums_m, instance_counts = zip(*errors, strict=True)
    return sum(sums_m) / max(sum(instance_counts), 1)


class BestWeights(nn.Module):
    """A frozen copy of the network with the lowest label-free error so far. Checkpoints store it."""

    error: Tensor
    initial_error: Tensor

    def __init__(self, network: FlowNetwork) -> None:
        super().__init__()
        self.network = deepcopy(network).requires_grad_(False)
        self.register_buffer("error", torch.tensor(math.inf, dtype=torch.float64))
        self.register_buffer("initial_error", torch.tensor(math.inf, dtype=torch.float64))

    def update(self, network: FlowNetwork, error: float) -> str:
        """Copy `network` if `error` is the lowest so far, and return a log line. Call it first at step 0."""
        if self.initial_error.isinf():
            self.initial_error.fill_(error)
        if error < self.error:
            self.error.fill_(error)
            self.network.load_state_dict(network.state_dict())
        if self.error < self.initial_error:
            return f"Keeping trained weights: {LABEL_FREE_ERROR} fell from {self.initial_error:.4g} to {self.error:.4g}"
        return f"Keeping the initial weights: {LABEL_FREE_ERROR} has not fallen below {self.initial_error:.4g}"
