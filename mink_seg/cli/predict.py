"""`mink-seg predict`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mink_core.cli.option_groups import expand_option_groups
from mink_core.cli.options import Overwrite, ShowResults
from mink_core.io.input_options import InputOptions
from mink_core.visualization.options import ViewOptions
from mink_seg.cli.options import SegmenterOptions

_RESULT_TEMPLATES = {"label": "labels/{}.label", "lidarseg": "lidarseg/{}_lidarseg.bin", "ply": "ply/{}.ply"}


class LabelFormat(StrEnum):
    label = "label"
    lidarseg = "lidarseg"
    ply = "ply"


@expand_option_groups
def predict(
    scans: Annotated[list[Path], Argument(help="Scan files, a directory, or a bag.")],
    out: Annotated[Path, Option(help="A directory or, for one scan, the output file.")] = Path("segmentation"),
    label_format: Annotated[
        LabelFormat,
        Option("--format", help="SemanticKITTI's .label, nuScenes-lidarseg's .bin, or .ply for CloudCompare."),
    ] = LabelFormat.label,
    overwrite: Overwrite = False,
    show: ShowResults = False,
    *,
    model: SegmenterOptions,
    input_options: InputOptions,
) -> None:
    """Predict the class of every point. Run it again to resume an interrupted run."""
    from mink_core.cli.output_layout import OutputLayout, lock_output_directory
    from mink_core.cli.prediction_job import PredictionJob
    from mink_core.io.scans import SCAN_FORMATS
    from mink_core.io.series import open_series

    series = open_series(scans, input_options, require_sequence=False)
    window = ViewOptions() if show else None
    template, job = _RESULT_TEMPLATES[label_format], None
    if out.suffix.lower() in (".label", *SCAN_FORMATS) and not out.is_dir():
        from mink_seg.cli.label_writer import LabelWriter, validate_output_file

        validate_output_file(series, out, Path(template).suffix, overwrite)
        writer = LabelWriter(model, label_format)
        writer.write_scan(series[0], series.get_display_name(0), out)
    else:
        layout = OutputLayout("mink-seg predict", template)
        with lock_output_directory(out, layout, [*scans, *(series.files or ())]):
            job = PredictionJob(layout, series, scans, out, overwrite)
            # Imported under the lock, so that a second run exits before it imports torch.
            from mink_seg.cli.label_writer import LabelWriter

            writer = LabelWriter(model, label_format)
            writer.write_sequence(job)
        out = (out / template).parent
    print(f"Wrote {out}")
    if window:
        from mink_seg.visualization.sequences import build_series_sequence

        window.display_sequence(build_series_sequence(series, writer.segmenter))
    if job:
        job.require_complete()
