import runpy
from pathlib import Path

import numpy as np
import torch

from mink_core.sparse.engines import select_engine
from mink_flow.model.network import FlowNetwork
from mink_seg.models.semantic import SemanticNetwork


@torch.no_grad()
def compute_features(network, points):
    cells = network.project_points(points).cells
    inputs = select_engine("builtin", "cpu").create_tensor([cells.keys], torch.from_numpy(cells.input_features))
    return network.eval().segment(inputs).features.clone()


def test_added_head_leaves_backbone_features_unchanged(tmp_path):
    runpy.run_path(str(Path(__file__).parents[2] / "tools/add_semantic_head.py"))["main"](
        "sim", tmp_path / "initial.safetensors"
    )
    converted = SemanticNetwork.from_file(tmp_path / "initial.safetensors")
    points = np.random.default_rng(0).uniform(2, 4, (2000, 3))
    assert converted.class_count == 19
    expected = compute_features(FlowNetwork.from_file("sim").background, points)
    torch.testing.assert_close(compute_features(converted, points), expected, atol=1e-3, rtol=1e-3)
