import pickle
import subprocess
import sys

import numpy as np
import pytest
from pydantic import TypeAdapter

from mink_core.datasets import DatasetConfig, SimulatorDatasetConfig, simulator
from mink_core.datasets.dataset import LazySequence
from mink_core.errors import InputError

SMALL_SIMULATOR = {"beams": (8, 8), "columns": (64, 64), "scene": "motorway", "sensor": "vlp16"}
KINDS = ("av2", "folder", "kitti_odometry", "nuscenes", "pairs", "semantickitti", "semanticposs", "synlidar", "waymo")


@pytest.mark.parametrize(
    "settings", [*({"kind": kind} for kind in KINDS), {"kind": "preprocessed", "name": "waymo_open"}]
)
@pytest.mark.parametrize("subdirectory", ["", "absent"])
def test_open_reports_invalid_root(tmp_path, settings, subdirectory):
    adapter = TypeAdapter(DatasetConfig)
    config = adapter.validate_python(settings | {"root": tmp_path / subdirectory})
    assert adapter.validate_json(config.model_dump_json()) == config
    with pytest.raises(InputError) as raised:
        config.open()
    assert str(tmp_path / subdirectory) in str(raised.value)


def test_lazy_sequence_slice_loads_no_items():
    loaded = []
    every_other = LazySequence(loaded.append, range(10))[::2]
    assert (len(every_other), loaded) == (5, [])
    every_other[-1]
    assert loaded == [8]


def test_lazy_sequence_propagates_index_error_from_load():
    with pytest.raises(IndexError):
        list(LazySequence([7].__getitem__, range(2)))


def test_cached_pair_equals_simulated_pair(tmp_path, monkeypatch):
    config = SimulatorDatasetConfig(count=3, first_seed=5, simulator=SMALL_SIMULATOR, cache=tmp_path)
    dataset = pickle.loads(pickle.dumps(config.open()))
    simulated = dataset.pairs[1]
    assert [path.name for path in tmp_path.glob("*/*")] == ["6.npz"]

    monkeypatch.delattr(simulator, "simulate_pair")
    cached = dataset.pairs[1]
    for name in ("source", "target"):
        np.testing.assert_equal(vars(getattr(cached, name)), vars(getattr(simulated, name)))
    for name in ("dt", "name", "flow", "ego_motion"):
        np.testing.assert_equal(getattr(cached, name), getattr(simulated, name))


def test_simulator_cache_has_one_directory_per_settings(tmp_path):
    for noise in (True, False):
        SimulatorDatasetConfig(simulator={"range_noise": noise}, cache=tmp_path).open()
    assert len(list(tmp_path.iterdir())) == 2


def test_simulated_scan_depends_only_on_seed():
    first, second = (SimulatorDatasetConfig(first_seed=seed, simulator=SMALL_SIMULATOR).open().scans for seed in (0, 1))
    np.testing.assert_array_equal(first[1].points, second[0].points)


def test_reading_and_scoring_do_not_import_torch():
    code = "import sys, mink_core.datasets, mink_flow.evaluation; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
