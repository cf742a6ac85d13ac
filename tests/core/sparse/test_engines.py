import copy
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from mink_core.errors import InputError
from mink_core.io.weights import load_weights, save_weights
from mink_core.nn.backbone import GOJCIC, MINKUNET34, Backbone, BackboneConfig
from mink_core.nn.layers import Convolution
from mink_core.ops.voxel_keys import pack_coordinates, unpack_keys
from mink_core.sparse.builtin.coordinate_map import BuiltinCoordinateMap
from mink_core.sparse.coordinate_map import Epilogue
from mink_core.sparse.engines import select_engine

STAGES = {"down_widths": (16, 20), "down_blocks": (1, 2), "up_widths": (48, 7), "up_blocks": (1, 1)}
BACKBONES = {
    "shipped": BackboneConfig(),
    "minkunet": BackboneConfig(stem_kernel=5, output_widths=(), **STAGES),
    "gojcic": BackboneConfig(stem_blocks=1, stride_kernel=3, norm="instance", layout="gojcic", **STAGES),
}


def compute_keys(points):
    return np.unique(pack_coordinates(np.floor(points)))


def sample_scan_keys(seed=0, sizes=(900, 300, 500), spread=(7, 7, 1.5)):
    rng = np.random.default_rng(seed)
    return [compute_keys(rng.normal(0, spread, (size, 3))) for size in sizes]


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def run_forward_backward(network, engine, keys, dtype=torch.float32):
    """Return the output, and the gradients of the input and of every weight."""
    torch.manual_seed(1)
    features = torch.randn(sum(map(len, keys)), 3).to(dtype).requires_grad_()
    output = network(select_engine(engine, "cpu").create_tensor(keys, features)).features
    loss = (output * torch.randn(output.shape).to(dtype)).sum()
    return output.detach(), *torch.autograd.grad(loss, [features, *network.parameters()])


def compute_max_difference(first, second):
    """Return the maximum relative error of two (network, engine, dtype) runs, over output, gradients and buffers.

    An activation within rounding of zero may pass one ReLU and not the other, and the gradient jumps there. So the
    comparison is on the first input where both runs activate the same units.
    """
    for seed in range(20):
        results, active_counts_per_run = [], []
        for network, engine, dtype in (first, second):
            network, active_counts = copy.deepcopy(network).to(dtype), []
            for layer in network.modules():
                if isinstance(layer, Convolution) and layer.relu:
                    layer.register_forward_hook(
                        lambda _, __, x, active_counts=active_counts: active_counts.append(int((x.features > 0).sum()))
                    )
            results.append(
                [
                    *run_forward_backward(network, engine, sample_scan_keys(seed), dtype),
                    *(b for b in network.buffers() if b.any()),
                ]
            )
            active_counts_per_run.append(active_counts)
        if active_counts_per_run[0] == active_counts_per_run[1]:
            return max(compute_relative_error(a.double(), b.double()) for a, b in zip(*results, strict=True))
    pytest.fail("The two runs activated different ReLU units for each of 20 seeds.")


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("name", BACKBONES)
def test_both_engines_give_same_output_and_gradients_from_one_weight_file(minkowski, name, training, tmp_path):
    torch.manual_seed(0)
    save_weights(tmp_path / "weights", Backbone(3, BACKBONES[name]).state_dict(), {}, "backbone")
    network = Backbone(3, BACKBONES[name]).train(training)
    network.load_state_dict(load_weights(tmp_path / "weights", "backbone")[0])
    assert compute_max_difference((network, "builtin", torch.float32), (network, minkowski, torch.float32)) < 1e-4


@pytest.mark.parametrize("name", BACKBONES)
def test_torch_convolution_equals_compiled_convolution(name):
    torch.manual_seed(0)
    network = Backbone(3, BACKBONES[name])
    assert compute_max_difference((network, "builtin", torch.float32), (network, "builtin", torch.float64)) < 1e-4


def test_torch_convolution_never_reads_device_memory(monkeypatch):
    """A meta tensor has no values, so any host read raises."""
    get_batch_indices = BuiltinCoordinateMap.batch_indices.fget
    monkeypatch.setattr(
        BuiltinCoordinateMap, "batch_indices", property(lambda self: get_batch_indices(self).to("meta"))
    )
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It rejects the meta device.
    network = Backbone(3, BACKBONES["gojcic"]).to("meta")
    x = select_engine("builtin", "cpu").create_tensor(
        sample_scan_keys(), torch.empty(sum(map(len, sample_scan_keys())), 3)
    )
    output = network(type(x)(x.features.to("meta"), x.coordinate_map)).features
    output.sum().backward()
    assert output.shape == (len(x.features), 32)
    assert all(weight.grad.shape == weight.shape for weight in network.parameters())


