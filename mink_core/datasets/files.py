"""A recording with one point file and an optional `.label` file per scan, as in KITTI."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mink_core.datasets.labels import Numbering, attach_label_file
from mink_core.datasets.recording import Recording
from mink_core.io.listing import get_scan_stem
from mink_core.io.scans import read_scan
from mink_core.scan import Scan, ScanPair


@dataclass(frozen=True, eq=False)
class FileRecording(Recording):
    scan_paths: list[Path]
    label_directory: Path | None
    numbering: Numbering

    def read_scan(self, scan_index: int) -> Scan:
        scan = self._read_points(scan_index)
        if self.label_directory is not None:
            scan = attach_label_file(
                scan, get_label_path(self.label_directory, self.scan_paths[scan_index]), self.numbering
            )
        if scan.labels is not None:
            self.numbering.validate_ids(scan.labels, self.scan_paths[scan_index])
        return scan

    def compute_flow(self, pair: ScanPair, source_index: int, target_index: int) -> np.ndarray | None:
        return self.numbering.compute_static_flow(pair)

    def get_scan_name(self, scan_index: int) -> str:
        return self.scan_paths[scan_index].stem

    def _read_points(self, scan_index: int) -> Scan:
        return read_scan(self.scan_paths[scan_index])


def get_label_path(label_directory: Path, scan_path: Path) -> Path:
    """Return the path of the `.label` file that belongs to `scan_path`."""
    return label_directory / f"{get_scan_stem(scan_path)}.label"
