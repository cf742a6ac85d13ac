import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import mink_flow
from mink_flow import FlowEstimator
from mink_flow.cli.main import app
from mink_flow.evaluation import Protocol

REPOSITORY = Path(__file__).parents[3]
DEFAULT_WEIGHTS = Path(mink_flow.__file__).parent / "weights" / "default.safetensors"


@pytest.fixture
def run_eval(tmp_path, monkeypatch, make_prediction):
    """Run `mink-flow eval` on one pair with zero flow. The weights are loaded, but inference is replaced."""
    monkeypatch.setattr(FlowEstimator, "estimate_pair", lambda self, pair: make_prediction(np.zeros((2, 3))))
    points = np.ones((2, 3))
    np.savez(tmp_path / "pair.npz", source=points, target=points, dt=0.1, flow=0 * points, ground=[False, False])

    def invoke(config_text, *arguments):
        (tmp_path / "eval.yaml").write_text(f"validation: {{kind: pairs, root: {tmp_path}}}\n{config_text}")
        options = ["--cfg", tmp_path / "eval.yaml", "--json", tmp_path / "scores.json"]
        result = CliRunner().invoke(app, ["eval", *map(str, [*options, *arguments])])
        return result, json.loads((tmp_path / "scores.json").read_text()) if result.exit_code == 0 else None

    return invoke


@pytest.mark.parametrize("weights", ["default", str(DEFAULT_WEIGHTS)], ids=["name", "path"])
def test_eval_names_weights_and_model_in_table_and_json(run_eval, estimator, weights):
    result, record = run_eval("", "--weights", weights)
    sha256 = hashlib.sha256(DEFAULT_WEIGHTS.read_bytes()).hexdigest()
    assert record["weights"] == {"name": weights, "sha256": sha256}
    assert record["model"] == estimator.network.config.model_dump(mode="json")
    assert f"Weights: {weights}\nSHA-256: {sha256}\n" in result.stdout
    assert "updates=error" in result.stdout


def test_eval_rejects_config_whose_model_differs_from_weights():
    result = CliRunner().invoke(app, ["eval", "--cfg", str(REPOSITORY / "configs/flow/paper_cost_volume.yaml")])
    assert result.exit_code == 1
    assert "model.updates is cost_volume in the configuration and error in the weights" in result.stderr
    assert "Pass --weights" in result.stderr


@pytest.mark.parametrize(
    ("config_text", "overrides", "expected"),
    [
        ("", ["model.iterations=3"], 3),
        ("", ["model={iterations: 3}"], 3),
        ("model: {iterations: 4}", [], 4),
        ("model: {iterations: 5}", ["model.iterations=2"], 2),
    ],
)
def test_eval_accepts_matching_or_overridden_model(run_eval, config_text, overrides, expected):
    result, record = run_eval(config_text, *overrides)
    assert record["model"]["iterations"] == expected
    assert f"iterations={expected}" in result.stdout


def test_eval_compares_omitted_keys_only_if_config_has_model(run_eval, tmp_path):
    FlowEstimator.load(device="cpu", decide_static=False).network.save(weights := tmp_path / "custom.safetensors")
    assert run_eval("", "--weights", weights, "model.iterations=3")[1]["model"]["decide_static"] is False
    result, _ = run_eval("model: {iterations: 4}", "--weights", weights)
    assert "model.decide_static is true in the configuration and false in the weights" in result.stderr


def test_eval_rejects_protocol_classes_of_another_data_set(run_eval):
    result, _ = run_eval("protocol: argoverse2", "validation={kind: waymo, root: data}")
    assert "protocol.classes is av2, but the labels of `kind: waymo`" in result.stderr


def test_score_file_keeps_version_and_keys_of_release_0_2_0(run_eval):
    old_record = json.loads((REPOSITORY / "tests/fixtures/0.2.0/scores_flow.json").read_text())
    _, record = run_eval("")
    assert record.keys() == old_record.keys() | {"weights", "model"}
    assert record["scores"].keys() == old_record["scores"].keys() | {"moving_iou"}
    assert record["format_version"] == old_record["format_version"]
    assert Protocol(**record["protocol"]) == Protocol(**old_record["protocol"])
