"""`mink-flow view`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import ViewModelOptions
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_core.visualization.options import ViewOptions, are_input_paths, create_mode_option
from mink_flow.cli.overrides import parse_model_overrides

if TYPE_CHECKING:
    from mink_core.visualization.sequence import FrameSequence

_MODE_NAMES = "objects, motion, flow, clusters, foreground, scans, warped, iterations, error"


@dataclass(frozen=True)
class FlowViewOptions(ViewOptions):
    modes: Annotated[list[str] | None, create_mode_option(_MODE_NAMES)] = None


@expand_option_groups
def view(
    inputs: Annotated[
        list[str] | None, Argument(help="Scan files, a directory or a bag; or the output of `predict`.")
    ] = None,
    *,
    view_options: FlowViewOptions,
    model: ViewModelOptions,
    input_options: InputOptions,
) -> None:
    """Show the flow of scans, saved results or a run's validation data, in a window or an image."""
    arguments = inputs or []
    if are_input_paths(arguments, model.cfg):
        view_options.display_sequence(_open_paths(list(map(Path, arguments)), input_options, model))
    else:
        view_options.display_sequence(_open_validation_data(arguments, model))


def _open_paths(paths: list[Path], input_options: InputOptions, model: ViewModelOptions) -> "FrameSequence":
    from mink_core.io.series import open_series
    from mink_flow.visualization import sequences

    if sequences.contains_results(paths[0]):
        return sequences.build_saved_sequence(paths[0], open_series(paths[1:], input_options) if paths[1:] else None)
    if len(series := open_series(paths, input_options)) == 1:
        return sequences.build_scan_sequence(series)

    from mink_core.sparse.engines import select_engine
    from mink_core.training.run_loading import load_network
    from mink_flow.estimator import FlowEstimator
    from mink_flow.model.network import FlowNetwork

    weights_path = FlowNetwork.resolve_weights_path(model.weights or "default")
    network = load_network(FlowNetwork, weights_path, allow_plugins=model.allow_plugins or ())
    estimator = FlowEstimator(network, select_engine(model.engine, model.device), model.checks)
    return sequences.build_series_sequence(series, estimator)


def _open_validation_data(overrides: list[str], model: ViewModelOptions) -> "FrameSequence":
    from mink_core.sparse.engines import select_engine
    from mink_core.training.run_loading import load_network, select_run
    from mink_flow.estimator import FlowEstimator
    from mink_flow.evaluation import open_validation_pairs
    from mink_flow.model.network import FlowNetwork
    from mink_flow.training.config import FlowRunConfig
    from mink_flow.training.task import create_initial_network
    from mink_flow.visualization.sequences import build_pairs_sequence

    run = select_run(FlowRunConfig, model.cfg, model.weights, overrides, model.allow_plugins or ())
    config = run.config
    if config.validation is None:
        raise InputError(f"{run.config_path} has no `validation` data set to show.")
    weights_path, model_overrides = FlowNetwork.resolve_weights_path(run.weights), parse_model_overrides(overrides)
    network = load_network(
        FlowNetwork, weights_path, lambda: create_initial_network(config), model_overrides, run.allowed_plugins
    )
    engine = select_engine(config.engine if model.engine == "auto" else model.engine, model.device)
    pairs = open_validation_pairs(config.validation, config.protocol)
    return build_pairs_sequence(pairs, FlowEstimator(network, engine, checks=False), config.protocol)
