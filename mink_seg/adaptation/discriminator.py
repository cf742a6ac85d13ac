"""The domain discriminator, a sparse PatchGAN that separates masked source scans from target scans."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_core.nn.layers import Convolution
from mink_core.sparse.coordinate_map import SparseTensor
from mink_core.sparse.engines import Engine

SOURCE_LABEL, TARGET_LABEL = -1.0, 1.0
"""The scores that the discriminator is trained to output for each domain."""

_LAYER_WIDTHS = (32, 32, 1)
_NEGATIVE_SLOPE = 0.1
_GEOMETRY_CHANNELS = 3
_REFERENCE_RANGE_M = 15
_MAX_HEIGHT_M = 4
_INITIAL_SCORE_STD = 0.3
"""With the default of 1, the noise of the initial scores would exceed the difference between the domains."""


class DiscriminatorInput(NamedTuple):
    """The cells of a batch of scans from one domain."""

    keys: Sequence[np.ndarray]
    """The cell keys of each scan, M in total."""
    features: Tensor
    """(M, class count + 3): weighted self-information -p log p of each class, occupancy, log range and height."""

    @classmethod
    def from_logits(cls, keys: Sequence[np.ndarray], logits: Tensor, positions: Tensor, heights: Tensor) -> Self:
        """Build the features from (M, class count) logits, (M, 3) sensor-frame positions and (M,) heights, in meters.

        Range and height above the ground are included because a sensor's ray drop depends on them.
        """
        log_probabilities = logits.log_softmax(1)
        log_ranges = torch.log((positions[:, :2].norm(dim=1) + 1) / _REFERENCE_RANGE_M)
        geometry = torch.stack([torch.ones_like(heights), log_ranges, heights.clamp(0, _MAX_HEIGHT_M) - 1], dim=1)
        return cls(keys, torch.cat([-log_probabilities.exp() * log_probabilities, geometry], dim=1))

    def detach(self) -> Self:
        return self._replace(features=self.features.detach())


class Discriminator(nn.Module):
    """Three sparse convolutions of stride 2, each followed by batch norm, with leaky ReLU between them."""

    def __init__(self, class_count: int, engine: Engine) -> None:
        super().__init__()
        self.engine = engine
        self.layers = nn.ModuleList(
            Convolution(in_channels, out_channels, 2, "batch", "down", relu=False)
            for in_channels, out_channels in pairwise((class_count + _GEOMETRY_CHANNELS, *_LAYER_WIDTHS))
        )
        nn.init.constant_(self.layers[-1].get_parameter("norm.weight"), _INITIAL_SCORE_STD)

    def forward(self, source: DiscriminatorInput, target: DiscriminatorInput) -> tuple[Tensor, Tensor]:
        """Return the 1-D source and target scores: one for each occupied patch of 8 cells per side."""
        # Both domains form one batch. Normalizing them separately would remove the difference between their means.
        x = self.engine.create_tensor([*source.keys, *target.keys], torch.cat([source.features, target.features]))
        for index, layer in enumerate(self.layers):
            if index > 0:
                x = SparseTensor(functional.leaky_relu(x.features, _NEGATIVE_SLOPE), x.coordinate_map)
            x = layer(x)
        scores = x.features[:, 0].float()
        source_mask = x.coordinate_map.batch_indices.to(scores.device) < len(source.keys)
        return scores[source_mask], scores[~source_mask]


def compute_least_squares_loss(scores: Tensor, domain_label: float) -> Tensor:
    """Return the LSGAN loss: the mean squared difference between `scores` and `domain_label`."""
    return (scores - domain_label).square().mean()
