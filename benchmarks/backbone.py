"""Times one U-Net on each sparse engine, from voxelization on, including the kernel maps.

    python benchmarks/backbone.py SCAN.bin [--device cuda]

Each case runs in a new process, so that its peak memory is measured separately.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer
from rich.console import Console
from rich.table import Table
from timing import get_peak_megabytes, measure_median_seconds, run_in_new_process

from mink_core.io.scans import read_scan
from mink_core.nn.backbone import MINKUNET34, Backbone, BackboneConfig
from mink_core.nn.layers import Convolution
from mink_core.ops.voxels import voxelize_points
from mink_core.preprocessing.voxel_scan import INPUT_CHANNELS
from mink_core.sparse.builtin.coordinate_map import BuiltinCoordinateMap
from mink_core.sparse.builtin.pair_lists import PairLists
from mink_core.sparse.coordinate_map import SparseTensor
from mink_core.sparse.engines import select_engine

NETWORKS = {"shipped": (BackboneConfig(), 0.2), "minkunet34": (MINKUNET34, 0.1)}
PACKAGES_BY_ENGINE = {"builtin": "mink_core", "minkowski": "MinkowskiEngine", "spconv": "spconv"}


def resize_cloud(points: np.ndarray, count: int) -> np.ndarray:
    """Return `count` points in sweep order: a random subset of `points` (N, 3), tiled along x if `count` exceeds N."""
    copies = [points + np.array([200 * index, 0, 0], np.float32) for index in range(-(-count // len(points)))]
    cloud = np.concatenate(copies)
    return cloud[np.sort(np.random.default_rng(0).permutation(len(cloud))[:count])]


def build_backbone(network: str, engine: str, device: str) -> tuple[Backbone, Callable[[np.ndarray], torch.Tensor]]:
    config, voxel_size = NETWORKS[network]
    torch.manual_seed(0)
    backbone = Backbone(INPUT_CHANNELS, config).to(device).eval()
    if engine == "spconv":
        import spconv_engine

        create_tensor: Any = spconv_engine.convert_backbone(backbone, device)
    else:
        create_tensor = select_engine(engine, device).create_tensor

    def forward(points: np.ndarray) -> torch.Tensor:
        voxels = voxelize_points(torch.from_numpy(points), torch.zeros(len(points), dtype=torch.int64), voxel_size)
        features = torch.from_numpy(np.tile(np.sin(voxels.centroids.numpy()), 2))
        return backbone(create_tensor([voxels.groups.keys.numpy()], features)).features

    return backbone, forward


def measure_engine(
    network: str, engine: str, device: str, points: np.ndarray, training: bool
) -> tuple[float, float, float]:
    """Return the median seconds, the peak megabytes, and the output's mean norm, which must agree between engines."""
    backbone, forward = build_backbone(network, engine, device)
    optimizer = torch.optim.AdamW(backbone.train(training).parameters(), lr=0, fused=True) if training else None
    norms = []

    def run_step() -> None:
        with torch.set_grad_enabled(training):
            norm = torch.linalg.vector_norm(forward(points), dim=1).mean()
        if optimizer:
            norm.backward()
            optimizer.step()
            optimizer.zero_grad()
        norms.append(norm.item())

    seconds = measure_median_seconds(run_step)
    return seconds, get_peak_megabytes() if device == "cpu" else torch.cuda.max_memory_allocated() / 1e6, norms[0]


def count_forward_gflop(network: str, points: np.ndarray) -> float:
    """Count only the products with an occupied neighbor."""
    backbone, forward = build_backbone(network, "builtin", "cpu")
    product_counts = []

    def count_products(layer: Convolution, inputs: tuple[SparseTensor], output: SparseTensor) -> None:
        fine_map = (inputs[0] if layer.direction == "down" else output).coordinate_map
        assert isinstance(fine_map, BuiltinCoordinateMap)
        kernel_map = fine_map.get_kernel_map(layer.size, layer.direction, uses_pair_lists=True)
        assert isinstance(kernel_map, PairLists)
        product_counts.append(int(kernel_map.pairs.counts.sum()) * layer.kernel.shape[-2] * layer.kernel.shape[-1])

    for layer in backbone.modules():
        if isinstance(layer, Convolution):
            layer.register_forward_hook(count_products)
    with torch.no_grad():
        forward(points)
    return 2 * sum(product_counts) / 1e9


def main(
    scan: Annotated[Path, typer.Argument(help="A real scan of about 120k points.")],
    device: str = "cpu",
    network: Annotated[list[str] | None, typer.Option(help="shipped or minkunet34; both by default.")] = None,
    points: Annotated[list[int] | None, typer.Option(help="8k, 120k and 1.2M by default.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Engines; all that are installed by default.")] = None,
    train_up_to: Annotated[float, typer.Option(help="Also time training up to this forward GFLOP.")] = 500,
) -> None:
    columns = "Network", "Points", "Engine", "Forward ms", "GFLOP/s", "Peak MB", "Training ms", "Peak MB"
    table, cloud = Table(*columns), read_scan(scan).points
    installed = [name for name, package in PACKAGES_BY_ENGINE.items() if find_spec(package)]
    engines = only or [name for name in installed if name != "spconv" or device == "cpu"]
    for name in network or NETWORKS:
        for count in points or (8_000, 120_000, 1_200_000):
            sample = resize_cloud(cloud, count)
            gflop, norms = count_forward_gflop(name, sample), []
            for engine in engines:
                seconds, peak_megabytes, norm = run_in_new_process(measure_engine, name, engine, device, sample, False)
                norms.append(norm)
                row = [
                    name,
                    f"{count:,}",
                    engine,
                    f"{1e3 * seconds:.1f}",
                    f"{gflop / seconds:.0f}",
                    f"{peak_megabytes:.0f}",
                ]
                if engine != "spconv" and gflop <= train_up_to:  # spconv has no backward pass on the CPU.
                    seconds, peak_megabytes, _ = run_in_new_process(measure_engine, name, engine, device, sample, True)
                    row += [f"{1e3 * seconds:.1f}", f"{peak_megabytes:.0f}"]
                table.add_row(*row)
                print(*row, sep="  ", flush=True)
            np.testing.assert_allclose(norms, norms[0], rtol=1e-3, err_msg="The engines disagree.")
            table.add_section()
    matrix = torch.randn(2048, 2048, device=device)
    dense_gflops = 2 * 2048**3 / 1e9 / measure_median_seconds(lambda: (matrix @ matrix)[0, 0].item())
    table.caption = (
        f"{device}, {torch.get_num_threads()} threads. A dense product in torch reaches {dense_gflops:.0f} GFLOP/s."
    )
    Console(width=120).print(table)


if __name__ == "__main__":
    typer.run(main)
