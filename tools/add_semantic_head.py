"""Write a semantic weights file with the backbone of a two-class flow model, as the `start_from` of `mink-seg train`.

    python tools/add_semantic_head.py FLOW_WEIGHTS OUTPUT.safetensors [--classes NAME]

The head is random. The added input feature, roughness, starts with zero weights, so the backbone's output is unchanged.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from mink_seg import LabelMap
    from mink_seg.models.semantic import SemanticNetwork

_STEM_KERNEL_KEY = "encoder.0.entry.kernel"


def add_semantic_head(network: "SemanticNetwork", classes: "LabelMap") -> "SemanticNetwork":
    import torch

    from mink_seg.models.semantic import SemanticConfig, SemanticNetwork

    model = network.config.voxel_model.model_copy(update={"extra_features": ("roughness",), "head_width": None})
    converted = SemanticNetwork(SemanticConfig(classes=classes, model=model))
    state_dict = network.backbone.state_dict()
    state_dict[_STEM_KERNEL_KEY] = torch.nn.functional.pad(state_dict[_STEM_KERNEL_KEY], (0, 0, 0, 1))
    converted.backbone.load_state_dict(state_dict)
    return converted


def main(flow_weights: str, output_path: Path, classes: str = "semantickitti19") -> None:
    import torch

    from mink_flow.model.network import FlowNetwork
    from mink_seg import LabelMap

    if output_path.exists():
        raise typer.BadParameter(f"{output_path} exists already.", param_hint="OUTPUT_PATH")
    torch.manual_seed(0)
    network = FlowNetwork.from_file(flow_weights).background
    if not network.config.classes.is_binary or network.config.voxel_model.extra_features:
        raise typer.BadParameter(f"{flow_weights} has a semantic head already.", param_hint="FLOW_WEIGHTS")
    add_semantic_head(network, LabelMap.load(classes)).save(output_path)


if __name__ == "__main__":
    typer.run(main)
