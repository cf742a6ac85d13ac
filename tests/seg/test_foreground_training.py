from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from mink_core.training.config import load_config
from mink_seg.cli.main import app
from mink_seg.models.foreground import (
    ForegroundConfig,
    compute_foreground_loss,
)
from mink_seg.models.semantic import SemanticNetwork
from mink_seg.training.foreground import ForegroundRunConfig

CONFIG_PATHS = sorted(Path(__file__).parents[2].glob("configs/seg/background*.yaml"))
SMALL_DATASET = "{kind: simulator, count: 1, simulator: {sensor: hdl32, columns: [300, 300]}}"


@pytest.mark.parametrize("config_path", CONFIG_PATHS, ids=lambda path: path.stem)
def test_train_updates_weights_with_each_shipped_foreground_config(config_path, tmp_path):
    assert load_config(ForegroundRunConfig, config_path, []).data
    initial_network = SemanticNetwork(ForegroundConfig().build_network_config())
    initial_network.save(tmp_path / "initial.safetensors")
    overrides = [
        f"start_from={tmp_path}/initial.safetensors",
        f"data=[{{dataset: {SMALL_DATASET}}}]",
        f"validation={SMALL_DATASET}",
        "train.steps=2",
        f"train.runs_folder={tmp_path}",
    ]
    result = CliRunner().invoke(app, ["train", "--cfg", str(config_path), *overrides])
    assert result.exit_code == 0, result.output
    trained_network = SemanticNetwork.from_file(tmp_path / f"{config_path.stem}-001/weights.safetensors")
    assert (trained_network.head[1].bias != initial_network.head[1].bias).all()


def test_train_rejects_unlabeled_scans(tmp_path):
    np.save(tmp_path / "0.npy", np.ones((200, 3)))
    override = f"data=[{{dataset: {{kind: folder, root: {tmp_path}}}}}]"
    result = CliRunner().invoke(app, ["train", "--cfg", str(CONFIG_PATHS[-1]), override])
    assert result.exit_code == 1
    assert "has no labels" in result.stderr


def test_foreground_loss_ignores_unlabeled_voxels():
    logits = torch.tensor([[0.0, 0.0], [9.0, -9.0]])
    loss = compute_foreground_loss(logits, torch.tensor([1, torch.nan]))
    assert loss.item() == pytest.approx(np.log(2))
