"""The segmentation network: a pointwise embedding, a U-Net body, a semantic head and a foreground head.

Foreground is any object that can move, whether or not it is moving. In shapes, V is the voxel count.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from mink_core.config.base import Settings
from mink_core.io.weights import load_weights, read_weights_kind
from mink_core.ops.transfer import get_constant
from mink_core.sparse.coordinate_map import SparseTensor
from mink_core.sparse.engines import Engine
from mink_seg.labels.label_map import FOREGROUND_NUMBERING, LabelMap
from mink_seg.models.cells import CellNetwork
from mink_seg.models.range_image import RangeImageModelConfig, SqueezeSegV2ModelConfig
from mink_seg.models.spatial_mask import SpatialMask
from mink_seg.models.voxels import VoxelBody, VoxelModelConfig

ModelConfig = Annotated[VoxelModelConfig | RangeImageModelConfig | SqueezeSegV2ModelConfig, Field(discriminator="kind")]

_BACKGROUND_KIND = "background"
"""The `kind` of the foreground segmentation weights of releases up to 0.2.0."""
_MIN_PROBABILITY = 1e-30


class SemanticConfig(Settings):
    """The configuration stored in a semantic weights file."""

    classes: LabelMap
    model: ModelConfig = VoxelModelConfig()
    has_mask: bool = False
    """Whether the weights include the ASM mask of an adaptation run."""

    @classmethod
    def for_foreground(cls, **model_settings: Any) -> Self:
        """Return the configuration of Dong et al.'s network, whose two classes are background and foreground."""
        model = VoxelModelConfig(extra_features=(), embedding_width=None, **model_settings)
        return cls(classes=LabelMap.load(FOREGROUND_NUMBERING), model=model)

    @property
    def supports_flow(self) -> bool:
        """Whether scene flow can use the network as its backbone and foreground head."""
        return isinstance(self.model, VoxelModelConfig) and bool(self.classes.foreground)

    @property
    def voxel_model(self) -> VoxelModelConfig:
        assert isinstance(self.model, VoxelModelConfig)
        return self.model

    @property
    def voxel_size(self) -> float:
        return self.voxel_model.voxel_size


class SegmentationOutput(NamedTuple):
    features: Tensor
    """(V, backbone.out_channels) backbone features."""
    logits: Tensor
    """(V, 2) float32 logits of background and foreground."""
    class_logits: Tensor
    """(V, class_count) float32."""


class SemanticNetwork(CellNetwork):
    KIND = "semantic"
    CONFIG = SemanticConfig
    SHIPPED_WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
    config: SemanticConfig

    def __init__(self, config: SemanticConfig) -> None:
        super().__init__(config)
        model = config.model
        input_width = model.input_width if isinstance(model, VoxelModelConfig) else model.INPUT_CHANNELS
        self.project_points = model.project_points
        self.embedding_width = model.embedding_width or input_width
        self.class_count = len(config.classes.names)
        self.embedding = nn.Sequential()
        if model.embedding_width:
            self.embedding.extend([nn.Linear(input_width, model.embedding_width), nn.LeakyReLU(0.1)])
        self.body = model.build_body()
        build_head = model.build_head if isinstance(model, VoxelModelConfig) else nn.Linear
        self.head = build_head(self.body.out_channels, self.class_count)
        self.mask = SpatialMask(self.embedding_width) if config.has_mask else None
        """Stored for visualization only: it has no effect on predictions."""

    @property
    def backbone(self) -> nn.Module:
        assert isinstance(self.body, VoxelBody)
        return self.body.backbone

    def embed_inputs(self, input_features: Tensor) -> Tensor:
        return self.embedding(input_features)

    def classify_embeddings(self, keys: Sequence[np.ndarray], embeddings: Tensor, engine: Engine) -> Tensor:
        return self.head(self.body(keys, embeddings, engine)).float()

    def segment(self, inputs: SparseTensor) -> SegmentationOutput:
        """Run the backbone once and both heads on the (V, input_width) features of a batch of voxels."""
        encoded = self.backbone(SparseTensor(self.embed_inputs(inputs.features), inputs.coordinate_map))
        class_logits = self.head(encoded).float()
        return SegmentationOutput(encoded.features, self.compute_foreground_logits(class_logits), class_logits)

    def compute_foreground_logits(self, class_logits: Tensor) -> Tensor:
        """The foreground head: map (M, class_count) float32 logits to (M, 2) logits of background and foreground.

        The foreground probability is the sum over the label map's `foreground` classes, so the heads cannot disagree.
        """
        classes = self.config.classes
        if classes.is_binary:
            return class_logits
        membership = tuple((float(not flag), float(flag)) for flag in classes.foreground_flags)
        with torch.autocast(class_logits.device.type, enabled=False):
            probabilities = class_logits.softmax(1) @ get_constant(membership, class_logits.device)
            return probabilities.clamp_min(_MIN_PROBABILITY).log()

    def derive_network(self, classes: LabelMap, mask: SpatialMask | None = None) -> "SemanticNetwork":
        """Return a network with `classes` and `mask` that shares this network's embedding and body.

        The head is also shared if the class names are equal, and is newly initialized otherwise.
        """
        network = SemanticNetwork(SemanticConfig(classes=classes, model=self.config.model, has_mask=mask is not None))
        network.embedding = self.embedding
        network.body = self.body
        network.mask = mask
        if classes.names == self.config.classes.names:
            network.head = self.head
        return network

    @classmethod
    def _read_file(cls, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if read_weights_kind(path) != _BACKGROUND_KIND:
            return super()._read_file(path)
        state_dict, model_settings = load_weights(path, _BACKGROUND_KIND)
        return state_dict, SemanticConfig.for_foreground(**model_settings).model_dump(mode="json")

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """Up to release 0.2.0, foreground networks stored `body.backbone` as `backbone`, also in checkpoints."""
        for key in [key for key in state_dict if key.startswith(f"{prefix}backbone.")]:
            state_dict[f"{prefix}body.{key.removeprefix(prefix)}"] = state_dict.pop(key)
        super()._load_from_state_dict(state_dict, prefix, *args)
