"""Weights of release 0.2.0 give that release's results in the shared segmentation network."""

from pathlib import Path

import numpy as np
import pytest

from mink_core.io.weights import load_weights, save_weights
from mink_flow import FlowEstimator
from mink_seg import Segmenter

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/0.2.0"
FLOW_WEIGHTS_PATH = FIXTURE_DIRECTORY / "run_flow/weights.safetensors"
SCANS = [np.load(FIXTURE_DIRECTORY / f"predict_scans/{index:06d}.npy") for index in range(2)]
EXPECTED_FOREGROUND = np.load(FIXTURE_DIRECTORY / "foreground_of_run_flow.npy")
"""What release 0.2.0 computed for SCANS with FLOW_WEIGHTS_PATH."""


def test_flow_weights_give_the_released_foreground():
    result = FlowEstimator.load(FLOW_WEIGHTS_PATH, device="cpu", checks=False)(*SCANS, 0.1, np.eye(4))
    np.testing.assert_allclose(result.foreground, EXPECTED_FOREGROUND, atol=1e-4)


def test_weights_of_kind_background_load_as_two_class_network(tmp_path):
    tensors, config = load_weights(FLOW_WEIGHTS_PATH, "flow")
    tensors = {key.removeprefix("background."): value for key, value in tensors.items() if key.startswith("background")}
    save_weights(tmp_path / "background.safetensors", tensors, config["background"], "background")
    segmenter = Segmenter.load(tmp_path / "background.safetensors", device="cpu", checks=False)
    assert segmenter.classes.names == ("background", "foreground")
    np.testing.assert_allclose(segmenter.predict_probabilities(SCANS[0])[:, 1], EXPECTED_FOREGROUND, atol=1e-4)


def test_semantic_weights_keep_their_input_features_and_voxel_grid():
    network = Segmenter.load(FIXTURE_DIRECTORY / "run_semantic/weights.safetensors", device="cpu").network
    points = np.repeat(np.float32([[6.01, 8.01, 0.01], [6.01, 8.01, 0.05]]), 100, axis=0)
    (features,) = network.project_points(points).cells.input_features
    assert features[-2:] == pytest.approx([np.tanh(1), np.log(2)], abs=1e-3)
    assert not network.config.supports_flow
