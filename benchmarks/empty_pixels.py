"""Measures the fraction of empty range-image pixels in a data set, with each projection.

python benchmarks/empty_pixels.py [--fov DEGREES] 'target={kind: squeezeseg, root: DIRECTORY}' [model.KEY=VALUE ...]
"""

from typing import Annotated

import numpy as np
import typer

from mink_core.config.base import Settings
from mink_core.datasets import DatasetConfig
from mink_core.training.config import load_config
from mink_seg.models.range_image import RangeImageConfig
from mink_seg.training.samples import preprocess_labeled_scan


class EmptyPixelsConfig(Settings):
    target: DatasetConfig
    model: RangeImageConfig = RangeImageConfig()


def main(
    overrides: Annotated[list[str], typer.Argument(help="The data set and the image geometry, as key.sub=value.")],
    fov_deg: Annotated[float, typer.Option("--fov", min=1, max=360, help="Horizontal field of view.")] = 360,
) -> None:
    config = load_config(EmptyPixelsConfig, None, overrides)
    models = [config.model.model_copy(update={"projection": name}) for name in ("spherical", "sensor")]
    cell_counts = [
        [len(model.project_points(scan.points, scan.pixels).cells.keys) for model in models]
        for scan in map(preprocess_labeled_scan, config.target.open().scans)
    ]
    pixel_count = config.model.rows * config.model.columns * fov_deg / 360
    for model, mean_cell_count in zip(models, np.mean(cell_counts, axis=0), strict=True):
        print(f"{model.projection}: {1 - mean_cell_count / pixel_count:.1%} empty in {len(cell_counts)} scans")


if __name__ == "__main__":
    typer.run(main)
