"""An adapter that presents the foreground head to the adaptation task as two-class semantic segmentation."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from mink_core.sparse.engines import Engine
from mink_seg.models.cells import CellNetwork
from mink_seg.models.semantic import SemanticNetwork

CLASS_NAMES = ("background", "foreground")


class ForegroundCellClassifier(CellNetwork):
    def __init__(self, network: SemanticNetwork) -> None:
        super().__init__(network.config)
        self.background = network  # The attribute name is a state-dict key of checkpoints.
        self.project_points = network.project_points
        self.embedding_width = network.embedding_width
        self.class_count = len(CLASS_NAMES)

    def embed_inputs(self, input_features: Tensor) -> Tensor:
        return self.background.embed_inputs(input_features)

    def classify_embeddings(self, keys: Sequence[np.ndarray], embeddings: Tensor, engine: Engine) -> Tensor:
        return self.background.compute_foreground_logits(self.background.classify_embeddings(keys, embeddings, engine))
