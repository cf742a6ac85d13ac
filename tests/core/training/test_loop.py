from itertools import count
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mink_core.errors import InputError
from mink_core.training.config import load_config
from mink_core.training.loop import train
from mink_core.training.optimizer import Optimizer


def read_logged_scalars(run_directory, tag):
    return {event.step: event.value for event in EventAccumulator(str(run_directory)).Reload().Scalars(tag)}


@pytest.fixture
def two_optimizer_task(toy):
    class AlternatingTask(toy.ToyTask):
        def __init__(self, config):
            super().__init__(config)
            self.model.second_network = toy.ToyNetwork()

        def build_optimizers(self, config, world):
            return [Optimizer(module, config, world) for module in (self.model, self.model.second_network)]

        def step(self, optimizers, batch, step):
            return optimizers[step % 2].step(batch, step)

    return AlternatingTask


def test_train_reduces_validation_error_and_writes_logs(toy, capsys):
    config = toy.make_config("train.steps=50", "train.validate_every=20", "train.checkpoint_every=30")
    result = train(toy.ToyTask, config, name="toy")
    assert result.run.path == Path("runs/toy-001")
    errors = read_logged_scalars(result.run.path, "validation/error")
    assert list(errors) == [0, 20, 40, 50]
    assert errors[50] == pytest.approx(result.scores["error"])
    assert errors[50] < errors[0] / 10
    assert list(read_logged_scalars(result.run.path, "train/fit")) == [20, 40, 50]
    assert load_config(toy.ToyConfig, result.run.config_file) == config
    assert result.run.load_checkpoint()["steps_done"] == 50
    output = capsys.readouterr().out
    assert "step 40/50" in output
    assert "\x1b" not in output


def test_train_shows_progress_bar_on_terminal(toy, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    train(toy.ToyTask, toy.make_config())
    output = capsys.readouterr().out
    assert "━" in output
    assert "step 12/12" not in output


def test_train_numbers_run_directories_and_seed_determines_weights(toy):
    runs = [train(toy.ToyTask, toy.make_config(f"train.seed={seed}")).run.path for seed in (1, 1, 2)]
    assert [run.name for run in runs] == ["run-001", "run-002", "run-003"]
    first, same_seed, other_seed = map(toy.read_weights, runs)
    torch.testing.assert_close(first, same_seed, rtol=0, atol=0)
    assert not torch.equal(first["objects.weight"], other_seed["objects.weight"])


def test_train_is_deterministic_with_indexing_on_two_threads(toy):
    class IndexingTask(toy.ToyTask):
        def __init__(self, config):
            super().__init__(config)
            table = self.model.table = torch.nn.Parameter(torch.randn(50, 32))
            self.model.forward = lambda batch: {
                "total": (table[torch.randint(50, (9999,))] * torch.randn(9999, 1)).sum()
            }

    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        first, second = (train(IndexingTask, toy.make_config("validation_samples=0")).run.path for _ in range(2))
    finally:
        torch.set_num_threads(thread_count)
    assert torch.equal(toy.read_weights(first)["table"], toy.read_weights(second)["table"])
    assert not torch.are_deterministic_algorithms_enabled()


def test_train_keeps_parameters_and_statistics_of_frozen_modules(toy):
    torch.manual_seed(0)
    initial = toy.ToyNetwork().state_dict()
    trained = toy.read_weights(train(toy.ToyTask, toy.make_config()).run.path)
    assert all(torch.equal(initial[name], trained[name]) == name.startswith("frozen") for name in initial)


def test_train_accepts_no_validation_samples_and_losses_without_gradient(toy):
    config = toy.make_config("validation_samples=0", "faults={0: no_gradient, 5: no_gradient}")
    result = train(toy.ToyTask, config)
    assert result.scores == {}
    assert toy.read_weights(result.run.path)["body.1.num_batches_tracked"] == 10


def test_train_stops_only_after_consecutive_non_finite_steps(toy):
    faults = ", ".join(f"{step}: nan_loss" for step in (1, 2, 4, 6, 7, 8))
    with pytest.raises(InputError, match=r"step 9, after 3 consecutive non-finite steps \(fit, "):
        train(toy.ToyTask, toy.make_config(f"faults={{{faults}}}", "train.max_skipped_steps=3"))
    assert all(tensor.isfinite().all() for tensor in toy.read_weights("runs/run-001").values())


def test_train_saves_state_of_two_alternating_optimizers(toy, two_optimizer_task):
    checkpoint = train(two_optimizer_task, toy.make_config()).run.load_checkpoint()
    assert [state_dict["state"][0]["step"] for state_dict in checkpoint["optimizers"]] == [6, 6]


@pytest.mark.parametrize("reuse", ["null", "7"])
def test_accumulation_equals_larger_batch(toy, reuse):
    def run_training(*overrides):
        return train(toy.BatchIndependentTask, toy.make_config(f"train.reuse={reuse}", *overrides)).run.path

    expected = run_training("train.batch_size=6")
    accumulated = run_training("train.batch_size=2", "train.accumulation_steps=3")
    torch.testing.assert_close(toy.read_weights(accumulated), toy.read_weights(expected), rtol=1e-4, atol=1e-6)
    for tag in ("train/total", "train/gradient_norm", "train/learning_rate"):
        assert read_logged_scalars(accumulated, tag) == pytest.approx(read_logged_scalars(expected, tag), rel=1e-5)


def test_accumulation_runs_one_forward_pass_per_batch(toy):
    run = train(toy.ToyTask, toy.make_config("train.accumulation_steps=3")).run
    assert toy.read_weights(run.path)["body.1.num_batches_tracked"] == 12 * 3
    assert run.load_checkpoint()["optimizers"][0]["state"][0]["step"] == 12


def test_accumulation_is_rejected_for_task_with_two_optimizers(toy, two_optimizer_task):
    with pytest.raises(InputError, match=r"train\.accumulation_steps is 2, but it must be 1 .* 2 optimizers"):
        train(two_optimizer_task, toy.make_config("train.accumulation_steps=2"))
    assert not Path("runs").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_train_reports_missing_gpu_and_creates_no_run_directory(toy):
    with pytest.raises(InputError, match=r"train\.device is cuda"):
        train(toy.ToyTask, toy.make_config("train.device=cuda"))
    assert not Path("runs").exists()


def test_max_seconds_ends_run_and_drives_schedule(toy, monkeypatch, capsys):
    clock = count()  # One second for each reading, which is one for each step.
    monkeypatch.setattr("mink_core.training.time_budget.monotonic", lambda: next(clock))
    config = toy.make_config("train.steps=100000", "train.max_seconds=21", "train.log_every=1")
    run = train(toy.ToyTask, config).run
    assert "Reached train.max_seconds=21 after 21 steps" in capsys.readouterr().out
    rates = read_logged_scalars(run.path, "train/learning_rate")
    assert rates[3] == pytest.approx(config.train.learning_rate)
    assert rates[21] < config.train.learning_rate / 100
    weights = toy.read_weights(run.path)
    assert train(toy.ToyTask, config, resume=run.path).run.load_checkpoint()["steps_done"] == 21
    torch.testing.assert_close(toy.read_weights(run.path), weights, rtol=0, atol=0)
