"""The feature extractor and the cost layer (Section 2 of the supplement). Every layer has an instance norm."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mink_flow.model.correlation import DescribedPatches, compute_match_weights
from mink_flow.model.paper.layers import SetConv, create_mlp
from mink_flow.model.paper.sampling import Neighborhoods, PointPyramid, gather_features

FEATURE_WIDTH, CONTEXT_WIDTH = 64, 128
_CORRELATION_STRIDE = 4
_POSITION_SCALE = 1 / 35
"""Per meter. It makes the positions, which are the input features, about as large as the offsets beside them."""

_create_set_conv = partial(SetConv.from_widths, is_normalized=True)
_create_mlp = partial(create_mlp, is_normalized=True)


class CloudFeatures(NamedTuple):
    pyramid: PointPyramid
    features: Tensor
    """(N, B, FEATURE_WIDTH)."""
    descriptors: Tensor
    """(N / 4, B, descriptor_width)."""


class CostVolume(NamedTuple):
    """At the source's centers."""

    context: Tensor
    """(N, B, CONTEXT_WIDTH)."""
    coarse_flow: Tensor
    """(N, B, 3): to the correlation-weighted mean of the target's centers, in meters."""


class PaperCostLayer(nn.Module):
    def __init__(self, descriptor_width: int) -> None:
        super().__init__()
        self.encoder_1 = _create_set_conv(3, (32, 32, FEATURE_WIDTH))
        self.encoder_2 = _create_set_conv(FEATURE_WIDTH, (64, 64, descriptor_width))
        self.flow_decoder_1, self.flow_decoder_2 = (
            _create_set_conv(3, (32, 32, 64)),
            _create_set_conv(64, (64, 64, 128)),
        )
        self.embedding = _create_mlp((2 * descriptor_width + 3, 128, 128, 128))
        self.encoder_3, self.encoder_4 = _create_set_conv(128, (128, 128, 256)), _create_set_conv(256, (256, 256, 512))
        self.decoder_1 = _create_mlp((512 + 3 + 256, 256, 256))
        self.decoder_2_set_conv = _create_set_conv(256, (128, 128, 256))
        self.decoder_2 = _create_mlp((256 + descriptor_width + 128, 256))
        self.decoder_3 = _create_mlp((256 + FEATURE_WIDTH + 128, 128, CONTEXT_WIDTH))

    def extract_features(self, pyramid: PointPyramid) -> CloudFeatures:
        features = self.encoder_1(pyramid.voxel_neighborhoods, _POSITION_SCALE * pyramid.points)
        descriptors = self.encoder_2(pyramid.find_neighborhoods(_CORRELATION_STRIDE, 1, 16), features)
        return CloudFeatures(pyramid, features, descriptors)

    def forward(self, source: CloudFeatures, target: CloudFeatures, search_radii: Tensor) -> CostVolume:
        """Correlate all pairs of centers that are within their clouds' entry of `search_radii` (B,), in meters."""
        pyramid, find_neighborhoods = source.pyramid, source.pyramid.find_neighborhoods
        flow, matched_descriptors = match_centers(source, target, search_radii)

        # The coarse flow is refined on the way up to the finest level.
        flow_features = self.flow_decoder_1(find_neighborhoods(2, 2, 16), pyramid.upsample(flow, 2))
        flow_features = self.flow_decoder_2(find_neighborhoods(1, 1, 16), pyramid.upsample(flow_features, 1))

        # The matches pass through a U-Net over the strides 4, 16 and 64.
        embedding = self.embedding(torch.cat([flow, matched_descriptors, source.descriptors], 2))
        middle = self.encoder_3(find_neighborhoods(16, 4, 8), embedding)
        coarsest = self.encoder_4(find_neighborhoods(64, 16, 8), middle)
        decoded = self.decoder_1(torch.cat([_pool_neighbors(find_neighborhoods(16, 64, 8), coarsest), middle], 2))
        decoded = self.decoder_2_set_conv(find_neighborhoods(4, 16, 8), decoded)
        decoded = self.decoder_2(torch.cat([decoded, source.descriptors, embedding], 2))
        context = self.decoder_3(torch.cat([pyramid.upsample(decoded, 1), source.features, flow_features], 2))
        return CostVolume(context, pyramid.upsample(flow, 1))


def match_centers(source: CloudFeatures, target: CloudFeatures, search_radii: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flow (N / 4, B, 3) to each source center's soft match, and the match's descriptor."""
    source_centers, target_centers = (_describe_centers(cloud) for cloud in (source, target))
    weights = compute_match_weights(source_centers, target_centers, search_radii)
    flow = weights @ target_centers.centers - weights.sum(2, keepdim=True) * source_centers.centers
    return flow.transpose(0, 1), (weights @ target.descriptors.transpose(0, 1)).transpose(0, 1)


def _describe_centers(cloud: CloudFeatures) -> DescribedPatches:
    centers = cloud.pyramid.get_centers(_CORRELATION_STRIDE).transpose(0, 1)
    pair_ids = torch.arange(len(centers), device=centers.device)[:, None].expand(centers.shape[:2])
    return DescribedPatches(functional.normalize(cloud.descriptors, dim=2).transpose(0, 1), centers, pair_ids)


def _pool_neighbors(neighborhoods: Neighborhoods, features: Tensor) -> Tensor:
    return torch.cat([gather_features(features, neighborhoods.rows).amax(0), neighborhoods.offsets.amax(0)], 2)
