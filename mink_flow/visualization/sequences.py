"""Frame sequences for the viewer, from saved results, a recording or a data set's pairs."""

import zipfile
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mink_core.cli.manifest import MANIFEST_FILE
from mink_core.errors import InputError
from mink_core.io.series import ScanSeries
from mink_core.scan import Scan, ScanPair
from mink_core.visualization.layers import Panel
from mink_core.visualization.sequence import DATASET_PERIOD_S, FrameSequence, Mode
from mink_core.visualization.shading import build_height_panel
from mink_flow.result import FlowResult
from mink_flow.saved import open_results
from mink_flow.visualization import modes
from mink_flow.visualization.frame import FlowFrame

if TYPE_CHECKING:  # Displaying saved results must not import torch.
    from mink_flow.estimator import FlowEstimator
    from mink_flow.evaluation import Protocol

_WINDOW_TITLE = "mink-flow"


def contains_results(path: Path) -> bool:
    """Return whether `path` is an output directory or a result file. An .npz file can also be a scan."""
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return {"flow.npy", "format_version.npy"} <= set(archive.namelist())
    return (path / MANIFEST_FILE).is_file()


def build_saved_sequence(path: Path, scans: ScanSeries | None = None) -> FrameSequence:
    """Open the results at `path`. `scans` supplies the source, and optionally the target, of a single result file."""
    if scans is not None:
        if path.is_dir() or len(scans) > 2:
            raise InputError(f"Pass {path} alone, or one .npz result followed by its source and target scans.")
        source, target, *_ = *(scan.points for scan in scans), None
        frame = FlowFrame(source, target, FlowResult.load(path))
        return FrameSequence(_WINDOW_TITLE, [path.stem], lambda _: frame, modes.RESULT_MODES)
    saved_results = open_results(path)

    def load_frame(index: int) -> FlowFrame:
        saved_pair = saved_results[index]
        return FlowFrame(saved_pair.source, saved_pair.target, saved_pair.result)

    return FrameSequence(_WINDOW_TITLE, [file.stem for file in saved_results.files], load_frame, modes.RESULT_MODES)


def build_scan_sequence(series: ScanSeries) -> FrameSequence:
    """Show scans colored by height, without flow, to check that they are read correctly."""
    height_mode: Mode[Scan] = Mode("height", "height", lambda scan: build_height_panel(scan.points))
    return FrameSequence(_WINDOW_TITLE, series.names, series.__getitem__, [height_mode])


def build_series_sequence(series: ScanSeries, estimator: "FlowEstimator") -> FrameSequence:
    """Estimate the flow of each consecutive pair when its frame is requested."""
    load_frame, period_s = _StreamFrameLoader(series, estimator), float(np.median(np.diff(series.times)))
    return FrameSequence(
        _WINDOW_TITLE, series.names[:-1], load_frame, [*modes.RESULT_MODES, modes.ITERATIONS], period_s
    )


def build_pairs_sequence(pairs: Sequence[ScanPair], estimator: "FlowEstimator", protocol: "Protocol") -> FrameSequence:
    """Estimate the flow of a data set's pairs. A pair's own name replaces its number once it is loaded."""
    names = [f"pair {number}" for number in range(1, len(pairs) + 1)]

    def load_frame(index: int) -> FlowFrame:
        pair = pairs[index]
        names[index] = pair.name or names[index]
        return build_pair_frame(pair, estimator, protocol)

    return FrameSequence(_WINDOW_TITLE, names, load_frame, modes.ALL_MODES, DATASET_PERIOD_S)


def build_pair_frame(pair: ScanPair, estimator: "FlowEstimator", protocol: "Protocol") -> FlowFrame:
    """Estimate the flow of `pair` from the same inputs as an evaluation under `protocol`."""
    pair = protocol.select(pair)
    inputs = protocol.withhold_truth(pair)
    compute_iteration_flows = partial(
        estimator.estimate_per_iteration, inputs.source.points, inputs.target.points, inputs.dt, inputs.ego_motion
    )
    result = estimator.estimate_pair(inputs)
    return FlowFrame(pair.source.points, pair.target.points, result, pair.flow, compute_iteration_flows)


def build_training_panels(pair: ScanPair, estimator: "FlowEstimator", protocol: "Protocol") -> dict[str, Panel]:
    """Return the panels that validation logs to TensorBoard, by mode name."""
    frame = build_pair_frame(pair, estimator, protocol)
    logged_modes = modes.OBJECTS, modes.MOTION, *([modes.ERROR] if frame.has_ground_truth else [])
    return {mode.name: mode.build_panels(frame)[0] for mode in logged_modes}


class _StreamFrameLoader:
    """Loads consecutive frames through one stream, as `predict` does. A seek or an invalid scan starts a new stream."""

    def __init__(self, series: ScanSeries, estimator: "FlowEstimator") -> None:
        self.read_scan, self.scan_names, self.estimator = lru_cache(2)(series.__getitem__), series.names, estimator
        self.last_pushed_index: int | None = None

    def __call__(self, index: int) -> FlowFrame:
        source, target = self.read_scan(index), self.read_scan(index + 1)
        if index != self.last_pushed_index:
            self.stream, self.last_pushed_index = self.estimator.open_stream(), None
            self._push_scan(source, index)
        result = self._push_scan(target, index + 1)
        assert result is not None
        compute_iteration_flows = partial(self.estimator.estimate_per_iteration, source, target)
        return FlowFrame(source.points, target.points, result, compute_iteration_flows=compute_iteration_flows)

    def _push_scan(self, scan: Scan, index: int) -> FlowResult | None:
        result = self.stream.push(scan, f"The scan {self.scan_names[index]}")
        self.last_pushed_index = index
        return result
