import sys
from pathlib import Path

import pytest

from mink_core.config.base import Settings
from mink_core.config.plugins import Pluggable, Plugin, find_import_paths
from mink_core.datasets import DatasetConfig
from mink_core.errors import InputError
from mink_core.nn.backbone import BackboneConfig, create_backbone
from mink_core.training.config import load_config, save_config

MODULE = """
from __future__ import annotations
from abc import ABC, abstractmethod
from pathlib import Path
from mink_core.datasets import Dataset
from mink_core.nn.backbone import BackboneModule

class Recorder(BackboneModule):
    out_channels = 4

    def __init__(self, in_channels, width: int = 1, path: Path | None = None, sizes: tuple[float, ...] = (), note=None):
        super().__init__()
        self.arguments = in_channels, width, path, sizes, note

class WithoutChannels(BackboneModule):
    def __init__(self, in_channels, **options):
        super().__init__()

class Incomplete(BackboneModule, ABC):
    @abstractmethod
    def forward(self, x): ...

def return_list(*arguments):
    return []

def open_numbers():
    return Dataset([1], [])

def open_iterator():
    return Dataset([], iter([]))

CONSTANT = 3
"""


class Config(Settings):
    backbone: Pluggable[BackboneConfig] = BackboneConfig()
    dataset: DatasetConfig | None = None


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("user_module.py").write_text(MODULE)
    Path("broken_module.py").write_text("import absent_dependency")
    yield
    sys.modules.pop("user_module", None)


def test_configuration_round_trips_without_import_and_options_take_annotated_types():
    Path("a.yaml").write_text(
        "backbone: {plugin: 'user_module:Recorder', options: {width: 8, path: ~/a, sizes: [1, 2e-1], note: '08'}}\n"
        "dataset: {plugin: 'other:open', options: {inner: {plugin: 'nested:Name'}}}"
    )
    config = load_config(Config, "a.yaml", ["backbone.options.width=16"])
    save_config(config, Path("b.yaml"))
    assert load_config(Config, "b.yaml") == config
    assert find_import_paths(config) == {"user_module:Recorder", "other:open", "nested:Name"}
    assert "user_module" not in sys.modules
    assert create_backbone(5, config.backbone).arguments == (5, 16, Path.home() / "a", (1.0, 0.2), "08")


def test_changing_plugin_or_kind_replaces_section():
    Path("a.yaml").write_text("backbone: {stem_width: 8}\ndataset: {plugin: 'a:b', options: {count: 1}}")
    config = load_config(Config, "a.yaml", ["backbone.plugin=c:d", "dataset.plugin=e:f"])
    assert (config.backbone, config.dataset.options) == (Plugin(plugin="c:d"), {})
    assert load_config(Config, "a.yaml", ["dataset={kind: av2, root: data}"]).dataset.kind == "av2"


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{plugin: user_module.Recorder}", "backbone.plugin: .* not an import path"),
        ("{plugin: 'user_module:Recorder', width: 2}", "backbone.width is not a setting"),
        ("{plugin: 'absent:Name'}", "No module named 'absent'"),
        ("{plugin: 'broken_module:Name'}", "No module named 'absent_dependency'"),
        ("{plugin: 'user_module:Absent'}", "has no attribute 'Absent'"),
        ("{plugin: 'user_module:Dataset'}", "must be a subclass of mink_core.nn.backbone.BackboneModule"),
        ("{plugin: 'user_module:Incomplete'}", "does not implement forward"),
        ("{plugin: 'user_module:CONSTANT'}", "must be a subclass"),
        ("{plugin: 'user_module:return_list'}", "returned the type list"),
        ("{plugin: 'user_module:WithoutChannels', options: {any_name: 1}}", "out_channels=None"),
        ("{plugin: 'user_module:Recorder', options: {widht: 2}}", "unexpected keyword argument 'widht'"),
        ("{plugin: 'user_module:Recorder', options: {in_channels: 2}}", "multiple values"),
        (
            "{plugin: 'user_module:Recorder', options: {width: wide}}",
            "options of user_module:Recorder: width is 'wide'",
        ),
    ],
)
def test_invalid_backbone_plugin_is_reported(section, message):
    with pytest.raises(InputError, match=message):
        create_backbone(5, load_config(Config, None, [f"backbone={section}"]).backbone)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("return_list", "returned the type list"),
        ("open_numbers", "scans .* items of type int"),
        ("open_iterator", "pairs .* type list_iterator"),
    ],
)
def test_invalid_dataset_plugin_is_reported(name, message):
    with pytest.raises(InputError, match=message):
        load_config(Config, None, [f"dataset.plugin=user_module:{name}"]).dataset.open()
