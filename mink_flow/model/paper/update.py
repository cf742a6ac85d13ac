"""The flow and confidence heads, and the GRU.

These layers have no norm. An instance norm would subtract the translation that a cloud's points share, which is most
of the flow, and one batch norm cannot hold the statistics of every iteration.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from mink_flow.model.paper.cost_layer import CONTEXT_WIDTH, FEATURE_WIDTH, CloudFeatures, CostVolume
from mink_flow.model.paper.layers import SetConv, VectorEncoder, create_head
from mink_flow.model.paper.sampling import PointPyramid

_ERROR_SCALE = 10.0
"""Per meter. A typical error is a decimeter, and the other inputs are of order 1."""
_RESIDUAL_WEIGHT_STD = 0.3
"""At the default initialization, the residual's 3 channels would vanish among the GRU's other inputs."""


class CenterResiduals(NamedTuple):
    """What an update reads about the alignment of the warped source with the target."""

    context: Tensor
    """(N, B, CONTEXT_WIDTH)."""
    vectors: Tensor
    """(N, B, 3), in meters: from the nearest target voxel, or the coarse flow of a new cost volume."""


class CenterUpdate(NamedTuple):
    hidden: Tensor
    """(N, B, hidden_width)."""
    flow_change: Tensor
    """(N, B, 3): added to the last rigid flow, it gives the raw flow."""
    confidence_logits: Tensor
    """(N, B, 1)."""


class PaperUpdate(nn.Module):
    def __init__(self, width: int, is_error_aware: bool) -> None:
        super().__init__()
        self.flow_encoder, self.confidence_encoder = VectorEncoder(3), VectorEncoder(1)
        self.error_encoder = VectorEncoder(3) if is_error_aware else None
        self.initial_flow_head, self.flow_head = create_head(CONTEXT_WIDTH + 3, 128, 3), create_head(width, 128, 3)
        self.initial_confidence_head = create_head(CONTEXT_WIDTH + VectorEncoder.WIDTH + 3, 128, 1)
        self.confidence_head = create_head(width + VectorEncoder.WIDTH + 3, 128, 1)
        self.hidden_encoder = SetConv.from_widths(CONTEXT_WIDTH, (128, 128, 128), is_normalized=True)
        self.hidden_projection = SetConv.create_linear(128, width)

        code_width = VectorEncoder.WIDTH * (3 if is_error_aware else 2)
        in_channels = width + FEATURE_WIDTH + CONTEXT_WIDTH + code_width + 3 + 1 + 3
        # The update gate and the reset gate read the same input, so they are one layer.
        self.gates = SetConv.create_linear(in_channels, 2 * width)
        self.candidate = SetConv.create_linear(in_channels, width)
        nn.init.normal_(self.candidate.input_layer.weight[:, -6:-3], std=_RESIDUAL_WEIGHT_STD)

    def compute_initial_update(self, pyramid: PointPyramid, cost: CostVolume) -> CenterUpdate:
        flow = self.initial_flow_head(torch.cat([cost.context, cost.coarse_flow], 2))
        logits = self.initial_confidence_head(torch.cat([cost.context, self.flow_encoder(pyramid, flow), flow], 2))
        neighborhoods = pyramid.find_neighborhoods(1, 1, 8)
        hidden = self.hidden_projection(neighborhoods, self.hidden_encoder(neighborhoods, cost.context)).tanh()
        return CenterUpdate(hidden, flow, logits)

    def forward(
        self, source: CloudFeatures, residuals: CenterResiduals, flow: Tensor, hidden: Tensor, confidence_logits: Tensor
    ) -> CenterUpdate:
        """`flow` (N, B, 3) is the rigid flow so far. Neighborhoods are those of the source before any warping."""
        pyramid, confidence, vectors = source.pyramid, confidence_logits.sigmoid(), residuals.vectors
        codes = [self.flow_encoder(pyramid, flow), self.confidence_encoder(pyramid, confidence)]
        if self.error_encoder is not None:
            vectors = _ERROR_SCALE * confidence * vectors
            codes.append(self.error_encoder(pyramid, vectors))
        inputs = torch.cat([source.features, residuals.context, *codes, flow, confidence, vectors], 2)

        neighborhoods = pyramid.find_neighborhoods(1, 1, 4)
        update_gate, reset_gate = self.gates(neighborhoods, torch.cat([hidden, inputs], 2)).sigmoid().chunk(2, 2)
        candidate = self.candidate(neighborhoods, torch.cat([reset_gate * hidden, inputs], 2)).tanh()
        hidden = hidden.lerp(candidate, update_gate)

        flow_change = self.flow_head(hidden)
        raw_flow = flow + flow_change
        logit_change = self.confidence_head(torch.cat([hidden, self.flow_encoder(pyramid, raw_flow), raw_flow], 2))
        return CenterUpdate(hidden, flow_change, confidence_logits + logit_change)
