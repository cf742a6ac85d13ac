"""A small regression task with dropout, batch norm, a frozen submodule and a conditionally used submodule."""

import gc
import json
import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from mink_core.errors import InputError
from mink_core.io.weights import load_weights, save_weights
from mink_core.training.config import load_config
from mink_core.training.data import Source
from mink_core.training.loop import train
from mink_core.training.settings import RunConfig
from mink_core.training.task import Task

RANK = int(os.environ.get("RANK", "0"))
INHERITED_BY_FORK = []
"""A test appends to this list; a forked worker would see the item, and a spawned worker does not."""


class ToyConfig(RunConfig):
    faults: dict[int, str] = {}  # noqa: RUF012
    """The fault to inject at each step, on rank `faulty_rank`."""
    faulty_rank: int = 0
    validation_samples: int = 5


@dataclass(frozen=True)
class Sample:
    index: int
    points: np.ndarray


def make_samples(count):
    return [
        Sample(index, np.random.default_rng(index).normal(size=(16, 3)).astype(np.float32)) for index in range(count)
    ]


def add_noise(sample, rng):
    return replace(sample, points=sample.points + rng.normal(0, 0.1, sample.points.shape).astype(np.float32))


def raise_input_error(sample, rng):
    raise InputError("scan.bin is empty.")


def run_openmp_kernel(element_count, rng):
    assert not INHERITED_BY_FORK, "The worker was forked, so the parallel kernel would deadlock."
    torch.set_num_threads(2)
    return torch.ones(element_count).sum().item()


class ToyNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8)).requires_grad_(False)
        self.body = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1))
        self.objects = nn.Linear(8, 1)
        self.fault = None

    def forward(self, batch):
        if self.fault == "no_gradient":
            return {"total": torch.zeros(())}
        features, targets = (torch.cat(tensors) for tensors in zip(*batch, strict=True))
        scale = {"nan_loss": torch.nan, "huge_statistics": 1e25}.get(self.fault, 1)
        body_loss = (self.body(features * scale) - targets).square().mean()
        object_loss = (self.objects(features) - targets).square().mean()
        if self.fault == "nan_gradient":
            body_loss = body_loss + (body_loss * 0).sqrt()
        total = body_loss if self.fault == "unused" else body_loss + object_loss
        return {"total": total, "fit": body_loss, "objects": object_loss}


class ToyTask(Task):
    def __init__(self, config):
        super().__init__(ToyNetwork(), [Source(make_samples(20))], make_samples(config.validation_samples), add_noise)
        self.config = config

    def precompute(self, sample):
        points = torch.from_numpy(sample.points)
        return self.model.frozen(points), points.sum(1, keepdim=True)

    def step(self, optimizers, batch, step):
        self.model.fault = self.config.faults.get(step) if self.config.faulty_rank == RANK else None
        return super().step(optimizers, batch, step)

    def validate(self, samples):
        self.model.fault = None
        return [(sample.index, float(self.model([self.precompute(sample)])["fit"])) for sample in samples]

    def score(self, states):
        indices, errors = zip(*(entry for state in states for entry in state), strict=True)
        return {"error": float(np.mean(errors)), "count": len(indices), "distinct": len(set(indices))}

    def export(self, path):
        save_weights(path, self.model.state_dict(), {}, "toy")


class BatchIndependentTask(ToyTask):
    """Has no dropout and no trainable batch norm, so a sample's loss does not depend on the rest of its batch."""

    def __init__(self, config):
        super().__init__(config)
        self.model.body = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))


def make_config(*overrides):
    defaults = ["steps=12", "batch_size=2", "checkpoint_every=4", "learning_rate=0.03", "device=cpu"]
    return load_config(ToyConfig, None, [*(f"train.{default}" for default in defaults), *overrides])


def read_weights(run_directory):
    return load_weights(Path(run_directory) / "weights.safetensors", "toy")[0]


def make_interrupted_task(interrupted_step):
    class InterruptedTask(ToyTask):
        def step(self, optimizers, batch, step):
            if step == interrupted_step:
                raise KeyboardInterrupt
            return super().step(optimizers, batch, step)

    return InterruptedTask


def kill_process_during_second_checkpoint():
    written_files = iter(["config", "weights", "checkpoint", "weights", "second checkpoint"])

    def truncate_and_kill(descriptor):
        if next(written_files) == "second checkpoint":
            os.ftruncate(descriptor, 1000)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = truncate_and_kill


if __name__ == "__main__":
    gc.freeze()  # Full collections traverse all of torch's objects, which would take longer than the training.
    gc.disable()
    mode, *overrides = sys.argv[1:]
    if mode == "kill":
        kill_process_during_second_checkpoint()
    tasks = []
    resume = Path("runs/run-001") if mode == "resume" else None
    result = train(lambda config: tasks.append(ToyTask(config)) or tasks[0], make_config(*overrides), resume=resume)
    state = {name: tensor.tolist() for name, tensor in tasks[0].model.state_dict().items()}
    (result.run.path / f"rank{RANK}.json").write_text(json.dumps({"scores": result.scores, "state": state}))
    gc.freeze()
