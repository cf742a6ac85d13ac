import pickle
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from mink_core.datasets import Av2Config, PairsConfig, PreprocessedConfig, SynLidarConfig
from mink_core.datasets.dataset import LazySequence
from mink_core.datasets.selection import select_names, subsample_pairs
from mink_core.errors import InputError
from mink_core.training.config import load_config


def write_stereo_pair(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, pc1=np.ones((2, 3)), pc2=np.ones((2, 3)), flow=np.zeros((2, 3)))


@pytest.mark.parametrize(
    ("logs", "expected"),
    [
        ("[a]", ["a1", "a1b"]),
        ("[0a]", ["0a2"]),
        ("[7]", ["7fab"]),
        ("[07]", ["07cd"]),
        ("[0]", ["07cd", "0a2"]),
        ("[1e5]", ["1e5f"]),
        ("[a1]", ["a1"]),
        ("[a1b, a]", ["a1", "a1b"]),
    ],
)
def test_av2_logs_are_selected_by_name_or_prefix_as_typed(tmp_path, write_av2_log, logs, expected):
    for name in ("07cd", "0a2", "1e5f", "7fab", "a1", "a1b"):
        write_av2_log(tmp_path / "val" / name, sweep_count=2)
    (tmp_path / "av2.yaml").write_text(f"root: {tmp_path}\nlogs: {logs}")
    pairs = load_config(Av2Config, tmp_path / "av2.yaml").open().pairs
    assert [pair.name.partition("/")[0] for pair in pairs] == expected


def test_av2_prefix_that_spans_splits_is_rejected(tmp_path, write_av2_log):
    write_av2_log(tmp_path / "train" / "a1", sweep_count=2)
    write_av2_log(tmp_path / "val" / "a2", sweep_count=2)
    with pytest.raises(InputError, match=r"logs a\* .* train, val; choose one with `split`"):
        Av2Config(root=tmp_path, logs=["a"]).open()
    assert len(Av2Config(root=tmp_path, logs=["a1", "a2"]).open().pairs) == 2


def test_empty_name_is_rejected():
    with pytest.raises(ValidationError, match="at least 1"):
        Av2Config(root="data", logs=[""])


@pytest.mark.parametrize(("requested", "expected"), [("a", "a"), ("1", "1"), ("01", "01"), (7, "0007"), (8, "08")])
def test_sequences_are_selected_by_exact_name_then_by_value(tmp_path, write_bin, requested, expected):
    for name in ("a", "0a", "1", "01", "0007", "08"):
        write_bin(tmp_path / name / "velodyne" / "000000.bin", np.ones((1, 3)))
    config = SynLidarConfig(root=tmp_path, sequences=[requested], labelled=False)
    assert [recording.name for recording in config.open_recordings()] == [expected]


def test_single_digit_sequence_equals_padded_name_of_saved_configuration(tmp_path):
    assert SynLidarConfig(root=tmp_path, sequences=[8]) == SynLidarConfig(root=tmp_path, sequences=["08"])


def test_select_names_rejects_number_with_two_matches():
    with pytest.raises(InputError, match="sequence 7 matches 07 and 007"):
        select_names(["07", "007"], ["7"], Path("data"), "sequence")


def test_preprocessed_folders_match_by_value_without_duplicates(tmp_path):
    for name in ("a/05/0_1", "a/06/0_1", "0a/05/0_1"):
        write_stereo_pair(tmp_path / f"{name}.npz")
    pairs = PreprocessedConfig(name="flying_things_3d", root=tmp_path, folders=["a/6", "a"]).open().pairs
    assert [pair.name for pair in pairs] == ["a/06/0_1", "a/05/0_1"]


@pytest.mark.parametrize("name", ["stereo_kitti", "lidar_kitti"])
def test_kitti_scene_flow_sets_use_142_of_200_scenes(tmp_path, name):
    for scene in range(200):
        write_stereo_pair(tmp_path / f"{scene:06d}.npz")
    scenes = [int(pair.name) for pair in PreprocessedConfig(name=name, root=tmp_path).open().pairs]
    assert scenes == [
        *(2, 3, *range(7, 82), *range(83, 87), *range(88, 99), *range(105, 133), *range(141, 151)),
        *(155, *range(157, 165), 168, 169, 199),
    ]
    assert len(scenes) == 142
    assert len(PreprocessedConfig(name="flying_things_3d", root=tmp_path).open().pairs) == 200


def test_stereo_kitti_with_only_excluded_scenes_is_rejected(tmp_path):
    write_stereo_pair(tmp_path / "000000.npz")
    with pytest.raises(InputError, match="none of the 142 scenes"):
        PreprocessedConfig(name="stereo_kitti", root=tmp_path).open()


def test_subsample_pairs_restarts_in_each_recording_without_loading():
    loaded = []
    pairs = subsample_pairs(LazySequence(loaded.append, range(7), recording_ids="aaabbbb")[:6], 2)
    assert (len(pairs), loaded) == (4, [])
    list(pairs)
    assert loaded == [0, 2, 3, 5]


def test_subsample_pairs_treats_each_directory_as_a_recording(tmp_path):
    for name in ("a/0", "a/1", "a/2", "b/0", "b/1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.savez(tmp_path / name, source=np.ones((1, 3)), target=np.ones((1, 3)), dt=0.1)
    pairs = pickle.loads(pickle.dumps(subsample_pairs(PairsConfig(root=tmp_path).open().pairs, 2)))
    assert [pair.name for pair in pairs] == ["a/0", "a/2", "b/0"]
