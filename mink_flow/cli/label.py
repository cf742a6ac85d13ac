"""`mink-flow label`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mink_core.cli.option_groups import expand_option_groups
from mink_core.errors import InputError
from mink_core.io.input_options import InputOptions
from mink_flow.cli.options import EstimatorOptions


@expand_option_groups
def label(
    scans: Annotated[list[Path], Argument(help="One drive: a directory, scan files, or a bag.")],
    out: Annotated[Path, Option(help="A new or empty directory.")],
    every: Annotated[int, Option(min=1, help="Write every n-th scan. All scans are used as evidence.")] = 1,
    boxes: Annotated[
        Path | None, Option(help="The drive's `tracked_boxes` sequence, whose boxes override the model.")
    ] = None,
    segmenter_weights: Annotated[str, Option(help="The segmenter's weight file, or `default`.")] = "default",
    *,
    model: EstimatorOptions,
    input_options: InputOptions,
) -> None:
    """Write model-made training labels for a drive, from its motion and the pooled predictions of its scans."""
    import numpy as np

    from mink_core.io.series import open_series
    from mink_flow.cli.pair_prediction import validate_intervals
    from mink_flow.labeling import output
    from mink_flow.labeling.annotations import BoxAnnotations
    from mink_flow.labeling.drive import label_drive
    from mink_flow.labeling.observation import observe_drive
    from mink_seg.segmenter import Segmenter

    series = open_series(scans, input_options)
    if len(series) < 2:
        raise InputError(f"Labeling needs two scans or more, but {scans[0]} gives {len(series)}.")
    validate_intervals(series)
    annotations = BoxAnnotations(boxes, series) if boxes else None
    # The flow stream validates each scan first.
    segmenter = Segmenter.load(segmenter_weights, model.device, model.engine, checks=False)
    classes = segmenter.classes
    if "semantickitti" not in classes.numberings:
        raise InputError(f"The classes of --segmenter-weights {segmenter_weights} have no semantickitti IDs.")
    class_ids = classes.map_classes_to_ids(np.arange(len(classes.names)), "semantickitti")
    observations = observe_drive(series, model.load_estimator().open_stream().push, segmenter.predict_probabilities)
    with output.stage_output(out) as directory:
        labeled_scans = label_drive(observations, class_ids, directory, range(0, len(series), every), annotations)
        statistics = output.write_dataset(labeled_scans, series, directory)

    print(output.format_statistics(statistics, dict(zip(class_ids.tolist(), classes.names, strict=True))))
    paths = {"root": output.SCAN_DIRECTORY, "labels": output.LABEL_DIRECTORY, "times": output.TIMES_FILE}
    dataset = {"kind": "folder"} | {key: str(out / name) for key, name in paths.items()}
    print(f"Wrote {statistics.scan_count} scans. The data set is:\n{json.dumps(dataset)}")
