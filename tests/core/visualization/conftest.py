import os
import shutil
import subprocess

import pytest


@pytest.fixture
def start_xvfb(monkeypatch):
    """Return a function that starts an Xvfb server for this test and sets DISPLAY to it.

    If Xvfb or xdotool is missing, the test is skipped unless MINK_FLOW_REQUIRE_WINDOW is set.
    """
    if not os.environ.get("MINK_FLOW_REQUIRE_WINDOW") and not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("Xvfb or xdotool is not installed")
    servers = []

    def start_server(*options):
        command = ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "1500x900x24", *options]
        servers.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True))
        monkeypatch.setenv("DISPLAY", f":{int(servers[-1].stdout.readline())}")
        return servers[-1]

    yield start_server
    for server in servers:
        server.terminate()
        server.communicate()
