"""SqueezeSeg's range images, the format of GTA-LiDAR and of a labeled subset of KITTI."""

from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from mink_core.config.base import Settings
from mink_core.datasets.dataset import Dataset, LazySequence, UserPath, list_files
from mink_core.datasets.labels import Numbering
from mink_core.errors import InputError
from mink_core.io.scans import translate_read_errors
from mink_core.scan import Scan

SQUEEZESEG = Numbering(foreground=(1, 2, 3), name="SqueezeSeg", valid_ids=range(4))


class SqueezeSegConfig(Settings):
    kind: Literal["squeezeseg"] = "squeezeseg"
    root: UserPath
    split: UserPath | None = None
    """A file that lists the images to use, one per line, such as ImageSet/val.txt."""
    labelled: bool = True

    def open(self) -> Dataset:
        files = list_files(self.root, [".npy"], recursive=True)
        if self.split is not None:
            path_by_name, names = {path.stem: path for path in files}, self.split.read_text("utf-8-sig").split()
            if missing := [name for name in names if name.removesuffix(".npy") not in path_by_name]:
                raise InputError(f"{self.split} lists {missing[0]}, which is not under {self.root}.")
            files = [path_by_name[name.removesuffix(".npy")] for name in names]
        return Dataset(LazySequence(partial(_read_image, use_labels=self.labelled), files), ())


def _read_image(path: Path, use_labels: bool) -> Scan:
    """Read the non-empty pixels. Channels are x, y, z, intensity, range and class; intensity is optional."""
    with translate_read_errors(path):
        image = np.load(path)
    if image.ndim != 3 or image.shape[2] not in (5, 6):
        raise InputError(f"{path} has shape {image.shape}, but a SqueezeSeg image has shape (height, width, 5 or 6).")
    occupied_mask = image[..., :3].any(-1)
    values = image[occupied_mask].astype(np.float32)
    scan = Scan(
        values[:, :3].copy(),
        intensity=values[:, 3].copy() if image.shape[2] == 6 else None,
        pixels=np.argwhere(occupied_mask).astype(np.int16),
    )
    if not use_labels:
        return scan
    SQUEEZESEG.validate_ids(values[:, -1], path)
    return SQUEEZESEG.attach_labels(scan, values[:, -1], path)
