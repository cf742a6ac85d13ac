import pytest
import torch
from torch.overrides import TorchFunctionMode

from mink_core.training.distributed import DistributedContext
from mink_core.training.optimizer import NonFiniteStepError, Optimizer, compute_learning_rate
from mink_core.training.settings import TrainConfig

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


class HostReadRecorder(TorchFunctionMode):
    """Records the tensor methods that synchronize the host with a CUDA device."""

    METHOD_NAMES = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__")

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in self.METHOD_NAMES:
            self.calls.append(function.__name__)
        return function(*args, **(kwargs or {}))


def make_batch(sample_count, device="cpu"):
    return [(torch.randn(16, 8, device=device), torch.randn(16, 1, device=device)) for _ in range(sample_count)]


def make_optimizer(toy, device="cpu", **settings):
    world = DistributedContext(device=torch.device(device))
    return Optimizer(toy.ToyNetwork().to(device), TrainConfig(**settings), world)


def clone_state(optimizer):
    moments = [value for state in optimizer.adamw.state.values() for value in state.values()]
    return [tensor.clone() for tensor in [*optimizer.module.state_dict().values(), *moments]]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("fault", "expected_names"),
    [
        ("nan_loss", "fit, gradient_norm, total"),
        ("nan_gradient", "gradient_norm"),
        ("huge_statistics", "norm statistics"),
    ],
)
def test_non_finite_step_changes_no_state(toy, device, fault, expected_names):
    optimizer, batch = make_optimizer(toy, device), make_batch(1, device)
    optimizer.step(batch, 0)
    expected_state = clone_state(optimizer)
    optimizer.module.fault = fault
    with pytest.raises(NonFiniteStepError, match=f"^{expected_names}$"):
        optimizer.step(batch, 1)
    torch.testing.assert_close(clone_state(optimizer), expected_state, rtol=0, atol=0)


def test_one_non_finite_batch_skips_whole_accumulated_step(toy):
    optimizer, batch = make_optimizer(toy, accumulation_steps=3), make_batch(3)
    optimizer.step(batch, 0)
    expected_state = clone_state(optimizer)
    batch[1][0][0, 0] = torch.nan
    with pytest.raises(NonFiniteStepError):
        optimizer.step(batch, 1)
    torch.testing.assert_close(clone_state(optimizer), expected_state, rtol=0, atol=0)
    assert optimizer.step(make_batch(3), 2)["gradient_norm"] > 0


def test_step_rejects_batch_that_does_not_split_evenly(toy):
    with pytest.raises(ValueError, match=r"len\(batch\)=3 is not a multiple of train\.accumulation_steps=2"):
        make_optimizer(toy, accumulation_steps=2).step(make_batch(3), 0)


@pytest.mark.parametrize("accumulation_steps", [1, 4])
def test_step_reads_tensors_on_host_once(toy, monkeypatch, accumulation_steps):
    optimizer = make_optimizer(toy, accumulation_steps=accumulation_steps)
    # The CPU implementation of AdamW reads its step counters, which the fused CUDA implementation does not.
    monkeypatch.setattr(optimizer.adamw, "step", lambda: None)
    with HostReadRecorder() as recorder:
        metrics = optimizer.step(make_batch(4), 0)
    assert recorder.calls == ["tolist"]
    assert list(metrics) == ["total", "fit", "objects", "gradient_norm", "learning_rate"]


def test_fused_adamw_resumes_unfused_state_and_increments_parameter_versions(toy):
    unfused, fused, batch = make_optimizer(toy), make_optimizer(toy), make_batch(1)
    fused.is_fused = True  # torch has a fused CPU kernel too, so this path runs without a GPU.
    for optimizer in (unfused, fused):
        optimizer.module.body.eval()
    unfused.step(batch, 0)
    fused.module.load_state_dict(unfused.module.state_dict())
    torch.save(unfused.state_dict(), "state.pt")
    fused.load_state_dict(torch.load("state.pt"))
    assert all(group["fused"] for group in fused.adamw.param_groups)
    version = fused.module.objects.weight._version
    for optimizer in (unfused, fused):
        optimizer.step(batch, 1)
    assert fused.module.objects.weight._version > version
    torch.testing.assert_close(fused.module.state_dict(), unfused.module.state_dict())
    unfused.load_state_dict(fused.state_dict())
    assert not any(group["fused"] for group in unfused.adamw.param_groups)


def test_learning_rate_warms_up_linearly_and_decays_by_cosine():
    config = TrainConfig(steps=100, warmup_fraction=0.1, learning_rate=2)
    assert [compute_learning_rate(config, step) for step in (0, 9, 10, 55)] == pytest.approx([0.2, 2, 2, 1])
    assert 0 < compute_learning_rate(config, 99) < 1e-3
