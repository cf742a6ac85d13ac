import sys

import pytest

from mink_core.errors import InputError
from mink_core.visualization.display import _probe_display, require_window

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="DISPLAY is used only on Linux")


@pytest.fixture(autouse=True)
def clear_probe_cache():
    """Xvfb reuses display numbers, so a cached success could belong to an earlier server."""
    _probe_display.cache_clear()


def test_require_window_reports_unset_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with pytest.raises(InputError, match=r"no display.*--save"):
        require_window()


def test_require_window_reports_terminated_x_server(start_xvfb):
    server = start_xvfb()
    server.terminate()
    server.wait()
    with pytest.raises(InputError, match=r"Cannot connect.*--save"):
        require_window()


def test_require_window_reports_missing_opengl(start_xvfb):
    start_xvfb("-extension", "GLX")
    with pytest.raises(InputError, match=r"OpenGL.*Mesa.*--save"):
        require_window()


def test_require_window_reports_unloadable_system_library(start_xvfb, monkeypatch, tmp_path):
    start_xvfb()
    (tmp_path / "libGL.so.1").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(InputError, match=r"libGL\.so\.1.*apt install.*--save"):
        require_window()


def test_require_window_reports_missing_open3d(start_xvfb, monkeypatch, tmp_path):
    start_xvfb()
    (tmp_path / "open3d.py").write_text("raise ModuleNotFoundError(\"No module named 'open3d'\")")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match=r"pip install open3d.*aarch64.*--save"):
        require_window()
