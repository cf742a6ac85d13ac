import importlib
from pathlib import Path

import pytest


@pytest.fixture
def toy(monkeypatch, tmp_path):
    """Return the toy_task module, importable by spawned workers too, and change to a temporary directory."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.chdir(tmp_path)
    return importlib.import_module("toy_task")
