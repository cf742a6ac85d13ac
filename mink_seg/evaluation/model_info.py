"""The identity of the scored model, for flow and segmentation reports. Importing this does not import torch."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from mink_core.config.base import Settings
from mink_core.config.loading import find_differences
from mink_core.errors import InputError


@dataclass(frozen=True)
class ModelInfo:
    weights_name: str
    """The name of shipped weights, or the path of a weights file."""
    weights_sha256: str
    settings: dict[str, Any]
    """The `model` settings that were in effect, including overrides."""

    @classmethod
    def from_weights(cls, weights_name: str, weights_path: Path, settings: Settings) -> Self:
        with weights_path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(weights_name, sha256, settings.model_dump(mode="json"))

    def require_settings(self, configured: Settings, config_path: Path, remedy: str) -> None:
        """Raise InputError, naming each key and both values, if `configured` differs from `settings`."""
        differences = find_differences(configured.model_dump(mode="json"), self.settings)
        if "kind" in differences:  # The other keys of different model kinds are not comparable.
            differences = {"kind": differences["kind"]}
        if differences:
            details = "; ".join(
                f"model.{key} is {_format_value(configured_value)} in the configuration "
                f"and {_format_value(stored_value)} in the weights"
                for key, (configured_value, stored_value) in differences.items()
            )
            raise InputError(
                f"The `model` of {config_path} differs from that of the weights {self.weights_name}: {details}. "
                f"Pass --weights that were trained with this configuration, or {remedy}."
            )


def serialize_model_info(model: ModelInfo | None) -> dict[str, Any]:
    """Return the `weights` and `model` entries of a score file."""
    if model is None:
        return {"weights": None, "model": None}
    return {"weights": {"name": model.weights_name, "sha256": model.weights_sha256}, "model": model.settings}


def parse_model_info(record: Mapping[str, Any]) -> ModelInfo | None:
    """Return the model that a score file names, or None if it names none."""
    weights = record.get("weights")
    return None if weights is None else ModelInfo(weights["name"], weights["sha256"], record["model"])


def describe_model(model: ModelInfo | None) -> str:
    """Return the lines that identify the model under a score table."""
    if model is None:
        return "Weights: not recorded"
    settings = ", ".join(f"{key}={_format_value(value)}" for key, value in _flatten_settings(model.settings))
    return f"Weights: {model.weights_name}\nSHA-256: {model.weights_sha256}\nModel: {settings}"


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in sorted(settings.items(), key=lambda item: item[0] != "kind"):
        if isinstance(value, dict):
            yield from _flatten_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _format_value(value: Any) -> str:
    """Format `value` as it is written in a command-line override."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
