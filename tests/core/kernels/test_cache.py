"""The kernel cache of a read-only installation. A file at a cache directory's path blocks it for root too."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import mink_core

SCRIPT = """
import numpy as np
from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.preprocessing.ground_height import _subtract_ground

points = transform_points(make_yaw_transform(0, (0, 0, 2)), np.zeros((1, 3), np.float32))
heights = np.empty(1, np.float32)
_subtract_ground(1, points, np.zeros(1, np.int64), 12, np.full(144, 0.5, np.float32), heights=heights)
print("height", heights[0])
"""


@pytest.fixture
def run_in_read_only_installation(tmp_path):
    """Return a function that runs a host function and an element kernel, and returns the output with Numba's log."""
    package = shutil.copytree(
        Path(mink_core.__file__).parent, tmp_path / "mink_core", ignore=lambda *_: ["__pycache__"]
    )
    for path in list(package.rglob("__init__.py")):
        path.with_name("__pycache__").touch()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    return lambda: subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True)


def test_kernels_are_cached_in_user_directory_if_installation_is_read_only(run_in_read_only_installation):
    outputs = [run_in_read_only_installation() for _ in range(2)]
    assert [output.count("data loaded") for output in outputs] == [0, 2]
    assert all("height 1.5" in output for output in outputs)


def test_kernels_run_without_writable_cache(run_in_read_only_installation, tmp_path):
    (tmp_path / "cache").touch()
    assert run_in_read_only_installation() == "height 1.5\n"
