import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from mink_core.datasets import SemanticKittiConfig, SemanticPossConfig
from mink_seg import InputError, LabelMap
from mink_seg.cli.main import app
from mink_seg.data import LabeledData
from mink_seg.evaluation.metrics import Scores

OLD_SCORE_FILE = Path(__file__).parents[1] / "fixtures/0.2.0/scores_seg.json"


@pytest.fixture
def poss_root(tmp_path):
    """A SemanticPOSS sequence of one scan with 500 points each of car and ground."""
    directory = tmp_path / "poss" / "03"
    (directory / "velodyne").mkdir(parents=True)
    (directory / "labels").mkdir()
    points = np.random.default_rng(0).uniform((3, 3, -1.8, 0), (10, 10, -1.7, 1), (1000, 4))
    points.astype("<f4").tofile(directory / "velodyne" / "000000.bin")
    np.repeat([7, 22], 500).astype("<u4").tofile(directory / "labels" / "000000.label")
    (directory / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0")
    (directory / "calib.txt").write_text("Tr: 1 0 0 0 0 1 0 0 0 0 1 0")
    return directory.parent


@pytest.fixture
def run_eval(poss_root, create_small_network, tmp_path):
    create_small_network("range_image").save(tmp_path / "small.safetensors")

    def invoke(config_text, *arguments):
        validation = f"validation: {{dataset: {{kind: semanticposs, root: {poss_root}}}}}"
        (tmp_path / "eval.yaml").write_text(f"classes: semanticposs13\n{validation}\n{config_text}")
        options = ["--cfg", tmp_path / "eval.yaml", "--weights", tmp_path / "small.safetensors"]
        return CliRunner().invoke(app, ["eval", *map(str, [*options, *arguments])])

    return invoke


def test_eval_names_weights_and_model_and_compares_with_release_0_2_0(run_eval, tmp_path):
    result = run_eval("", "--json", tmp_path / "new.json", "--compare", OLD_SCORE_FILE)
    weights = tmp_path / "small.safetensors"
    sha256 = hashlib.sha256(weights.read_bytes()).hexdigest()
    record = json.loads((tmp_path / "new.json").read_text())
    assert record["weights"] == {"name": str(weights), "sha256": sha256}
    assert (record["model"]["rows"], list(record["iou"])) == (32, ["car", "ground"])
    assert Scores.load(tmp_path / "new.json").model.weights_sha256 == sha256
    assert result.stdout.count(f"Weights: {weights}\nSHA-256: {sha256}\nModel: kind=range_image") == 2
    assert "Run: scores_seg\nWeights: not recorded" in result.stdout


def test_score_file_of_release_0_2_0_loads_with_equal_scores():
    scores, record = Scores.load(OLD_SCORE_FILE), json.loads(OLD_SCORE_FILE.read_text())
    assert (scores.iou, scores.mean_iou, scores.accuracy) == (record["iou"], record["miou"], record["accuracy"])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("{kind: voxels}", "model.kind is voxels in the configuration and range_image in the weights."),
        ("{kind: range_image}", "model.rows is 64 in the configuration and 32 in the weights"),
    ],
)
def test_eval_rejects_config_whose_model_differs_from_weights(run_eval, model, cause):
    result = run_eval(f"model: {model}")
    assert result.exit_code == 1
    assert cause in result.stderr
    assert run_eval(f"model: {model}", "model=null").exit_code == 0


def test_semanticposs_labels_need_their_kind_or_numbering(poss_root):
    label_map, wrong_kind = LabelMap.load("semanticposs13"), SemanticKittiConfig(root=poss_root)
    with pytest.raises(InputError, match="`kind: semanticposs`"):
        LabeledData(dataset=wrong_kind).open(label_map)
    with pytest.raises(InputError, match="no semanticposs ids"):
        LabeledData(dataset=SemanticPossConfig(root=poss_root)).open(LabelMap.load("semantickitti19"))
    (scan,) = LabeledData(dataset=wrong_kind, numbering="semanticposs").open(label_map)
    assert {label_map.names[index] for index in scan.labels} == {"car", "ground"}
