import subprocess
import sys

import pytest
from typer.testing import CliRunner

from mink_core.cli.app import create_app
from mink_core.errors import InputError


def run_failing_command(error):
    app = create_app("A test.")

    @app.command()
    def raise_error():
        raise error

    return CliRunner().invoke(app, ["raise-error"])


@pytest.mark.parametrize(
    ("error", "expected_stderr"),
    [
        (InputError("[a].bin is empty."), "Error: [a].bin is empty.\n"),
        (PermissionError(13, "Permission denied", "a.bin"), "Error: a.bin: Permission denied.\n"),
    ],
)
def test_app_reports_input_and_os_errors_in_one_line(error, expected_stderr):
    result = run_failing_command(error)
    assert (result.exit_code, result.stdout, result.stderr) == (1, "", expected_stderr)


def test_app_propagates_unexpected_exceptions():
    error = ValueError("a bug")
    assert run_failing_command(error).exception is error


def test_app_collects_young_cycles_without_full_collections():
    script = """
import gc, weakref
from mink_core.cli.app import create_app
app = create_app("A test.")
@app.command()
def allocate_objects():
    def cycle(): pass
    cycle.self_reference, cycle_reference = cycle, weakref.ref(cycle)
    del cycle
    initial_count = gc.get_stats()[2]["collections"]
    live_objects = [[] for _ in range(400_000)]
    print(cycle_reference(), gc.get_stats()[2]["collections"] - initial_count)
app(["allocate-objects"])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None 0\n"


def test_app_logs_to_stderr_without_importing_torch():
    script = """
import logging, sys
import mink_core.config.loading, mink_core.training.settings
from mink_core.cli.app import create_app
app = create_app("A test.")
@app.command()
def log_messages():
    logging.getLogger("mink_core.sparse").info("engine")
    logging.getLogger("mink_flow").warning("careful")
    logging.getLogger("other").info("noise")
    print("torch" in sys.modules)
app(["log-messages"])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("False\n", "engine\nWarning: careful\n")
