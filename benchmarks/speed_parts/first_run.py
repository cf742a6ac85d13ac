"""The compile time of the first run after installation."""

from tempfile import TemporaryDirectory

from speed_parts.context import BenchmarkContext, print_table
from speed_parts.startup import build_predict_command
from speed_parts.subprocesses import measure_command


def run_part(context: BenchmarkContext) -> None:
    name, scan_directory = context.drives.popitem()
    command = build_predict_command(context, scan_directory)
    with TemporaryDirectory() as cache_directory:
        environment = dict.fromkeys(("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"), cache_directory)
        first, second = (measure_command(*command, environment=environment) for _ in range(2))
    rows = [("Empty cache", *first), ("Filled cache", *second), ("Compilation", first[0] - second[0], "")]
    print_table(f"`mink-flow predict` on a {name} pair", ["Run", "Seconds", "Peak MB"], rows)
