"""Both engines against the definitions of their layers, on any set of voxels."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mink_core.nn.backbone import Backbone, BackboneConfig
from mink_core.ops.voxel_keys import MAX_COORDINATE, concatenate_keys, pack_coordinates, unpack_keys
from mink_core.sparse.coordinate_map import INSTANCE_NORM_EPS, Epilogue
from mink_core.sparse.engines import select_engine

AXIS = st.integers(-3, 2)
SCAN = st.lists(st.tuples(AXIS, AXIS, AXIS), min_size=1, max_size=40)
BATCH = st.lists(SCAN, min_size=1, max_size=3)
ORIGIN = st.tuples(*[st.sampled_from([0, 1, -77, MAX_COORDINATE - 3, 3 - MAX_COORDINATE])] * 3)
WIDTH = st.integers(1, 20)
ONE_VOXEL, BLOCK = [(-1, -1, -1)], list(product(range(-2, 2), repeat=3))


def pack_scans(batch, origin=(0, 0, 0)):
    return [np.unique(pack_coordinates(np.array(scan) + origin)) for scan in batch]


def compute_adjacency(fine, coarse, size):
    """Return (offsets, coarse rows, fine rows): 1 where the offset leads from the coarse voxel to the fine one."""
    steps = range(-((size - 1) // 2), size // 2 + 1)
    offsets = np.array([(0, x, y, z) for z, y, x in product(steps, repeat=3)])
    return torch.from_numpy((coarse[:, None] + offsets[:, None, None] == fine).all(3)).float()


def assert_close_with_gradients(actual, expected, inputs):
    output_gradient = torch.randn_like(expected)
    actual_values, expected_values = (
        [output, *torch.autograd.grad(output, inputs, output_gradient)] for output in (actual, expected)
    )
    torch.testing.assert_close(actual_values, expected_values, atol=1e-3, rtol=1e-3)


@given(batch=BATCH, origin=ORIGIN, in_channels=WIDTH, out_channels=WIDTH, size=st.sampled_from([3, 5]))
@example(batch=[ONE_VOXEL, BLOCK, BLOCK], origin=(0, 0, 0), in_channels=1, out_channels=17, size=3)
def test_convolution_equals_definition(engine_name, batch, origin, in_channels, out_channels, size):
    torch.manual_seed(0)
    keys = pack_scans(batch, origin)
    voxels = np.column_stack(unpack_keys(concatenate_keys(keys)))
    features, weight = (
        torch.randn(len(voxels), in_channels).requires_grad_(),
        torch.randn(size**3, in_channels, out_channels).requires_grad_(),
    )
    coordinate_map = select_engine(engine_name, "cpu").create_tensor(keys, features).coordinate_map
    actual = coordinate_map.convolve(features, weight, None, size, "same", Epilogue())
    assert_close_with_gradients(
        actual, (compute_adjacency(voxels, voxels, size) @ features @ weight).sum(0), (features, weight)
    )


@given(batch=BATCH, origin=ORIGIN, in_channels=WIDTH, out_channels=WIDTH, size=st.sampled_from([2, 3]))
@example(batch=[ONE_VOXEL, BLOCK, BLOCK], origin=(0, 0, 0), in_channels=17, out_channels=1, size=2)
def test_strided_and_transposed_convolutions_equal_definition(
    engine_name, batch, origin, in_channels, out_channels, size
):
    """The two directions are tested together, because the engines order the coarse rows differently."""
    torch.manual_seed(0)
    keys = pack_scans(batch, origin)
    voxels = np.column_stack(unpack_keys(concatenate_keys(keys)))
    adjacency = compute_adjacency(voxels, np.unique(voxels // (1, 2, 2, 2) * (1, 2, 2, 2), axis=0), size)
    shapes = (len(voxels), in_channels), (size**3, in_channels, out_channels), (size**3, out_channels, 2)
    features, down, up = inputs = [torch.randn(shape).requires_grad_() for shape in shapes]
    coordinate_map = select_engine(engine_name, "cpu").create_tensor(keys, features).coordinate_map
    coarse = coordinate_map.convolve(features, down, None, size, "down", Epilogue())
    assert len(coarse) == adjacency.shape[1]
    expected = (adjacency.mT @ (adjacency @ features @ down).sum(0) @ up).sum(0)
    assert_close_with_gradients(coordinate_map.convolve(coarse, up, None, size, "up", Epilogue()), expected, inputs)


@given(batch=BATCH, width=WIDTH, mean=st.sampled_from([0, 30]))
@example(batch=[ONE_VOXEL, BLOCK], width=3, mean=0)
@example(batch=[ONE_VOXEL, ONE_VOXEL], width=3, mean=30)
def test_instance_norm_standardizes_each_scan_separately(engine_name, batch, width, mean):
    torch.manual_seed(0)
    keys = pack_scans(batch)
    sizes = list(map(len, keys))
    features, scale, shift = torch.randn(sum(sizes), width) + mean, torch.randn(width), torch.randn(width)
    coordinate_map = select_engine(engine_name, "cpu").create_tensor(keys, features).coordinate_map
    scans = features.double().split(sizes)
    standardized = torch.cat([(x - x.mean(0)) / (x.var(0, correction=0) + INSTANCE_NORM_EPS).sqrt() for x in scans])
    actual = coordinate_map.instance_norm(features, scale, shift, Epilogue())
    torch.testing.assert_close(actual, standardized.float() * scale + shift, atol=2e-3, rtol=0)


@pytest.fixture(scope="module")
def backbone():
    torch.manual_seed(0)
    return Backbone(
        3, BackboneConfig(down_widths=(8, 8), down_blocks=(1, 1), up_widths=(8, 8), up_blocks=(1, 0))
    ).eval()


@settings(max_examples=15)
@given(scan=SCAN, other_scans=BATCH, strides=st.tuples(*[st.integers(-9999, 9999)] * 3))
def test_backbone_features_are_invariant_to_translation_and_batch(engine_name, backbone, scan, other_scans, strides):
    torch.manual_seed(0)
    alone, batched = pack_scans([scan]), pack_scans([*other_scans, scan], 4 * np.array(strides))
    features, scan_rows = torch.randn(sum(map(len, batched)), 3), slice(-len(alone[0]), None)
    with torch.no_grad():
        expected = backbone(select_engine("builtin", "cpu").create_tensor(alone, features[scan_rows])).features
        actual = backbone(select_engine(engine_name, "cpu").create_tensor(batched, features)).features[scan_rows]
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-4)
