"""`mink-flow predict`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import rich
from typer import Argument, Option

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import Overwrite, ShowResults
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_core.visualization.display import require_window
from mink_flow.cli.options import EstimatorOptions


class ExportFormat(StrEnum):
    ply = "ply"
    mcap = "mcap"


@expand_option_groups
def predict(
    scans: Annotated[list[Path], Argument(help="A source and a target scan, more scans, a directory, or a bag.")],
    out: Annotated[
        Path | None, Option(help="An .npz for a pair, or a directory.", show_default="flow.npz for a pair, else flow")
    ] = None,
    export: Annotated[
        list[ExportFormat] | None, Option(help="Also write ply for CloudCompare, or mcap for RViz or Foxglove.")
    ] = None,
    overwrite: Overwrite = False,
    show: ShowResults = False,
    *,
    model: EstimatorOptions,
    input_options: InputOptions,
) -> None:
    """Estimate per-point flow, the ego-motion and the rigid objects. Run it again to resume an interrupted run."""
    from mink_core.io.series import open_series
    from mink_flow.cli.summary import build_pair_summary, format_sequence_summary, format_timing
    from mink_flow.visualization import show_results

    series = open_series(scans, input_options)
    if len(series) < 2:
        raise InputError(f"Flow needs two scans or more, but {scans[0]} gives {len(series)}.")
    out = out or Path("flow.npz" if len(scans) == len(series) == 2 and not export else "flow")
    if show:
        require_window()

    job = None
    if out.suffix.lower() == ".npz":
        if export:
            raise InputError(f"--export needs --out to name a directory, not {out}.")
        from mink_flow.cli.pair_prediction import predict_pair

        rich.print(build_pair_summary(predict_pair(series, model, out, overwrite)))
    else:
        if len(scans) == 2 and out.suffix[1:].isalpha() and not out.is_dir():
            raise InputError(f"--out must name an .npz file or a directory, not {out}.")
        from mink_core.cli.output_layout import lock_output_directory
        from mink_core.cli.prediction_job import PredictionJob
        from mink_flow.export.layout import FLOW_LAYOUT

        input_paths = [*scans, *filter(None, (input_options.poses, input_options.times))]
        with lock_output_directory(out, FLOW_LAYOUT, [*input_paths, *(series.files or ())]):
            job = PredictionJob(FLOW_LAYOUT, series, input_paths, out, overwrite)
            # Imported under the lock, so that a second run exits before it imports torch.
            from mink_flow.cli.sequence_prediction import predict_sequence

            print(format_sequence_summary(predict_sequence(job, model, export or [])))
    print(f"{format_timing(series)}\nWrote {out}")
    if show:
        show_results(out)
    if job:
        job.require_complete()
