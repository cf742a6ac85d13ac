"""The mask network of adaptive spatial masking (ASM), which predicts the source cells to drop during adaptation."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_core.sparse.engines import Engine
from mink_seg.models.cells import CellNetwork, Cells, concatenate_to_device

_BRANCH_WIDTH = 32
_MIN_NORM_MOMENTUM = 0.02


class _RunningBatchNorm(nn.BatchNorm1d):
    """Batch norm that normalizes with its running statistics in training mode too.

    The mean position of a few sectors varies widely, so batch statistics would shift the apparent sensor origin.
    """

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            assert self.num_batches_tracked is not None
            # A cumulative average over the first batches, then an exponential moving average.
            self.momentum = max(1 / (int(self.num_batches_tracked) + 1), _MIN_NORM_MOMENTUM)
            super().forward(input.detach())  # Updates the running statistics.
        return functional.batch_norm(input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


def _build_branch(in_channels: int, norm_class: type[nn.BatchNorm1d]) -> nn.Module:
    return nn.Sequential(nn.Linear(in_channels, _BRANCH_WIDTH), norm_class(_BRANCH_WIDTH), nn.ReLU())


class SpatialMask(nn.Module):
    """The layers of Algorithm 1 of the ASM supplement, with per-cell linear layers as its 1 x 1 convolutions."""

    def __init__(self, embedding_width: int, use_batch_statistics: bool = False) -> None:
        """Algorithm 1 trains with `use_batch_statistics`. Our variant normalizes with the running statistics."""
        super().__init__()
        norm_class = nn.BatchNorm1d if use_batch_statistics else _RunningBatchNorm
        self.coordinates = _build_branch(3, norm_class)
        self.features = _build_branch(embedding_width, norm_class)
        self.fusion = nn.Linear(2 * _BRANCH_WIDTH, 2)

    def forward(self, positions: Tensor, embeddings: Tensor) -> Tensor:
        """Return (M, 2) float32 (keep, drop) logits.

        `positions` is (M, 3), in meters in the sensor frame, and `embeddings` is (M, embedding_width).
        """
        return self.fusion(torch.cat([self.coordinates(positions), self.features(embeddings)], dim=1)).float()

    def predict_keep_probabilities(self, cells: Cells, network: CellNetwork, engine: Engine) -> np.ndarray:
        """Return the (M,) keep probabilities of one scan's cells. The caller must disable gradients."""
        embeddings = network.embed_inputs(concatenate_to_device([cells.input_features], engine.device))
        mask_logits = self(concatenate_to_device([cells.positions], engine.device), embeddings)
        return convert_to_keep_probabilities(mask_logits).cpu().numpy()


def convert_to_keep_probabilities(mask_logits: Tensor) -> Tensor:
    """Convert (M, 2) (keep, drop) logits to (M,) keep probabilities."""
    return mask_logits.softmax(1)[:, 0]
