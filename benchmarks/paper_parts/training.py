"""The training runs behind the tables. They differ only in their configuration file, and advance in lockstep."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from mink_core.io.weights import load_weights, save_weights
from mink_core.scan import ScanPair
from mink_core.training.config import load_config
from mink_core.training.data import Source
from mink_core.training.distributed import DistributedContext
from mink_core.training.loop import train
from mink_core.training.optimizer import Optimizer
from mink_core.training.settings import TrainConfig
from mink_flow.config import FlowConfig
from mink_flow.model.network import FlowNetwork
from mink_flow.training.clustered_pairs import cluster_pairs
from mink_flow.training.config import FlowRunConfig
from mink_flow.training.samples import TrainingPair, prepare_pair
from mink_flow.training.task import FlowTask
from paper_parts.views import load_camera_views, perturb_view

RUN_NAMES = ("paper", "paper_no_ego", "paper_no_chamfer", "paper_no_rigid", "paper_cost_volume")
_CONFIG_DIRECTORY = Path(__file__).parents[2] / "configs/flow"
_WEIGHTS_KIND = "flow without segmenter"
_SHORT_RUN_OVERRIDES = (
    "data=[]", "validation=null", "model.clusters.dbscan=builtin", "train.workers=0", "train.learning_rate=1.5e-3",
    "train.checkpoint_every=100",
)  # fmt: skip


def train_runs(names: Sequence[str], semantickitti: Path, directory: Path, overrides: Sequence[str]) -> None:
    """Train the configurations `names` on the same samples, and write each one's flow part into `directory`."""
    with TemporaryDirectory() as runs_directory:
        settings = [*_SHORT_RUN_OVERRIDES, *overrides, f"train.runs_folder={runs_directory}"]
        configs = {name: load_config(FlowRunConfig, _CONFIG_DIRECTORY / f"{name}.yaml", settings) for name in names}
        train(partial(_LockstepTask, configs, load_camera_views(semantickitti), directory), configs[names[0]])


class _LockstepTask(FlowTask):
    """Segments and clusters each batch once, and then takes one optimizer step for each run."""

    def __init__(
        self, configs: dict[str, FlowRunConfig], views: list[ScanPair], directory: Path, config: FlowRunConfig
    ) -> None:
        super().__init__(config)
        self._tasks, self._directory, self._step_count = {}, directory, 0
        for name, run_config in configs.items():
            torch.manual_seed(config.train.seed)
            self._tasks[name] = FlowTask(run_config)
        self.model = nn.ModuleList([self.model, *(task.model for task in self._tasks.values())])
        self.sources, self.prepare = [Source(views)], partial(_prepare_view, config)

    def build_optimizers(self, config: TrainConfig, world: DistributedContext) -> list[Optimizer]:
        return [Optimizer(task.model, config, world) for task in self._tasks.values()]

    def step(self, optimizers: list[Optimizer], batch: list[Any], step: int) -> dict[str, float]:
        clustered = [cluster_pairs(self.network, self.engine, self.config, batch)]
        metrics = [optimizer.step(clustered, step) for optimizer in optimizers]
        self._step_count = step + 1
        return {f"{name}/ego": run_metrics["ego"] for name, run_metrics in zip(self._tasks, metrics, strict=True)}

    def export(self, _path: Path) -> None:
        """Write each run's trained layers with the budget. The frozen segmenter is left out."""
        device = self.engine.device
        budget = {
            "steps": self._step_count,
            "batch_size": self.config.train.batch_size,
            "pair_count": len(self.sources[0].samples) // 2,
            "center_count": self.config.model.center_count,
            "iteration_count": self.config.model.iterations,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU",
        }
        for name, task in self._tasks.items():
            network = task.network
            state_dict = network.cost.state_dict(prefix="cost.") | network.update.state_dict(prefix="update.")
            metadata = {"model": network.config.model_dump(mode="json", exclude={"background"}), "budget": budget}
            save_weights(self._directory / f"{name}.safetensors", state_dict, metadata, _WEIGHTS_KIND, half=True)


def _prepare_view(config: FlowRunConfig, pair: ScanPair, rng: np.random.Generator) -> TrainingPair:
    return prepare_pair(config, perturb_view(pair, rng), rng)


def load_trained_network(directory: Path, name: str, segmenter: str, iteration_count: int) -> FlowNetwork:
    """Return the run `name` on the segmenter of the flow weights `segmenter`."""
    state_dict, metadata = load_weights(directory / f"{name}.safetensors", _WEIGHTS_KIND)
    pretrained = FlowNetwork.from_file(segmenter)
    settings = metadata["model"] | {"background": pretrained.config.background, "iterations": iteration_count}
    network = FlowNetwork(FlowConfig(**settings))
    network.load_state_dict(state_dict | pretrained.background.state_dict(prefix="background."))
    return network


def read_budget(directory: Path, name: str) -> dict[str, Any]:
    return load_weights(directory / f"{name}.safetensors", _WEIGHTS_KIND)[1]["budget"]
