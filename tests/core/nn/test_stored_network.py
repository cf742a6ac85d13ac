from pathlib import Path

import pytest
from torch import nn

from mink_core.config.base import Settings
from mink_core.errors import InputError
from mink_core.nn.stored_network import StoredNetwork


class LinearConfig(Settings):
    width: int = 1


class LinearNetwork(StoredNetwork):
    KIND, CONFIG = "linear", LinearConfig

    def __init__(self, config):
        super().__init__(config)
        self.linear = nn.Linear(2, config.width)


@pytest.fixture(autouse=True)
def weights_files(tmp_path, monkeypatch):
    """Write shipped weights named `default` (width 3), and ~/default (width 4) in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(LinearNetwork, "SHIPPED_WEIGHTS_DIRECTORY", tmp_path / "shipped")
    LinearNetwork(LinearConfig(width=3)).save(tmp_path / "shipped/default.safetensors")
    LinearNetwork(LinearConfig(width=4)).save(tmp_path / "default")


@pytest.mark.parametrize(
    ("name_or_path", "expected_width"), [("default", 3), (Path("default"), 3), ("./default", 4), ("~/default", 4)]
)
def test_from_file_resolves_shipped_name_and_home_directory(name_or_path, expected_width):
    assert LinearNetwork.from_file(name_or_path).config.width == expected_width


def test_from_file_reports_parameter_whose_shape_changed():
    with pytest.raises(InputError, match=r"do not fit the network's configuration: size mismatch for linear\.weight"):
        LinearNetwork.from_file("default", {"width": 5})
