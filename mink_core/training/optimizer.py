"""The optimizer step of one objective: gradient accumulation, DDP, clipping, the non-finite check and AdamW."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from mink_core.training.distributed import DistributedContext
from mink_core.training.settings import TrainConfig

_ADAM_BETA2 = 0.999


class NonFiniteStepError(Exception):
    """Raised on every rank, with parameters, buffers and optimizer state unchanged. It names the non-finite values."""


def compute_learning_rate(config: TrainConfig, step: float) -> float:
    """Return the rate at the zero-based `step` of a linear warm-up and cosine decay. It is never zero."""
    warmup_steps = int(config.warmup_fraction * config.steps)
    if step < warmup_steps:
        return config.learning_rate * min(1, (step + 1) / warmup_steps)
    return config.learning_rate * (1 + math.cos(math.pi * (step - warmup_steps) / (config.steps - warmup_steps))) / 2


class ParameterGroupConfig(NamedTuple):
    peak_learning_rate: float
    beta1: float = 0.9


class Optimizer:
    """Minimizes `module(batch)["total"]` over the parameters that require a gradient at construction."""

    def __init__(
        self,
        module: nn.Module,
        config: TrainConfig,
        world: DistributedContext,
        group_configs: Mapping[nn.Module, ParameterGroupConfig] | None = None,
    ) -> None:
        """`group_configs` overrides the learning rate and beta1 of submodules."""
        self.module, self.config, self.world = module, config, world
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        groups, self.peak_learning_rates = _build_parameter_groups(self.parameters, config, group_configs or {})
        self.used_time_fraction = 0.0
        """Of `train.max_seconds`. The loop sets it, and the schedule is at least this far advanced."""
        self.is_fused = world.device.type == "cuda"
        self.adamw = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=self.is_fused)
        self.objective: nn.Module = _Objective(module).to(world.device)
        if world.size > 1:
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)

    def step(self, batch: list[Any], step: int) -> dict[str, float]:
        """Update the parameters once and return the module's metrics, or raise NonFiniteStepError.

        `batch` is split into `config.accumulation_steps` forward passes, whose gradients and metrics are averaged.
        """
        buffers_before = _flatten_buffers(self.module)
        self.objective.zero_grad()
        device_metrics = self._accumulate_gradients(batch)
        device_metrics["gradient_norm"] = nn.utils.clip_grad_norm_(self.parameters, self.config.max_gradient_norm)
        try:
            metrics = self._download_finite_metrics(device_metrics, buffers_before)
        except NonFiniteStepError:
            _restore_buffers(self.module, buffers_before)
            raise
        metrics["learning_rate"] = compute_learning_rate(
            self.config, max(step, self.used_time_fraction * self.config.steps)
        )
        for group, peak_learning_rate in zip(self.adamw.param_groups, self.peak_learning_rates, strict=True):
            group["lr"] = metrics["learning_rate"] * (peak_learning_rate / self.config.learning_rate)
        self.adamw.step()
        if self.is_fused:
            # The fused kernel skips the version counters, by which autograd and caches detect in-place changes.
            torch.autograd.graph.increment_version(self.parameters)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return self.adamw.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore AdamW's state, keeping the implementation that suits this device and not the checkpoint's."""
        groups = [group | {"fused": self.is_fused} for group in state_dict["param_groups"]]
        self.adamw.load_state_dict(state_dict | {"param_groups": groups})

    def _accumulate_gradients(self, batch: list[Any]) -> dict[str, Tensor]:
        """Run the forward and backward passes. Return each metric's mean over the passes that reported it."""
        micro_batches = _split_batch(batch, self.config.accumulation_steps)
        use_bfloat16 = self.config.mixed_precision and self.world.device.type == "cuda"
        values_by_name = defaultdict(list)
        for pass_number, micro_batch in enumerate(micro_batches, start=1):
            with self._set_gradient_sync(pass_number == len(micro_batches)):
                with torch.autocast(self.world.device.type, torch.bfloat16, enabled=use_bfloat16):
                    loss, metrics = self.objective(micro_batch)
                (loss / len(micro_batches)).backward()
            for name, value in metrics.items():
                values_by_name[name].append(self._convert_to_device_scalar(value))
        return {
            name: torch.stack(values).mean() if len(values) > 1 else values[0]
            for name, values in values_by_name.items()
        }

    def _set_gradient_sync(self, enabled: bool) -> AbstractContextManager[Any]:
        if isinstance(self.objective, DistributedDataParallel) and not enabled:
            return self.objective.no_sync()
        return nullcontext()

    def _convert_to_device_scalar(self, value: Tensor) -> Tensor:
        return value.reshape(()).to(self.world.device, torch.float32, non_blocking=True)

    def _download_finite_metrics(
        self, device_metrics: dict[str, Tensor], buffers_before: dict[torch.dtype, Tensor]
    ) -> dict[str, float]:
        """Copy the metrics to the host, or raise NonFiniteStepError if the check fails on any rank.

        The check fails for a non-finite loss or gradient norm, or if the buffers gained non-finite values.
        """
        is_loss_invalid = _count_non_finite([device_metrics["total"], device_metrics["gradient_norm"]]) > 0
        buffers_after = _flatten_buffers(self.module)
        are_buffers_invalid = _count_non_finite(buffers_after.values()) > _count_non_finite(buffers_before.values())
        has_any_rank_failed = self._convert_to_device_scalar(is_loss_invalid | are_buffers_invalid)
        self.world.reduce_max(has_any_rank_failed)
        scalars = [has_any_rank_failed, *map(self._convert_to_device_scalar, device_metrics.values())]
        must_skip, *values = torch.stack(scalars).tolist()  # The only host synchronization of a finite step.
        metrics = dict(zip(device_metrics, values, strict=True))
        if not must_skip:
            return metrics
        if is_loss_invalid:
            names = [name for name, value in metrics.items() if not math.isfinite(value)]
        else:
            names = ["norm statistics"] if are_buffers_invalid else []
        raise NonFiniteStepError(", ".join(sorted(set().union(*self.world.gather_objects(names)))))


