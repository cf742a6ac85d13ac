"""The duration of segmentation, evaluation, file input and output, simulation and rendering in the Python API."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import laspy
import numpy as np
from pypcd4 import PointCloud
from timing import measure_median_seconds

from mink_core.io.export.points import write_ply
from mink_core.io.scans import read_scan
from mink_core.simulation import simulate_pair
from mink_core.visualization.rendering import save_panels
from mink_flow import FlowEstimator
from mink_flow.evaluation import Accumulator
from mink_flow.visualization import modes
from mink_flow.visualization.frame import FlowFrame
from mink_seg import Segmenter
from speed_parts.context import BenchmarkContext, print_table
from speed_parts.inputs import SEED, SIMULATOR_CONFIGS

_BUDGET_S = 0.7


def run_part(context: BenchmarkContext) -> None:
    features_by_size = [_build_features(context, size) for size in context.sizes]
    rows = (
        [name, *(1e3 * measure_median_seconds(features[name], _BUDGET_S) for features in features_by_size)]
        for name in features_by_size[0]
    )
    print_table("The Python API, in milliseconds", ["Feature", *context.sizes], rows)


def _build_features(context: BenchmarkContext, size: str) -> dict[str, Callable[[], object]]:
    pair, directory = simulate_pair(SEED, SIMULATOR_CONFIGS[size]), context.directory
    source, target = pair.source.points, pair.target.points
    segmenter = Segmenter.load(context.seg_weights, context.device, context.engine)
    result = FlowEstimator.load(device=context.device, engine=context.engine)(source, target)
    paths = [context.get_scan_directory(size) / "000000.bin", *_write_other_formats(source, directory / size)]
    return {
        "Segment a scan": lambda: segmenter(source),
        "Score a pair's result": lambda: Accumulator().add(pair, result),
        "Save a pair's result": lambda: result.save(directory / "saved.npz"),
        "Simulate a pair": lambda: simulate_pair(SEED, SIMULATOR_CONFIGS[size]),
        **{f"Read a {path.suffix} scan": partial(read_scan, path) for path in paths},
        "Draw a result": lambda: save_panels(
            [modes.build_objects_panel(FlowFrame(source, target, result))], directory / "flow.png"
        ),
    }


def _write_other_formats(points: np.ndarray, stem: Path) -> list[Path]:
    pcd, ply, laz, csv = paths = [stem.with_suffix(suffix) for suffix in (".pcd", ".ply", ".laz", ".csv")]
    PointCloud.from_xyz_points(points).save(pcd)
    write_ply(ply, points, {})
    cloud = laspy.create()
    cloud.xyz = points
    cloud.write(laz)
    np.savetxt(csv, points, "%.4f", ",", header="x,y,z", comments="")
    return paths
