"""Frame sequences for the viewer, from saved labels, a recording or a run's validation data."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import numpy as np

from mink_core.datasets.labels import SEMANTICKITTI, attach_label_file
from mink_core.errors import InputError
from mink_core.io.series import ScanSeries
from mink_core.scan import Scan
from mink_core.sparse.engines import select_engine
from mink_core.training.run_loading import load_network, select_run
from mink_core.visualization.sequence import DATASET_PERIOD_S, FrameSequence
from mink_seg.config import SegmentationRunConfig, create_initial_network
from mink_seg.labels.label_map import LabelMap
from mink_seg.models.semantic import SemanticNetwork
from mink_seg.segmenter import Segmenter
from mink_seg.visualization.modes import SegmentationFrame, list_modes

_WINDOW_TITLE = "mink-seg"

_LabelReader = Callable[[int, Scan], np.ndarray]
"""Maps a scan's index and the scan to its class indices (N,)."""


def build_saved_sequence(
    series: ScanSeries, labels_path: Path, ground_truth_path: Path | None, label_map: LabelMap
) -> FrameSequence:
    """Show the scans with the labels that are stored at `labels_path`."""
    read_predictions = _create_label_reader(labels_path, series, label_map)
    read_ground_truth = _create_label_reader(ground_truth_path, series, label_map) if ground_truth_path else None

    def load_frame(index: int) -> SegmentationFrame:
        scan = series[index]
        predictions = read_predictions(index, scan)
        ground_truth = read_ground_truth(index, scan) if read_ground_truth else None
        return SegmentationFrame(scan.points, label_map.names, predictions, ground_truth)

    modes = list_modes(has_ground_truth=ground_truth_path is not None, has_mask=False)
    return FrameSequence(_WINDOW_TITLE, series.names, load_frame, modes)


def load_segmenter(weights: str, device: str, engine: str, checks: bool, allow_plugins: Collection[str]) -> Segmenter:
    """Like `Segmenter.load`, but `weights` can also be a run directory or a checkpoint."""
    network = load_network(SemanticNetwork, SemanticNetwork.resolve_weights_path(weights), allow_plugins=allow_plugins)
    return Segmenter(network, select_engine(engine, device), checks)


def build_series_sequence(
    series: ScanSeries, segmenter: Segmenter, ground_truth_path: Path | None = None
) -> FrameSequence:
    """Segment each scan when its frame is requested."""
    label_map = segmenter.classes
    read_ground_truth = _create_label_reader(ground_truth_path, series, label_map) if ground_truth_path else None

    def load_frame(index: int) -> SegmentationFrame:
        scan = series[index]
        ground_truth = read_ground_truth(index, scan) if read_ground_truth else None
        return _segment_scan(segmenter, scan, series.get_display_name(index), ground_truth)

    modes = list_modes(has_ground_truth=ground_truth_path is not None, has_mask=segmenter.network.mask is not None)
    return FrameSequence(_WINDOW_TITLE, series.names, load_frame, modes)


def build_validation_sequence(
    config_path: Path | None,
    overrides: list[str],
    weights: str | None,
    device: str,
    engine: str,
    allow_plugins: Collection[str],
) -> FrameSequence:
    """Segment the `validation` data set of a training configuration."""
    run = select_run(SegmentationRunConfig, config_path, weights, overrides, allow_plugins)
    config = run.config
    if config.validation is None:
        raise InputError(f"{run.config_path} has no `validation` data set to display.")
    weights_path = SemanticNetwork.resolve_weights_path(run.weights)
    network = load_network(
        SemanticNetwork, weights_path, partial(create_initial_network, config), allow_plugins=run.allowed_plugins
    )
    segmenter = Segmenter(network, select_engine(config.engine if engine == "auto" else engine, device), checks=False)
    scans = config.validation.open(segmenter.classes)

    def load_frame(index: int) -> SegmentationFrame:
        scan = scans[index]
        return _segment_scan(segmenter, scan, f"Scan {index + 1}", scan.labels)

    names = [f"scan {number}" for number in range(1, len(scans) + 1)]
    modes = list_modes(has_ground_truth=True, has_mask=network.mask is not None)
    return FrameSequence(_WINDOW_TITLE, names, load_frame, modes, DATASET_PERIOD_S)


def _segment_scan(
    segmenter: Segmenter, scan: Scan, scan_name: str, ground_truth: np.ndarray | None
) -> SegmentationFrame:
    predictions = segmenter.classify(scan.points, scan_name)
    compute_keep_probability = partial(segmenter.predict_keep_probabilities, scan.points)
    return SegmentationFrame(scan.points, segmenter.classes.names, predictions, ground_truth, compute_keep_probability)


def _create_label_reader(path: Path, series: ScanSeries, label_map: LabelMap) -> _LabelReader:
    """Read from `path`: one .label file, a directory of files named after the scans, or the parent of `labels/`."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir() and len(series) > 1:
        raise InputError(f"{path} labels one scan, but there are {len(series)}: pass a directory of .label files.")
    label_directory = path / "labels" if (path / "labels").is_dir() else path

    def read_labels(index: int, scan: Scan) -> np.ndarray:
        label_path = label_directory / f"{series.names[index]}.label" if path.is_dir() else path
        label_ids = np.asarray(attach_label_file(scan, label_path, SEMANTICKITTI).labels)
        return label_map.map_ids_to_classes(label_ids, origin=f"The labels in {label_path}")

    return read_labels
