import numpy as np
import torch

from mink_seg import LabelMap, Segmenter
from mink_seg.models.range_image import SqueezeSegV2ModelConfig
from mink_seg.models.semantic import SemanticConfig, SemanticNetwork
from mink_seg.models.squeezeseg import ContextAggregation, Fire


def test_encoder_stages_have_published_shapes():
    body = SqueezeSegV2ModelConfig().build_body()
    shapes = []
    for stage in body.encoder:
        stage.register_forward_hook(lambda module, inputs, output: shapes.append(tuple(output.shape[1:])))
    assert body.transform_image(torch.randn(1, 32, 4, 64)).shape == (1, body.out_channels, 4, 64)
    assert shapes == [(64, 4, 32), (128, 4, 16), (256, 4, 8), (512, 4, 4)]
    module_types = list(map(type, body.modules()))
    assert (module_types.count(Fire), module_types.count(ContextAggregation)) == (12, 3)


def test_context_aggregation_output_is_unchanged_around_a_missing_pixel():
    module = ContextAggregation(32)
    image = torch.rand(1, 32, 1, 1).repeat(1, 1, 8, 8)
    occupancy = torch.ones(8, 8)
    occupancy[3, 4] = 0
    torch.testing.assert_close(module(image * occupancy), module(image) * occupancy)


def test_upsampling_is_initialized_to_linear_interpolation():
    ramp = torch.arange(4.0).expand(1, 2, 1, 4)
    upsampled = Fire(2, 2, 2, upsample=True).upsample(ramp)
    torch.testing.assert_close(upsampled[0, 1, 0, 1:-1], torch.arange(0.25, 3, 0.5))


def test_saved_network_labels_every_point(simulated_scans, tmp_path):
    model = SqueezeSegV2ModelConfig(rows=32, columns=200, elevations=(-31, 11))
    SemanticNetwork(SemanticConfig(classes=LabelMap.load("squeezeseg"), model=model)).save(tmp_path / "a.safetensors")
    segmenter = Segmenter.load(tmp_path / "a.safetensors", "cpu")
    assert segmenter.network.config.model == model
    assert np.isin(segmenter.classify(simulated_scans[0]), range(4)).mean() > 0.99
