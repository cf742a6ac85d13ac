"""Command-line overrides of the model settings that are stored in a weights file."""

from typing import Any


def is_model_override(override: str) -> bool:
    """Return whether `override`, of the form key.sub=value, sets `model` or a key inside it."""
    return override.partition("=")[0].partition(".")[0].strip() == "model"


def parse_model_overrides(overrides: list[str]) -> dict[str, Any]:
    """Return the nested `model` settings that `overrides` set explicitly."""
    from mink_core.training.config import load_config
    from mink_flow.training.config import FlowRunConfig

    model = load_config(FlowRunConfig, None, filter(is_model_override, overrides)).model
    return model.model_dump(exclude_unset=True)