@pytest.mark.parametrize("name", BACKBONES)
def test_mixed_precision_is_close_to_float32(name):
    torch.manual_seed(0)
    network = Backbone(3, BACKBONES[name])
    expected = run_forward_backward(network, "builtin", sample_scan_keys(sizes=(1500,)))
    with torch.autocast("cpu", torch.bfloat16):
        actual = run_forward_backward(network, "builtin", sample_scan_keys(sizes=(1500,)))
    assert compute_relative_error(actual[0].float(), expected[0]) < 0.1
    assert all(gradient.isfinite().all() and gradient.dtype == torch.float32 for gradient in actual[1:])


@pytest.mark.parametrize("name", BACKBONES)
def test_fused_inference_on_one_scan_equals_unfused_batch(name):
    torch.manual_seed(0)
    network, keys = Backbone(3, BACKBONES[name]), sample_scan_keys()
    run_forward_backward(network, "builtin", keys)  # Updates the running statistics.
    features, engine = torch.randn(sum(map(len, keys)), 3), select_engine("builtin", "cpu")
    expected = network.eval()(engine.create_tensor(keys, features)).features.detach()[: len(keys[0])]
    with torch.no_grad():
        assert (
            compute_relative_error(network(engine.create_tensor(keys[:1], features[: len(keys[0])])).features, expected)
            < 1e-5
        )


def test_folded_batch_norm_equals_torch():
    layer, keys = Convolution(5, 9, 3, "batch").eval(), sample_scan_keys()
    for values in (layer.norm.running_mean, layer.norm.running_var, layer.norm.weight.data, layer.norm.bias.data):
        values.uniform_(0.5, 2)
    x = select_engine("builtin", "cpu").create_tensor(keys, torch.randn(sum(map(len, keys)), 5))
    with torch.no_grad():
        expected = layer.norm(x.coordinate_map.convolve(x.features, layer.kernel, None, 3, "same", Epilogue())).relu()
        assert compute_relative_error(layer(x).features, expected) < 1e-5


@given(st.integers(0, 999), st.integers(1, 900), st.integers(1, 20), st.integers(1, 130), st.sampled_from([3, 5]))
def test_sparse_convolution_equals_dense_convolution(seed, point_count, in_channels, out_channels, size):
    keys = compute_keys(np.random.default_rng(seed).uniform(-6, 6, (point_count, 3)))
    features, weight = torch.randn(len(keys), in_channels), torch.randn(size**3, in_channels, out_channels)
    x, y, z = (torch.from_numpy(axis + 6) for axis in unpack_keys(keys)[1:])
    dense = torch.zeros(in_channels, 12, 12, 12)
    dense[:, z, y, x] = features.T
    kernel = weight.permute(2, 1, 0).reshape(out_channels, in_channels, size, size, size)
    expected = functional.conv3d(dense, kernel, padding="same")[:, z, y, x].T
    coordinate_map = select_engine("builtin", "cpu").create_tensor([keys], features).coordinate_map
    assert (
        compute_relative_error(coordinate_map.convolve(features, weight, None, size, "same", Epilogue()), expected)
        < 1e-5
    )


@pytest.mark.parametrize("name", BACKBONES)
def test_single_voxel_gives_finite_gradients(engine_name, name):
    results = run_forward_backward(Backbone(3, BACKBONES[name]), engine_name, sample_scan_keys(sizes=(1,)))
    assert all(result.isfinite().all() for result in results)


def test_create_tensor_rejects_empty_scan(engine_name):
    with pytest.raises(InputError, match="at least one voxel"):
        select_engine(engine_name, "cpu").create_tensor([np.empty(0, np.int64)], torch.empty(0, 3))


def test_published_backbones_have_expected_shapes():
    assert round(sum(p.numel() for p in Backbone(3, MINKUNET34).parameters()) / 1e4) == 3785
    gojcic = Backbone(3, GOJCIC)
    assert [tuple(stage.entry.kernel.shape[1:]) for stage in gojcic.decoder] == [(128, 128), (256, 128), (192, 128)]
    assert [tuple(layer.kernel.shape) for layer in gojcic.output] == [(192, 64), (64, 64)]


def test_select_engine_resolves_auto_and_reports_unavailable_choices(monkeypatch):
    monkeypatch.delenv("MINK_ENGINE", raising=False)
    assert select_engine("auto", "cpu").name == "builtin"
    with pytest.raises(InputError, match="not 'spconv'"):
        select_engine("spconv")
    with pytest.raises(InputError, match="'cuda:99' is not available"):
        select_engine("auto", "cuda:99")
    monkeypatch.setenv("MINK_ENGINE", "minkowski")
    monkeypatch.setattr("mink_core.sparse.engines.find_spec", lambda name: None)
    with pytest.raises(InputError, match="not installed"):
        select_engine("auto", "cpu")
