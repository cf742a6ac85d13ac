"""`mink-flow predict` for one pair of scans, whose result is one .npz file."""

from pathlib import Path
from typing import Any

import numpy as np

from mink_core.errors import InputError
from mink_core.io.export.embedded_checksum import require_replaceable, write_with_checksum
from mink_core.io.series import ScanSeries
from mink_core.preprocessing.pipeline import preprocess_scan
from mink_core.scan import Scan
from mink_flow.cli.options import EstimatorOptions
from mink_flow.config import MAX_DT_S
from mink_flow.result import FlowResult, read_result_arrays


def predict_pair(series: ScanSeries, model: EstimatorOptions, output_path: Path, overwrite: bool) -> FlowResult:
    """Estimate the flow of the two scans of `series` and save it. Input errors are raised before the model loads."""
    validate_intervals(series)
    if len(series) != 2:
        raise InputError(f"There are {len(series)} scans, so --out must name a directory, not {output_path}.")
    if output_path.exists() and any(output_path.samefile(file) for file in series.files or () if file.exists()):
        raise InputError(f"--out {output_path} is one of the scans; choose another filename.")
    if not is_result_file(output_path):  # A result without a checksum may still equal the new result.
        require_replaceable(output_path, overwrite)
    source, target = series
    names = series.get_display_name(0), series.get_display_name(1)
    for scan, name in zip((source, target), names, strict=True):
        preprocess_scan(scan, name, model.checks)
    result = model.load_estimator()(source, target, names=names)
    with write_with_checksum(output_path, overwrite) as path:
        result.save(path, **build_source_arrays(series, source), target=target.points)
    return result


def validate_intervals(series: ScanSeries) -> None:
    if (min_interval_s := np.diff(series.times).min()) > MAX_DT_S:
        raise InputError(
            f"The scans are {min_interval_s:g} s or more apart ({series.time_source}), "
            f"but dt must be at most {MAX_DT_S:g} seconds; if that is not their real interval, give --dt."
        )


def build_source_arrays(series: ScanSeries, source: Scan) -> dict[str, Any]:
    """Return the arrays that are saved with a result to describe its source scan."""
    return {
        "source": source.points,
        "scan_from_raw": series.scan_from_raw,
        "time": source.time,
        "dt_source": series.time_source,
    }


def is_result_file(path: Path) -> bool:
    try:
        return path.is_file() and bool(read_result_arrays(path))
    except InputError:
        return False
