"""The training loop that every task uses."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from mink_core.errors import InputError
from mink_core.training.data import SeedNamespace, WeightedMixtureDataset, create_rng, iterate_batches
from mink_core.training.distributed import DistributedContext, init_distributed
from mink_core.training.logger import TrainingLogger
from mink_core.training.optimizer import NonFiniteStepError
from mink_core.training.run_directory import Checkpoint, RunDirectory
from mink_core.training.settings import RunConfig, TrainConfig
from mink_core.training.task import Task
from mink_core.training.time_budget import TimeBudget

RunConfigT = TypeVar("RunConfigT", bound=RunConfig)


@dataclass(frozen=True)
class TrainResult:
    run: RunDirectory
    """`run.path` is the run directory, and `run.weights_file` the exported weights."""
    scores: dict[str, float]
    """The metrics of the last validation. Empty if the task has no validation samples."""


def train(
    build_task: Callable[[RunConfigT], Task], config: RunConfigT, *, name: str = "run", resume: Path | None = None
) -> TrainResult:
    """Train in a new directory such as runs/NAME-001, or continue the run in the directory `resume`.

    `config.train` configures the loop. `build_task(config)`, usually a Task subclass, is called after torch is seeded,
    so the seed also determines the initial weights. Under torchrun, every rank calls this function, and rank 0 locks
    and writes the directory. Workers re-import the main script, so it needs an `if __name__ == "__main__":` guard.
    """
    saved_config_path = RunDirectory(resume).config_file if resume else None
    config = config.inherit_settings(saved_config_path if saved_config_path and saved_config_path.is_file() else None)
    with init_distributed(config.train.device) as world, _enable_determinism(world.device), ExitStack() as locks:
        if resume is not None:
            run = world.run_on_main(lambda: locks.enter_context(RunDirectory.reopen(config, resume)))
            if run.weights_file.is_file():
                config = config.match_exported_weights(run.weights_file)
        torch.manual_seed(config.train.seed)
        trainer = _Trainer(build_task(config), config.train, world)
        if resume is not None:
            trainer.restore_checkpoint(run)
        else:
            # Created after the task, so that invalid data leaves no directory behind.
            run = world.run_on_main(lambda: locks.enter_context(RunDirectory.create(config, name)))
        result = TrainResult(run, trainer.run_training(run))
        del trainer  # Its DDP wrapper references the process group, which must be destroyed before interpreter exit.
        return result


class _Trainer:
    def __init__(self, task: Task, config: TrainConfig, world: DistributedContext) -> None:
        self.task, self.config, self.world = task, config, world
        self.dataset = WeightedMixtureDataset(task.sources, task.prepare, config.seed)
        task.model.to(world.device)
        self.optimizers = task.build_optimizers(config, world)
        # One objective's input can be a by-product of another's forward pass, which would cover only the last batch.
        if config.accumulation_steps > 1 and len(self.optimizers) > 1:
            raise InputError(
                f"train.accumulation_steps is {config.accumulation_steps}, but it must be 1 for a task with "
                f"{len(self.optimizers)} optimizers, such as adversarial adaptation. Raise train.batch_size instead."
            )
        self.steps_done = 0
        self.used_time_fraction = 0.0
        self.consecutive_skip_count = 0

    def run_training(self, run: RunDirectory) -> dict[str, float]:
        """Run the remaining steps and return the metrics of the last validation."""
        config, world = self.config, self.world
        budget = TimeBudget(config.max_seconds, self.used_time_fraction) if config.max_seconds else None
        logger = TrainingLogger(world, config.steps, self.steps_done)
        batches = iterate_batches(self.dataset, self._precompute_sample, config, world, self.steps_done)
        with logger.open(run.path, self.steps_done), closing(batches):
            processes = f" in {world.size} processes" if world.size > 1 else ""
            logger.log_message(f"Training {run.path} from step {self.steps_done} on {world.device.type}{processes}")
            if not self._is_finished():
                self._back_up_modified_weights(run, logger)
            scores = self._run_validation(run, logger)
            while not self._is_finished():
                logger.record_step(self._run_step(next(batches), logger))
                if budget:
                    self.used_time_fraction = world.run_on_main(budget.measure_used_fraction)
                if self._is_due(config.log_every):
                    logger.log_training(self.steps_done)
                if self._is_due(config.checkpoint_every):
                    world.run_on_main(lambda: self._save_checkpoint(run))
                if self._is_due(config.validate_every):
                    scores = self._run_validation(run, logger)
        if self.steps_done < config.steps:
            logger.log_message(f"Reached train.max_seconds={config.max_seconds:g} after {self.steps_done} steps")
        logger.log_message(f"Weights: {run.weights_file}")
        return scores

    def restore_checkpoint(self, run: RunDirectory) -> None:
        checkpoint = self.world.run_on_main(run.load_checkpoint)
        if checkpoint is None:
            return
        if checkpoint["world_size"] != self.world.size:
            raise InputError(
                f"{run.path} cannot resume with a changed number of processes: "
                f"it was {checkpoint['world_size']} and is now {self.world.size}."
            )
        try:
            self.task.model.load_state_dict(checkpoint["model"])
            for optimizer, state_dict in zip(self.optimizers, checkpoint["optimizers"], strict=True):
                optimizer.load_state_dict(state_dict)
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{run.checkpoint_file} does not fit the network of this configuration.") from error
        self.steps_done = checkpoint["steps_done"]
        self.used_time_fraction = checkpoint.get("used_time_fraction", 0.0)

    def _save_checkpoint(self, run: RunDirectory) -> None:
        # The weights are written first: after the final checkpoint, a resumed run has no step left that exports them.
        self.task.export(run.weights_file)
        checkpoint = Checkpoint(
            steps_done=self.steps_done,
            world_size=self.world.size,
            model=self.task.model.state_dict(),
            optimizers=[optimizer.state_dict() for optimizer in self.optimizers],
            used_time_fraction=self.used_time_fraction,
        )
        run.save_checkpoint(checkpoint)

    def _back_up_modified_weights(self, run: RunDirectory, logger: TrainingLogger) -> None:
        if backup_file := self.world.run_on_main(lambda: run.back_up_modified_weights(self.task.export)):
            logger.log_message(
                f"{run.weights_file} differs from the weights at step {self.steps_done}; copied it to {backup_file}"
            )

    def _is_finished(self) -> bool:
        return self.steps_done >= self.config.steps or self.used_time_fraction >= 1

    def _is_due(self, interval: int) -> bool:
        return self.steps_done % interval == 0 or self._is_finished()

    def _seed_torch(self, namespace: SeedNamespace) -> None:
        torch.manual_seed(create_rng(self.config.seed, namespace, self.steps_done, self.world.rank).integers(2**63))

    def _precompute_sample(self, sample: Any) -> Any:
        self.task.model.eval()
        with torch.no_grad():
            return self.task.precompute(sample)

    def _run_step(self, batch: list[Any], logger: TrainingLogger) -> dict[str, float]:
        self._seed_torch(SeedNamespace.STEP)
        _set_training_mode(self.task.model)
        for optimizer in self.optimizers:
            optimizer.used_time_fraction = self.used_time_fraction
        try:
            metrics = self.task.step(self.optimizers, batch, self.steps_done)
            self.consecutive_skip_count = 0
        except NonFiniteStepError as error:
            metrics = {}
            self.consecutive_skip_count += 1
            logger.log_message(f"step {self.steps_done + 1} skipped, not finite: {error}")
            if self.consecutive_skip_count >= min(self.config.max_skipped_steps, self.config.steps):
                raise InputError(
                    f"Training stopped at step {self.steps_done + 1}, after {self.consecutive_skip_count} consecutive "
                    f"non-finite steps ({error}); train.max_skipped_steps is {self.config.max_skipped_steps}. "
                    f"Check the data, or lower train.learning_rate from {self.config.learning_rate:g}."
                ) from error
        self.steps_done += 1
        return metrics

    def _run_validation(self, run: RunDirectory, logger: TrainingLogger) -> dict[str, float]:
        samples, world = self.task.validation_samples, self.world
        if len(samples) == 0:
            return {}
        self._seed_torch(SeedNamespace.VALIDATION)
        self.task.model.eval()
        world.broadcast_buffers(self.task.model)
        shard = range(world.rank, len(samples), world.size)
        with torch.no_grad():
            state = self.task.validate(samples[index] for index in shard) if shard else None
            if world.is_main:
                logger.log_images(self.task.pictures(), self.steps_done)
        # Ranks from len(samples) upward have empty shards.
        scores = self.task.score(world.gather_objects(state)[: len(samples)])
        logger.log_validation(scores, self.steps_done)
        # A resumed run also validates at its first step, which must not affect the result unless it was due.
        if self._is_due(self.config.validate_every) and (message := self.task.select_weights(scores)):
            world.run_on_main(lambda: self._save_checkpoint(run))
            logger.log_message(message)
        return scores


def _set_training_mode(model: nn.Module) -> None:
    """Keep frozen submodules in eval mode, so that their batch norm statistics are frozen too."""
    model.train()
    for module in model.modules():
        if module.training and {parameter.requires_grad for parameter in module.parameters()} == {False}:
            module.eval()


@contextmanager
def _enable_determinism(device: torch.device) -> Iterator[None]:
    """Use deterministic CPU kernels. Otherwise the backward pass of tensor indexing sums in thread-dependent order."""
    deterministic: Any = torch.utils.deterministic
    previous_mode, previous_fill = torch.get_deterministic_debug_mode(), deterministic.fill_uninitialized_memory
    if device.type == "cpu":
        torch.set_deterministic_debug_mode("warn")
        deterministic.fill_uninitialized_memory = False  # Filling would add a pass over every new tensor.
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(previous_mode)
        deterministic.fill_uninitialized_memory = previous_fill
