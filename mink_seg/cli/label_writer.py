"""The output of `mink-seg predict`: one label id per point, in the order of the scan file."""

from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyParseError

from mink_core.cli.output_files import compute_file_digest
from mink_core.cli.prediction_job import PredictionJob
from mink_core.errors import InputError
from mink_core.io.export.points import PLY_COMMENT, write_labels, write_ply
from mink_core.io.series import ScanSeries
from mink_core.scan import Scan
from mink_seg.cli.options import SegmenterOptions
from mink_seg.labels.label_map import LabelMap
from mink_seg.models.semantic import SemanticNetwork


def validate_output_file(series: ScanSeries, path: Path, expected_suffix: str, overwrite: bool) -> None:
    """Raise InputError unless the labels of `series` can be written to the single file `path`."""
    if len(series) != 1:
        raise InputError(f"There are {len(series)} scans, so --out must name a directory, not {path}.")
    if path.suffix.lower() != expected_suffix:
        raise InputError(f"With this --format, --out must name a directory or a {expected_suffix} file, not {path}.")
    if path.exists() and any(path.samefile(file) for file in series.files or ()):
        raise InputError(f"--out {path} is the scan itself; choose another filename.")
    # A label file has no header, so a prediction cannot be distinguished from ground truth.
    if (path.exists() or path.is_symlink()) and not overwrite:
        raise InputError(f"{path} exists; choose another --out, or add --overwrite.")


class LabelWriter:
    """Segments scans and writes their labels in `label_format`: label, lidarseg or ply."""

    def __init__(self, model: SegmenterOptions, label_format: str) -> None:
        self.segmenter, self._model, self._format = model.load_segmenter(), model, str(label_format)
        classes = self.segmenter.classes
        if label_format == "lidarseg":
            nuscenes = classes if "nuscenes" in classes.numberings else LabelMap.load("nuscenes13")
            self._label_ids = nuscenes.map_classes_to_ids(classes.build_translation(nuscenes), "nuscenes")
            self._dtype = "u1"
        else:
            self._label_ids = classes.map_classes_to_ids(classes.build_translation(classes))
            self._dtype = "<u4"

    def write_scan(self, scan: Scan, display_name: str, path: Path) -> None:
        labels = self._label_ids[self.segmenter.classify(scan, display_name)]
        if self._format == "ply":
            write_ply(path, scan.points, {"label": labels}, PLY_COMMENT)
        else:
            write_labels(path, labels, self._dtype)

    def write_sequence(self, job: PredictionJob) -> None:
        def process_scan(scan_index: int, scan: Scan) -> None:
            with job.write_result(job.series.names[scan_index]) as path:
                self.write_scan(scan, job.series.get_display_name(scan_index), path)

        weights_digest = compute_file_digest(SemanticNetwork.resolve_weights_path(self._model.weights))
        settings = {"weights": weights_digest, "format": self._format, "checks": self._model.checks}
        job.prepare(settings, self._has_all_labels)
        job.process_scans(process_scan)
        job.finish()
        job.require_usable_scans(1)

    def _has_all_labels(self, path: Path, scan: Scan) -> bool:
        if self._format != "ply":
            return path.stat().st_size == len(scan.points) * np.dtype(self._dtype).itemsize
        try:
            return PlyData.read(path)["vertex"].count == np.isfinite(scan.points).all(1).sum()
        except (PlyParseError, KeyError, ValueError):
            return False
