"""The all-pairs correlation of patch descriptors: exp((cosine similarity - 1) / TEMPERATURE)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from mink_core.ops.segments import gather_rows

TEMPERATURE = 0.03
OUT_OF_RANGE_LOGIT = -2 / TEMPERATURE
"""Descriptors are not negative, so no true log-correlation is below half of this. Lower values make exp() slow."""
_MAX_CHUNK_ROWS = 1024


class DescribedPatches(NamedTuple):
    descriptors: Tensor
    """(..., P, D)."""
    centers: Tensor
    """(..., P, 3)."""
    pair_ids: Tensor
    """(..., P)."""

    def select(self, indices: Tensor) -> "DescribedPatches":
        """Gather patches at `indices` of any shape, where -1 is padding."""
        descriptors, centers, pair_ids = (
            gather_rows(values, indices.flatten(), fill_value).view(*indices.shape, *values.shape[1:])
            for values, fill_value in zip(self, (0, 0, -1), strict=True)
        )
        return DescribedPatches(descriptors, centers, pair_ids)


def compute_log_correlation(source: DescribedPatches, target: DescribedPatches, search_radii: Tensor) -> Tensor:
    """Return (..., P, Q), with OUT_OF_RANGE_LOGIT between different pairs and beyond a pair's `search_radii` (B,)."""
    logits = (source.descriptors @ target.descriptors.mT - 1) / TEMPERATURE
    is_far = torch.cdist(source.centers, target.centers) > search_radii[source.pair_ids][..., None]
    return logits.masked_fill(
        is_far | (source.pair_ids[..., None] != target.pair_ids[..., None, :]), OUT_OF_RANGE_LOGIT
    )


def compute_match_weights(source: DescribedPatches, target: DescribedPatches, search_radii: Tensor) -> Tensor:
    """Return (..., P, Q): the correlation with each row scaled to sum to 1, or to 0 if no target is in range."""
    logits = compute_log_correlation(source, target, search_radii)
    weights = functional.pad(logits, (0, 1), value=OUT_OF_RANGE_LOGIT + 15).softmax(-1)[..., :-1]
    return weights * (logits != OUT_OF_RANGE_LOGIT)


def compute_mean_flow(source: DescribedPatches, target: DescribedPatches, search_radii: Tensor) -> Tensor:
    """Return (P, 3): from each patch to the correlation-weighted mean of the target's; zero if none is in range."""
    flows = []
    for chunk in map(DescribedPatches, *(values.split(_MAX_CHUNK_ROWS) for values in source)):
        weights = compute_match_weights(chunk, target, search_radii)
        flows.append(weights @ target.centers - weights.sum(1, keepdim=True) * chunk.centers)
    return torch.cat(flows)
