"""The semantic segmentation loss. It has no host synchronization."""

import torch
from torch import Tensor

from mink_seg.labels.label_map import IGNORED

_CLASS_FREQUENCY_OFFSET = 0.01
"""Bounds the weight of a class with very few cells."""
_CLASS_WEIGHT_EXPONENT = -0.25


def compute_segmentation_loss(
    logits: Tensor, labels: Tensor, allowed_classes: Tensor | None = None, cell_weights: Tensor | None = None
) -> Tensor:
    """Return class-weighted cross-entropy plus soft Dice loss. Both terms increase the weight of rare classes.

    `logits` is (M, C), and the (M,) `labels` index the rows of the boolean `allowed_classes` (L, C), which defaults to
    the identity. A label that allows several classes is partial: its probability is their sum, and the Dice term counts
    it only as a negative of the other classes. Cells labeled IGNORED are excluded. `cell_weights` (M,) multiply the
    class weights of the cross-entropy. The Dice term is averaged over the classes that occur in `labels`.
    """
    if allowed_classes is None:
        allowed_classes = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
    is_labeled = labels != IGNORED
    label_indices = labels.clamp_min(0).long()
    is_allowed = allowed_classes.index_select(0, label_indices)
    is_exact = is_labeled & (allowed_classes.sum(1) == 1).index_select(0, label_indices)
    log_probabilities = logits.log_softmax(1)

    label_counts = logits.new_zeros(len(allowed_classes)).index_add_(0, label_indices, is_labeled.to(logits.dtype))
    frequencies = label_counts / label_counts.sum().clamp_min(1)
    label_weights = (frequencies + _CLASS_FREQUENCY_OFFSET).pow(_CLASS_WEIGHT_EXPONENT)
    weights = label_weights.index_select(0, label_indices) * is_labeled
    weights = weights if cell_weights is None else weights * cell_weights
    label_log_probabilities = log_probabilities.masked_fill(~is_allowed, -torch.inf).logsumexp(1)
    cross_entropy = -(weights * label_log_probabilities).sum() / weights.sum().clamp_min(1e-6)

    probabilities = log_probabilities.exp()
    is_positive, is_negative = is_allowed & is_exact[:, None], ~is_allowed & is_labeled[:, None]
    true_positives, class_counts = (probabilities * is_positive).sum(0), is_positive.sum(0)
    false_positives = (probabilities * is_negative).sum(0)
    dice_scores = 2 * true_positives / (true_positives + false_positives + class_counts).clamp_min(1)
    is_present = class_counts > 0
    return cross_entropy + ((1 - dice_scores) * is_present).sum() / is_present.sum().clamp_min(1)
