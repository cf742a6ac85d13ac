from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import Field, model_validator

from mink_core.config.base import Settings
from mink_core.errors import InputError
from mink_core.training.config import load_config, save_config
from mink_core.training.settings import RunConfig


class SimulatorConfig(Settings):
    kind: Literal["simulator"] = "simulator"
    beams: Literal[16, 64] = 64


class KittiConfig(Settings):
    kind: Literal["kitti"] = "kitti"
    root: Path
    sequences: tuple[str, ...] = ("00",)


DataConfig = Annotated[SimulatorConfig | KittiConfig, Field(discriminator="kind")]


class NetworkConfig(Settings):
    widths: tuple[int, ...] = (8, 16)
    depth: int = 1
    crop: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _check_crop_order(self):
        if self.crop and self.crop[0] > self.crop[1]:
            raise ValueError("crop must run from near to far")
        return self


class ExampleRunConfig(RunConfig):
    data: tuple[DataConfig, ...] = (SimulatorConfig(),)
    validation: DataConfig | None = None
    network: NetworkConfig = NetworkConfig(depth=3)
    class_weights: dict[int, float] = Field(default_factory=dict)
    note: str = ""


@pytest.fixture
def load_yaml(tmp_path):
    def write_and_load_yaml(text, *overrides):
        (tmp_path / "run.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(ExampleRunConfig, tmp_path / "run.yaml", overrides)

    return write_and_load_yaml


def test_load_config_coerces_scalars_to_field_types_and_round_trips(load_yaml, tmp_path):
    config = load_yaml(
        "train: {learning_rate: 1e-3, steps: 2e4, seed: 010, reuse: 1_000, mixed_precision: yes}\n"
        "data:\n- {kind: kitti, root: ~/kitti, sequences: [00, 08, 010, 1.10, no]}\n- {kind: simulator, beams: '16'}\n"
        "class_weights: {10: .5}\nnote: 2024-01-02\nvalidation: ~\n"
    )
    train_config = config.train
    assert (train_config.learning_rate, train_config.steps) == (0.001, 20000)
    assert (train_config.seed, train_config.reuse) == (10, 1000)
    assert train_config.mixed_precision
    kitti = KittiConfig(root=Path.home() / "kitti", sequences=("00", "08", "010", "1.10", "no"))
    assert config.data == (kitti, SimulatorConfig(beams=16))
    assert (config.class_weights, config.note, config.validation) == ({10: 0.5}, "2024-01-02", None)
    save_config(config, tmp_path / "saved.yaml")
    assert load_config(ExampleRunConfig, tmp_path / "saved.yaml") == config


def test_load_config_merges_file_over_its_bases(load_yaml, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/a.yaml").write_text("train: {steps: 1, seed: 1}\nvalidation: {kind: kitti, root: /a}")
    (tmp_path / "shared/b.yaml").write_text("base: a.yaml\ntrain: {steps: 2}\nnetwork: {widths: [1, 2, 3]}")
    config = load_yaml("base: shared/b.yaml\nnetwork: {widths: [4]}\nvalidation: {kind: simulator}")
    assert (config.train.steps, config.train.seed, config.network.widths) == (2, 1, (4,))
    assert config.validation == SimulatorConfig()


def test_load_config_falls_back_to_shipped_file_under_configs(load_yaml, tmp_path, monkeypatch):
    monkeypatch.setattr("mink_core.config.tree._PACKAGE_DIRECTORY", package := tmp_path / "package")
    monkeypatch.chdir(tmp_path)
    (package / "configs").mkdir(parents=True)
    (package / "configs/a.yaml").write_text("base: b.yaml")
    (package / "configs/b.yaml").write_text("note: shipped")
    assert load_config(ExampleRunConfig, "configs/a.yaml").note == load_yaml("base: configs/a.yaml").note == "shipped"
    with pytest.raises(InputError, match=r"no configuration file at configs/c\.yaml"):
        load_config(ExampleRunConfig, "configs/c.yaml")
    Path("configs").mkdir()
    Path("configs/a.yaml").write_text("note: local")
    assert load_config(ExampleRunConfig, "configs/a.yaml").note == load_yaml("base: configs/a.yaml").note == "local"


def test_overrides_index_lists_and_preserve_strings(load_yaml):
    overrides = ["data.0.root=/x #1: y=z", "data.0.sequences=[08, 010]", "data.0.sequences.0=00", "note='null'"]
    config = load_yaml("data: [{kind: kitti, root: /a}]\ntrain: {reuse: 5}", *overrides, "train.reuse=null")
    assert config.data == (KittiConfig(root=Path("/x #1: y=z"), sequences=("00", "010")),)
    assert (config.note, config.train.reuse) == ("null", None)


def test_setting_one_key_keeps_remaining_defaults(load_yaml):
    config = load_yaml("network: {crop: [1, 2]}", "network.widths.1=32", "data.0.beams=16")
    assert config.network == NetworkConfig(widths=(8, 32), depth=3, crop=(1, 2))
    assert config.data == (SimulatorConfig(beams=16),)


def test_override_changes_only_one_alias_of_yaml_anchor(load_yaml):
    config = load_yaml("data: [&a {kind: kitti, root: /a}, {<<: *a, root: /b}]\nvalidation: *a", "validation.root=/c")
    assert [str(data.root) for data in (*config.data, config.validation)] == ["/a", "/b", "/c"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_config_reads_byte_order_marks_and_crlf(load_yaml, encoding):
    assert load_yaml("note: é\r\ntrain:\r\n  steps: 3\r\n".encode(encoding)) == load_yaml("note: é\ntrain: {steps: 3}")


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("trian: {}", None, "trian is not a setting; the nearest is train."),
        ("{}", "train.lr=1", "train.lr is not a setting; the nearest is train.learning_rate."),
        ("{}", "steps=1", "steps is not a setting; the nearest is train.steps."),
        ("bsae: a.yaml", None, "the nearest is base."),
        ("data: [{kind: kitti, rot: /}]", None, "data.0.rot is not a setting; the nearest is data.0.root."),
        ("validation: {knd: kitti}", None, "the nearest is validation.kind."),
        ("data: [{kind: kiti}]", None, "data.0.kind cannot be 'kiti'; the nearest of simulator, kitti is kitti."),
        ("data: [{root: /}]", None, "data.0.kind is missing; it must be one of simulator, kitti."),
        ("data: [{kind: kitti}]", None, "data.0.root is missing."),
        ("data: [{kind: simulator, beams: 3}]", None, "data.0.beams is 3, but it should be 16 or 64."),
        ("train.steps: 3", None, "keys are nested and not dotted"),
        ("train: {steps: true}", None, "train.steps is 'true', but it should be a valid integer"),
        ("train: {steps: 0}", None, "train.steps is 0, but it should be greater than 0."),
        ("train: {learning_rate: nan}", None, "train.learning_rate is 'nan', but it should be a finite number."),
        ("train:", None, "train is empty, but it should be a section"),
        ("network: {widths: 8}", None, "network.widths is 8, but it should be a list"),
        ("network: {crop: [2, 1]}", None, "network: crop must run from near to far."),
        ("{}", "data.1.beams=16", "There is no data.1: data is a list of length 1, indexed from 0."),
        ("{}", "train.steps", "must have the form key.sub=value"),
        ("{}", "network.widths=[1,", "The override 'network.widths=[1,' is not valid YAML"),
        ("train:\n  steps: 1\n  steps: 2", None, "run.yaml is not valid YAML at line 3: the key steps appears twice."),
        ("train:\n\tsteps: 1", None, "run.yaml is not valid YAML at line 2"),
        ("note: !!python/name:os.getcwd", None, "not valid YAML at line 1"),
        (b"note: \xe9t\xe9", None, "not UTF-8 text"),
        ("", None, "has no settings"),
        ("- 1", None, "must hold `key: value` lines"),
        ("base: run.yaml", None, "is its own base"),
        ("base: absent.yaml", None, "absent.yaml, the base of"),
    ],
)
def test_load_config_reports_invalid_input_in_one_line(load_yaml, text, override, message):
    with pytest.raises(InputError) as error:
        load_yaml(text, *filter(None, [override]))
    assert message in str(error.value)
    assert "\n" not in str(error.value)
