"""`mink-seg view`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import ViewModelOptions
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_core.visualization.options import ViewOptions, are_input_paths, create_mode_option


@dataclass(frozen=True)
class SegmentationViewOptions(ViewOptions):
    modes: Annotated[list[str] | None, create_mode_option("classes, truth, error, dropped")] = None


@expand_option_groups
def view(
    inputs: Annotated[list[str] | None, Argument(help="Scan files, a directory or a bag.")] = None,
    labels: Annotated[
        Path | None, Option(help="Show saved labels instead of running the network: a .label file or a directory.")
    ] = None,
    truth: Annotated[Path | None, Option(help="The ground truth: a .label file or a directory.")] = None,
    classes: Annotated[str, Option(help="The label map of --labels.")] = "semantickitti19",
    *,
    view_options: SegmentationViewOptions,
    model: ViewModelOptions,
    input_options: InputOptions,
) -> None:
    """Show the classes of scans, saved labels or a run's validation data, in a window or an image."""
    from mink_core.cli.manifest import MANIFEST_FILE
    from mink_core.io.series import open_series
    from mink_seg.labels.label_map import LabelMap
    from mink_seg.visualization import sequences

    arguments, allow_plugins = inputs or [], model.allow_plugins or []
    if not are_input_paths(arguments, model.cfg):
        if labels or truth:
            raise InputError("--labels and --truth go with scans, so name the scans too, and give no --cfg.")
        view_options.display_sequence(
            sequences.build_validation_sequence(
                model.cfg, arguments, model.weights, model.device, model.engine, allow_plugins
            )
        )
        return
    if (Path(arguments[0]) / MANIFEST_FILE).is_file():
        raise InputError(f"{arguments[0]} holds results, not scans: name the scans, and add --labels {arguments[0]}.")
    series = open_series(list(map(Path, arguments)), input_options, require_sequence=False)
    if labels:
        view_options.display_sequence(sequences.build_saved_sequence(series, labels, truth, LabelMap.load(classes)))
    else:
        segmenter = sequences.load_segmenter(
            model.weights or "default", model.device, model.engine, model.checks, allow_plugins
        )
        view_options.display_sequence(sequences.build_series_sequence(series, segmenter, truth))
