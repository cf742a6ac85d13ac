"""Checks a GPU: each stage of each engine against the CPU, a short training run, and the benchmark."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

from gpu_check.report import Report
from typer import Option

from mink_core.cli.app import create_app
from mink_core.errors import InputError

if TYPE_CHECKING:  # `--help` imports neither torch nor NumPy.
    import numpy as np

    from mink_core.scan import ScanPair
    from mink_core.sparse.engines import Engine

REPOSITORY_ROOT = Path(__file__).parents[1]
ENGINE_NAMES = ("builtin", "minkowski")
STREAM_PAIR_COUNT = 2

app = create_app(__doc__)


@app.command("check")
def check_device(
    scan: Annotated[Path | None, Option(help="A real scan for the benchmark; a simulated one by default.")] = None,
    device: Annotated[str, Option(help="`cpu` tests the check itself, with padded mode on the CPU.")] = "cuda",
    engine_names: Annotated[
        list[str] | None, Option("--engine", help="Require this engine. Repeatable; all installed ones by default.")
    ] = None,
    sensor: Annotated[str, Option(help="The simulated sensor of the compared scans.")] = "hdl64",
    training: Annotated[bool, Option(help="Run a short training on each engine.")] = True,
    benchmark: Annotated[bool, Option(help="Print the benchmark.")] = True,
) -> None:
    """Compare a device with the CPU. Every check runs, and the exit code is 1 if any of them fails."""
    from mink_core.device import select_device
    from mink_core.simulation import SimulatorConfig, simulate_sequence

    select_device(device)
    config = SimulatorConfig.model_validate({"sensor": sensor, "scene": "city", "rate_hz": (10, 10)})
    report, pairs = Report(), simulate_sequence(0, STREAM_PAIR_COUNT, config)
    engines = select_engines(report, engine_names, device)
    compare_engines(report, engines, pairs)
    if training:
        report.print_header("Training")
        for engine in engines:
            run_training(report, engine)
    if benchmark and engines:
        run_benchmarks(report, engines, scan, pairs[0].source.points)
    if report.failed_checks:
        raise InputError(f"These checks failed on {device}: {'; '.join(report.failed_checks)}.")
    print(f"\nAll checks passed on {device} for: {', '.join(engine.name for engine in engines)}.")


def select_engines(report: Report, required_names: list[str] | None, device: str) -> list["Engine"]:
    """Return the available engines. An unavailable one is a failure only if it is in `required_names`."""
    from mink_core.sparse.engines import select_engine

    engines = []
    for name in required_names or ENGINE_NAMES:
        try:
            engines.append(select_engine(name, device))
        except InputError as error:
            print(f"The {name} engine is not checked: {error}")
            if required_names:
                report.failed_checks.append(f"{name}: availability")
    return engines


def compare_engines(report: Report, engines: list["Engine"], pairs: list["ScanPair"]) -> None:
    from gpu_check.stages import compare_stages, compute_stage_inputs
    from gpu_check.stream import compare_stream

    from mink_core.kernels import is_cuda_target_available
    from mink_flow import FlowEstimator

    if not engines:
        return
    reference = FlowEstimator.load(device="cpu", engine="builtin")
    scans, dt = [pairs[0].source.points, *(pair.target.points for pair in pairs)], pairs[0].dt
    inputs, expected = compute_stage_inputs(reference, pairs[0]), list(reference.stream(scans, dt))
    for engine in engines:
        # Without numba-cuda the kernels run on the host, which a CUDA graph cannot capture.
        supports_padding = engine.device.type != "cuda" or is_cuda_target_available()
        report.print_header(f"The {engine.name} engine on {engine.device} against the CPU")
        with report.record_exception(f"{engine.name}: loading"):
            estimator = FlowEstimator.load(device=engine.device, engine=engine.name)
            for is_padded in (False, True) if supports_padding else (False,):
                compare_stages(report, estimator, reference, inputs, is_padded)
                compare_stream(report, estimator, scans, dt, expected, is_padded)


def run_training(report: Report, engine: "Engine") -> None:
    with TemporaryDirectory() as directory:
        overrides = [f"engine={engine.name}", f"train.device={engine.device.type}", f"train.runs_folder={directory}"]
        overrides += ["train.steps=20", "train.batch_size=2", "train.mixed_precision=true", "validation.count=2"]
        config_path = REPOSITORY_ROOT / "configs/flow/quickstart.yaml"
        exit_code = run_script("tools/train_flow.py", "--cfg", config_path, *overrides)
    report.add_measurement(f"{engine.name}: training", "exit code", abs(exit_code), 0)


def run_benchmarks(report: Report, engines: list["Engine"], scan_path: Path | None, points: "np.ndarray") -> None:
    """`points` (N, 3) are the backbone's input if `scan_path` is None."""
    import numpy as np

    device_options = ["--device", str(engines[0].device)]
    with TemporaryDirectory() as directory:
        if scan_path is None:
            np.save(scan_path := Path(directory, "scan.npy"), points)
        engine_options = [f"--only={engine.name}" for engine in engines]
        if run_script("benchmarks/backbone.py", scan_path, *device_options, *engine_options):
            report.failed_checks.append("backbone benchmark")
    for engine in engines:
        options = ["--only=stages", "--only=flow_training", f"--engine={engine.name}", "--batch-size=8", "--workers=4"]
        if run_script("benchmarks/speed.py", *device_options, *options):
            report.failed_checks.append(f"{engine.name}: speed benchmark")


def run_script(script: str, *arguments: str | Path) -> int:
    """Run a script of this repository, and return its exit code."""
    sys.stdout.flush()
    return subprocess.call([sys.executable, REPOSITORY_ROOT / script, *arguments])


if __name__ == "__main__":
    app(["check", *sys.argv[1:]])
