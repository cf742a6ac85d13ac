"""Run under torchrun: compare gradient accumulation with one large batch, and count DDP's gradient all-reduces."""

import gc
import json
from pathlib import Path

import torch
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from mink_core.training.distributed import init_distributed
from mink_core.training.optimizer import Optimizer
from mink_core.training.settings import TrainConfig


class TwoHeadNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(3, 1) for _ in range(2))

    def forward(self, batch):
        return {"total": torch.stack([self.heads[index](points).square().mean() for index, points in batch]).mean()}


def run_three_steps(world, accumulation_steps):
    torch.manual_seed(0)
    network, all_reduce_sizes = TwoHeadNetwork(), []
    optimizer = Optimizer(network, TrainConfig(steps=3, accumulation_steps=accumulation_steps), world)

    def count_all_reduce(process_group, bucket):
        all_reduce_sizes.append(len(bucket.buffer()))
        return allreduce_hook(process_group, bucket)

    optimizer.objective.register_comm_hook(None, count_all_reduce)
    torch.manual_seed(1 + world.rank)
    gradient_norms = []
    for step in range(3):
        # Head 1 is used only on rank 0, and only in the first forward pass, which does not synchronize.
        batch = [(head_index, torch.randn(5, 3)) for head_index in (int(world.is_main), 0, 0, 0)]
        gradient_norms.append(optimizer.step(batch, step)["gradient_norm"])
    parameters = nn.utils.parameters_to_vector(network.parameters()).tolist()
    return {"all_reduce_count": len(all_reduce_sizes), "gradient_norms": gradient_norms, "parameters": parameters}


if __name__ == "__main__":
    gc.freeze()
    with init_distributed("cpu") as world:
        results = {"large_batch": run_three_steps(world, 1), "accumulated": run_three_steps(world, 4)}
        Path(f"rank{world.rank}.json").write_text(json.dumps(results))
