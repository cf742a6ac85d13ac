import json
import shutil
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather
from pydantic import ValidationError

from mink_core.datasets import FolderConfig
from mink_core.errors import InputError
from mink_flow.evaluation import Protocol, SubmissionConfig, evaluate, open_validation_pairs, write_submission


@pytest.fixture
def predict(make_prediction):
    """The first point is static, and the second moves 0.5 m along the source's x axis."""
    return lambda pair: make_prediction(np.array([[-1, -1, 0], [-2, -2.5, 0]]), dynamic=np.array([False, True]))


def write_masks(path, name, mask):
    with ZipFile(path, "w") as archive, archive.open(name, "w") as file:
        feather.write_feather(pa.table({"mask": mask}), file)
    return SubmissionConfig(version=1, masks=path)


def test_version_2_stores_ego_compensated_flow_of_every_fifth_sweep(av2_test_split, predict, tmp_path):
    assert write_submission(av2_test_split, predict, tmp_path / "out.zip", SubmissionConfig(supervised=False)) == 2
    with ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["metadata.json", "log/0000000000.feather", "log/0000000005.feather"]
        assert json.loads(archive.read("metadata.json")) == {"Is Supervised?": False}
        table = feather.read_table(BytesIO(archive.read("log/0000000005.feather")))
    assert table.schema.types == [pa.float16()] * 3 + [pa.bool_()]
    assert table.to_pydict() == {
        "flow_tx_m": [0, 0.5],
        "flow_ty_m": [0, 0],
        "flow_tz_m": [0, 0],
        "is_valid": [True] * 2,
    }


def test_version_1_stores_total_flow_of_masked_points(av2_test_split, predict, tmp_path):
    write_submission(
        av2_test_split, predict, tmp_path / "out.zip", write_masks(tmp_path / "m.zip", "log/103.feather", [False, True])
    )
    with ZipFile(tmp_path / "out.zip") as archive:
        assert archive.namelist() == ["log/103.feather"]
        table = feather.read_table(BytesIO(archive.read("log/103.feather")))
    assert table.to_pylist() == [{"flow_tx_m": -2, "flow_ty_m": -2.5, "flow_tz_m": 0, "is_dynamic": True}]


def test_write_submission_leaves_no_archive_on_error(av2_test_split, predict, make_prediction, tmp_path):
    for arguments, config, cause in (
        ((FolderConfig(root=tmp_path), predict), None, "kind: av2"),
        ((av2_test_split, lambda pair: make_prediction(np.full((2, 3), np.nan))), None, "not finite"),
        (
            (av2_test_split, predict),
            write_masks(tmp_path / "a.zip", "other/103.feather", [True]),
            "which the selected logs lack",
        ),
        (
            (av2_test_split, predict),
            write_masks(tmp_path / "b.zip", "log/103.feather", [True]),
            "the sweep has 2 points",
        ),
    ):
        with pytest.raises(InputError, match=cause):
            write_submission(*arguments, tmp_path / "out.zip", config)
        assert not (tmp_path / "out.zip").exists()
    with pytest.raises(ValidationError, match="masks archive"):
        SubmissionConfig(version=1)


def test_evaluate_validation_and_submission_use_every_fifth_pair_of_each_log(av2_test_split, predict, tmp_path):
    shutil.copytree(av2_test_split.root / "log", av2_test_split.root / "first")
    for timestamp in (108, 109, 110):  # Seven pairs remain, so a stride across logs would skip the next log's first.
        (av2_test_split.root / "first" / "sensors" / "lidar" / f"{timestamp}.feather").unlink()
    expected = ["first/100_101", "first/105_106", "log/100_101", "log/105_106"]
    protocol, names = Protocol(preset="argoverse2", ground=True), []

    def record_name(pair):
        names.append(pair.name)
        return predict(pair)

    assert [pair.name for pair in open_validation_pairs(av2_test_split, protocol)] == expected
    evaluate(av2_test_split.open().pairs, record_name, protocol)
    evaluate(list(av2_test_split.open().pairs), record_name, protocol)
    write_submission(av2_test_split, record_name, tmp_path / "out.zip")
    assert names == 3 * expected
