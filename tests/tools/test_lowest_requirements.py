import subprocess
import sys
from pathlib import Path

SCRIPT_PATH = Path(__file__).parents[2] / ".ci" / "print_lowest_requirements.py"
PYPROJECT = """
[project]
dependencies = ["a[x]>=1.2", "b>=3; python_version >= '3.11'"]
optional-dependencies = { test = ["c>=4.5.6"], unbounded = ["d; python_version >= '3.11'"] }
"""


def run_script(directory, *extras):
    (directory / "pyproject.toml").write_text(PYPROJECT)
    return subprocess.run([sys.executable, SCRIPT_PATH, *extras], cwd=directory, capture_output=True, text=True)


def test_script_pins_lower_bounds_and_keeps_extras_and_markers(tmp_path):
    assert run_script(tmp_path, "test").stdout.splitlines() == [
        "a[x]==1.2",
        "b==3; python_version >= '3.11'",
        "c==4.5.6",
    ]


def test_script_rejects_requirement_without_lower_bound(tmp_path):
    process = run_script(tmp_path, "unbounded")
    assert process.returncode == 1
    assert "has no lower bound" in process.stderr
