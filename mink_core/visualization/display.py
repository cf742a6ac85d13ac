"""Check that a window can open. Without a working display, Open3D may crash or render off screen indefinitely."""

import os
import subprocess
import sys
from functools import cache

from mink_core.errors import InputError

_SYSTEM_PACKAGES = "libegl1 libgl1 libgl1-mesa-dri libgomp1 libidn2-0 libusb-1.0-0 libx11-6"
_SAVE_HINT = "or render to a file with `view --save picture.png`"
_PROBE_TIMEOUT_S = 120

_X11_PROBE = """
import ctypes
open_display = ctypes.CDLL("libX11.so.6").XOpenDisplay
open_display.restype = ctypes.c_void_p
if not open_display(None):
    raise ConnectionError
"""
_WINDOW_PROBE = "from mink_core.visualization.window import open_hidden_window; open_hidden_window()"


def require_window() -> None:
    """Raise InputError, with the cause and its remedy, if an Open3D window cannot open."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        raise InputError(
            f"There is no display for a window (DISPLAY is not set): use a desktop or `ssh -X`, {_SAVE_HINT}."
        )
    _probe_display(os.environ.get("DISPLAY"))


@cache
def _probe_display(display: str | None) -> None:
    """Open a hidden window in a subprocess, because a faulty graphics driver can crash the process."""
    script = _X11_PROBE + _WINDOW_PROBE if sys.platform == "linux" else _WINDOW_PROBE
    # With -P and PYTHONPATH, the subprocess imports from this process's sys.path and not from the working directory.
    command, environment = [sys.executable, "-P", "-c", script], os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        probe = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_PROBE_TIMEOUT_S)
        if probe.returncode == 0:
            return
        exception_name, _, cause = probe.stderr.strip().rpartition("\n")[2].partition(": ")
    except subprocess.TimeoutExpired:
        exception_name, cause = "ConnectionError", ""
    if exception_name == "ConnectionError":
        raise InputError(
            f"Cannot connect to the X server at DISPLAY={display}: "
            f"check DISPLAY and `xhost`, or reconnect with `ssh -X`, {_SAVE_HINT}."
        )
    if exception_name == "ModuleNotFoundError":
        raise InputError(
            f"The window requires Open3D ({cause}): run `pip install open3d`, "
            f"which on Linux aarch64 requires glibc 2.35 (Ubuntu 22.04) or newer, {_SAVE_HINT}."
        )
    if exception_name in ("ImportError", "OSError"):
        raise InputError(
            f"Open3D cannot load a system library ({cause}): "
            f"on Debian or Ubuntu run `apt install {_SYSTEM_PACKAGES}`, {_SAVE_HINT}."
        )
    raise InputError(
        "Open3D could not create an OpenGL 3.3 window on this display: install Mesa (`apt install libgl1-mesa-dri`) "
        f"and set LIBGL_ALWAYS_SOFTWARE=1, {_SAVE_HINT}."
    )
