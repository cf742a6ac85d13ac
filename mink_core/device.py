"""Device selection for inference and training."""

import torch

from mink_core.errors import InputError


def select_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device for "cpu", "cuda" or "cuda:INDEX". "auto" selects CUDA if it is available, else the CPU."""
    has_cuda = torch.cuda.is_available()
    if name == "auto":
        return torch.device("cuda" if has_cuda else "cpu")
    available_names = ["cpu"]
    if has_cuda:
        available_names += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) not in available_names:
        raise InputError(f"The device {str(name)!r} is not available; this machine has {', '.join(available_names)}.")
    return torch.device(name)
