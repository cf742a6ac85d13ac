"""The weights that a flow run starts from."""

from collections.abc import Collection
from pathlib import Path

from mink_core.io.weights import read_weights_kind
from mink_flow.model.network import FlowNetwork
from mink_seg.models.semantic import SemanticNetwork


def load_segmenter(name_or_path: Path, allow_plugins: Collection[str]) -> SemanticNetwork:
    """Load segmentation weights, or the segmenter inside flow weights."""
    path = FlowNetwork.resolve_weights_path(name_or_path)
    if read_weights_kind(path) == FlowNetwork.KIND:
        return FlowNetwork.from_file(path, allow_plugins=allow_plugins).background
    return SemanticNetwork.from_file(path, allow_plugins=allow_plugins)


def has_other_segmenter(initial_path: Path, exported_path: Path, allow_plugins: Collection[str]) -> bool:
    """Return whether the segmenters' classes differ, as when a shipped name meant other weights at a run's start."""
    initial, exported = (load_segmenter(path, allow_plugins).config for path in (initial_path, exported_path))
    return initial.classes.names != exported.classes.names