class _Objective(nn.Module):
    """Exposes only the graph of the total loss to DDP, and provides a graph if that loss has none."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        # A rank whose backward pass reaches no parameter would skip the all-reduce and block the other ranks.
        self.dummy_parameter = nn.Parameter(torch.zeros(()))

    def forward(self, batch: list[Any]) -> tuple[Tensor, dict[str, Tensor]]:
        metrics = self.module(batch)
        detached_metrics = {name: torch.as_tensor(value).detach() for name, value in metrics.items()}
        return metrics["total"] + 0 * self.dummy_parameter, detached_metrics


def _build_parameter_groups(
    parameters: list[nn.Parameter], config: TrainConfig, group_configs: Mapping[nn.Module, ParameterGroupConfig]
) -> tuple[list[dict[str, Any]], list[float]]:
    """Return AdamW's parameter groups and their peak learning rates. Checkpoints depend on the order of the groups."""
    default_config = ParameterGroupConfig(config.learning_rate)
    overrides = {
        parameter: group_config for module, group_config in group_configs.items() for parameter in module.parameters()
    }
    groups: list[dict[str, Any]] = []
    peak_learning_rates = []
    for group_config in dict.fromkeys([default_config, *overrides.values()]):
        members = [parameter for parameter in parameters if overrides.get(parameter, default_config) == group_config]
        matrices = [parameter for parameter in members if parameter.ndim > 1]
        vectors = [parameter for parameter in members if parameter.ndim <= 1]  # Biases and normalization scales.
        betas = (group_config.beta1, _ADAM_BETA2)
        groups += [{"params": matrices, "betas": betas}, {"params": vectors, "betas": betas, "weight_decay": 0.0}]
        peak_learning_rates += [group_config.peak_learning_rate] * 2
    return groups, peak_learning_rates


def _split_batch(batch: list[Any], micro_batch_count: int) -> list[list[Any]]:
    if micro_batch_count == 1:
        return [batch]
    size, remainder = divmod(len(batch), micro_batch_count)
    if remainder:
        raise ValueError(f"len(batch)={len(batch)} is not a multiple of train.accumulation_steps={micro_batch_count}.")
    return [batch[index * size : (index + 1) * size] for index in range(micro_batch_count)]


def _group_buffers(module: nn.Module) -> dict[torch.dtype, list[Tensor]]:
    buffers_by_dtype = defaultdict(list)
    for buffer in module.buffers():
        buffers_by_dtype[buffer.dtype].append(buffer)
    return buffers_by_dtype


def _flatten_buffers(module: nn.Module) -> dict[torch.dtype, Tensor]:
    """Copy the buffers into one vector per dtype, which takes one kernel launch instead of one per buffer."""
    return {
        dtype: torch.cat([buffer.flatten() for buffer in buffers]) for dtype, buffers in _group_buffers(module).items()
    }


def _restore_buffers(module: nn.Module, flat_buffers: dict[torch.dtype, Tensor]) -> None:
    for dtype, buffers in _group_buffers(module).items():
        chunks = flat_buffers[dtype].split([buffer.numel() for buffer in buffers])
        for buffer, chunk in zip(buffers, chunks, strict=True):
            buffer.copy_(chunk.view_as(buffer))


def _count_non_finite(tensors: Iterable[Tensor]) -> Tensor:
    return torch.as_tensor(sum(tensor.isfinite().logical_not().sum() for tensor in tensors))
