"""The backbone on spconv's layers, as a baseline: the same weights, with folded batch norm and reused kernel maps."""

from collections.abc import Callable
from typing import Any

import numpy as np
import spconv.pytorch as spconv
import torch
from torch import Tensor, nn

from mink_core.nn.backbone import Backbone
from mink_core.nn.layers import Convolution
from mink_core.ops.voxel_keys import concatenate_keys, unpack_keys
from mink_core.sparse.coordinate_map import CoordinateMap, Epilogue, SparseTensor

_ALIGNMENT = 128
"""spconv requires non-negative coordinates. An offset that is a multiple of every stride preserves the coarse cells."""


class SpconvLayer(nn.Module):
    """Replaces a `Convolution`. The `coordinate_map` of its input and output is a `spconv.SparseConvTensor`."""

    def __init__(self, convolution: Convolution, level: int) -> None:
        super().__init__()
        affine, size, channels = convolution.compute_folded_affine(), convolution.size, convolution.kernel.shape[-2:]
        assert affine is not None
        self.relu, self.bias, self.kernel = (
            convolution.relu,
            affine.bias.detach(),
            (convolution.kernel * affine.scale).detach(),
        )
        self.layer = None
        if size > 1:
            if convolution.direction == "same":
                self.layer = spconv.SubMConv3d(*channels, size, bias=False, indice_key=f"same {level} {size}")
            elif convolution.direction == "down":
                self.layer = spconv.SparseConv3d(*channels, size, 2, bias=False, indice_key=f"down {level}")
            else:
                self.layer = spconv.SparseInverseConv3d(*channels, size, bias=False, indice_key=f"down {level + 1}")
            self.layer.weight.data = self.kernel.view(size, size, size, *channels).permute(4, 2, 1, 0, 3).contiguous()

    def forward(self, x: Any, residual: Tensor | None = None, output_map: object = None) -> SparseTensor:
        spconv_tensor = (
            x.coordinate_map if self.layer is None else self.layer(x.coordinate_map.replace_feature(x.features))
        )
        features = x.features @ self.kernel if self.layer is None else spconv_tensor.features
        return SparseTensor(Epilogue(residual, self.relu)(features.add_(self.bias)), spconv_tensor)


def convert_backbone(backbone: Backbone, device: str) -> Callable[[list[np.ndarray], Tensor], SparseTensor]:
    """Replace the layers of `backbone`, which is in eval mode, and return the function that creates its input."""
    depth = len(backbone.decoder)
    levels = [
        *enumerate(backbone.encoder),
        *zip(reversed(range(depth)), backbone.decoder, strict=True),
        (0, backbone.output),
    ]
    for level, stage in levels:
        for name, layer in list(stage.named_modules()):
            if isinstance(layer, Convolution):
                stage.set_submodule(name, SpconvLayer(layer, level).eval())

    # The backbone concatenates skip connections through `coordinate_map`, which is spconv's tensor here.
    spconv.SparseConvTensor.concatenate = CoordinateMap.concatenate

    def create_tensor(keys: list[np.ndarray], features: Tensor) -> SparseTensor:
        coordinates = np.stack(unpack_keys(concatenate_keys(keys)), axis=1).astype(np.int32)
        coordinates[:, 1:] -= coordinates[:, 1:].min(0) // _ALIGNMENT * _ALIGNMENT
        shape = (coordinates[:, 1:].max(0) // _ALIGNMENT + 1) * _ALIGNMENT
        tensor = spconv.SparseConvTensor(
            features.to(device), torch.from_numpy(coordinates).to(device), shape.tolist(), len(keys)
        )
        return SparseTensor(tensor.features, tensor)

    return create_tensor
