"""One complete run of each command, including start-up."""

from typing import Any

from speed_parts.context import SAMPLE_COUNT, STEP_COUNT, BenchmarkContext, print_table
from speed_parts.subprocesses import measure_command


def run_part(context: BenchmarkContext) -> None:
    commands_by_size = [_build_commands(context, size) for size in context.sizes]
    columns = ["Command", *(f"{size}, {unit}" for size in context.sizes for unit in ("s", "peak MB"))]
    rows = (
        [name, *(value for commands in commands_by_size for value in measure_command(*commands[name]))]
        for name in commands_by_size[0]
    )
    print_table("The command line", columns, rows)


def _build_commands(context: BenchmarkContext, size: str) -> dict[str, list[Any]]:
    scans, output_directory = context.get_scan_directory(size), context.directory / f"{size}_out"
    scan_paths, result_path = sorted(scans.iterdir()), output_directory / "flow.npz"
    device, weights = ["--device", context.device], ["--weights", context.seg_weights]
    backend, sequence = [*device, "--engine", context.engine], f"{len(scan_paths)} scans"
    flow, flow_eval, seg, seg_eval = (
        ["--cfg", context.get_config_path(task, size)] for task in ("flow", "flow_eval", "seg", "seg_eval")
    )
    commands: list[tuple[str, str, list[Any]]] = [
        ("mink-flow predict", "a pair", [*scan_paths[:2], "--out", result_path, *backend]),
        ("mink-flow predict", sequence, [scans, "--out", output_directory / "flow", *backend]),
        *(
            (f"mink-flow predict --export {name}", sequence, [scans, "--out", output_directory / name, *backend])
            for name in ("ply", "mcap")
        ),
        ("mink-flow view", "a saved result to a PNG", [result_path, "--save", output_directory / "flow.png"]),
        ("mink-flow eval", f"{SAMPLE_COUNT} pairs", [*flow_eval, *device]),
        ("mink-flow train", f"{STEP_COUNT} steps", flow),
        ("mink-seg predict", sequence, [scans, "--out", output_directory / "seg", *weights, *backend]),
        ("mink-seg eval", f"{SAMPLE_COUNT} scans", [*seg_eval, *weights, *device]),
        ("mink-seg train", f"{STEP_COUNT} steps", seg),
        ("mink-seg adapt", f"{STEP_COUNT} steps", seg),
    ]
    return {f"`{command}`, {label}": [*command.split(), *arguments] for command, label, arguments in commands}
