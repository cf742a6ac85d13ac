"""Writes the inputs: simulated drives from held-out seeds, and the configurations that use them."""

from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from mink_core.io.series import open_series
from mink_core.simulation import SimulatorConfig, simulate_sequence
from mink_core.sparse.engines import select_engine
from speed_parts.context import SAMPLE_COUNT, STEP_COUNT, BenchmarkContext

SEED = 800
_PAIR_COUNT = 5
_CITY_SETTINGS = {
    "scene": "city",
    "rate_hz": (10, 10),
    "ego_speed": (5, 12),
    "sensor_frame": True,
    "compensated_share": 1,
}
SIMULATOR_CONFIGS = {
    "small": SimulatorConfig.model_validate(_CITY_SETTINGS | {"sensor": "vlp16", "columns": (1024, 1024)}),
    "large": SimulatorConfig.model_validate(_CITY_SETTINGS | {"sensor": "hdl64", "columns": (2083, 2083)}),
}


def run_part(context: BenchmarkContext) -> None:
    engine = select_engine(context.engine, context.device)
    print(
        f"The `{engine.name}` engine on {engine.device}, torch {torch.__version__}, {torch.get_num_threads()} threads."
    )
    for size in context.sizes:
        simulator_config = SIMULATOR_CONFIGS[size]
        drive = simulate_sequence(SEED, _PAIR_COUNT, simulator_config)
        context.get_scan_directory(size).mkdir()
        for index, scan in enumerate([drive[0].source, *(pair.target for pair in drive)]):
            np.pad(scan.points, ((0, 0), (0, 1))).tofile(context.get_scan_directory(size) / f"{index:06}.bin")
        for task, tree in _build_configs(context, simulator_config).items():
            context.get_config_path(task, size).write_text(yaml.safe_dump(tree))


def read_drive(directory: Path) -> list[np.ndarray]:
    """Return the points (N, 3) of the first _PAIR_COUNT + 1 scans in `directory`."""
    series = open_series([directory])
    return [series[index].points for index in range(min(len(series), _PAIR_COUNT + 1))]


def cycle_forward_and_backward(scans: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Return an infinite sequence in which consecutive scans are also adjacent in `scans`."""
    return cycle([*scans, *scans[-2:0:-1]])


def _build_configs(context: BenchmarkContext, simulator_config: SimulatorConfig) -> dict[str, dict[str, Any]]:
    """Return the configurations by task. A step takes one full scan or pair, and only `*_eval` has validation data."""
    cache, simulator = str(context.directory / "cache"), simulator_config.model_dump(mode="json")
    data = {"kind": "simulator", "count": SAMPLE_COUNT, "first_seed": SEED, "cache": cache, "simulator": simulator}
    train = {"steps": STEP_COUNT, "device": context.device, "runs_folder": str(context.directory / "runs")}
    flow = {"engine": context.engine, "data": [{"dataset": data}], "train": train, "start_from": "default"}
    seg = flow | {"classes": "semantickitti19", "start_from": context.seg_weights}
    return {
        "flow": flow,
        "flow_eval": flow | {"validation": data},
        "seg": seg | {"target": data | {"first_seed": SEED + SAMPLE_COUNT}},
        "seg_eval": seg | {"validation": {"dataset": data}},
    }
