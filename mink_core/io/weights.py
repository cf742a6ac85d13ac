"""Weights files: safetensors, with the network's kind, configuration and a format version in the metadata."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open

from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.io.format_version import check_format_version

FORMAT_VERSION = 1


def save_weights(
    path: str | Path, state_dict: Mapping[str, torch.Tensor], config: dict[str, Any], kind: str, half: bool = False
) -> None:
    """Write `state_dict` with the `config` that rebuilds the network, as from `model_dump(mode="json")`.

    `kind` names the network, such as "flow". `half` stores kernels and matrices as float16, which halves the file size.
    """
    tensors = {name: _convert_for_storage(tensor, half) for name, tensor in state_dict.items()}
    config_json = json.dumps(config)
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "kind": kind,
        "config": config_json,
        "crc32": _compute_checksum(tensors, config_json),
    }
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, metadata))


def load_weights(path: str | Path, kind: str) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Return the state dict, on the CPU and with float16 converted to float32, and the configuration."""
    tensors, metadata = _read_verified_file(path)
    if metadata.get("kind") != kind:
        raise InputError(f"{path} holds {metadata.get('kind')} weights, but {kind} weights are needed.")
    state_dict = {name: tensor.float() if tensor.dtype == torch.float16 else tensor for name, tensor in tensors.items()}
    return state_dict, json.loads(metadata["config"])


def read_weights_kind(path: str | Path) -> str:
    _, metadata = _read_verified_file(path)
    return metadata.get("kind", "")


def read_weights_checksum(path: str | Path) -> str:
    """Return the CRC-32 of the tensors and configuration. Unlike a file digest, it ignores the header's key order."""
    _, metadata = _read_verified_file(path)
    return metadata["crc32"]


def _read_verified_file(path: str | Path) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return the stored tensors and metadata, after checking the format version and the checksum."""
    if not Path(path).is_file():
        raise InputError(f"There is no weight file at {path}.")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            check_format_version(path, metadata.get("format_version"), FORMAT_VERSION)
            # Cloned, because the file is memory-mapped and may be replaced later.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or is not a safetensors file ({error}).") from error
    checksum, stored_checksum = _compute_checksum(tensors, metadata.get("config", "")), metadata.get("crc32")
    if checksum != stored_checksum:
        raise InputError(f"{path} is damaged: its checksum is {checksum}, but crc32={stored_checksum} is stored.")
    return tensors, metadata


def _convert_for_storage(tensor: torch.Tensor, half: bool) -> torch.Tensor:
    # Cloned, because safetensors rejects tensors that share memory.
    tensor = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    # Vectors stay float32: they are small, and batch norm variances can be outside the range of float16.
    if half and tensor.dtype == torch.float32 and tensor.ndim > 1 and tensor.half().isfinite().all():
        return tensor.half()
    return tensor


def _compute_checksum(tensors: Mapping[str, torch.Tensor], config_json: str) -> str:
    checksum = zlib.crc32(config_json.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
