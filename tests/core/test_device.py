import pytest
import torch

from mink_core.device import select_device
from mink_core.errors import InputError


@pytest.fixture
def set_gpu_count(monkeypatch):
    def patch_cuda(gpu_count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)

    return patch_cuda


@pytest.mark.parametrize(
    ("gpu_count", "name", "expected"),
    [(0, "auto", "cpu"), (2, "auto", "cuda"), (2, "cpu", "cpu"), (2, torch.device("cuda", 1), "cuda:1")],
)
def test_select_device_returns_available_device(set_gpu_count, gpu_count, name, expected):
    set_gpu_count(gpu_count)
    assert select_device(name) == torch.device(expected)


@pytest.mark.parametrize(
    ("gpu_count", "name", "available"), [(0, "cuda", "cpu"), (0, "gpu", "cpu"), (1, "cuda:1", "cpu, cuda, cuda:0")]
)
def test_select_device_rejects_unavailable_device_and_lists_available_ones(set_gpu_count, gpu_count, name, available):
    set_gpu_count(gpu_count)
    with pytest.raises(InputError, match=rf"'{name}' is not available; this machine has {available}\.$"):
        select_device(name)
