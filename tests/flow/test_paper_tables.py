from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from mink_core.errors import InputError
from mink_core.geometry.transforms import transform_points

SMALL_RUN = (
    "model.center_count=128",
    "model.iterations=1",
    "crop.points=1024",
    "train.batch_size=1",
    "train.device=cpu",
)


@pytest.fixture
def import_part(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return lambda name: import_module(f"paper_parts.{name}")


@pytest.mark.parametrize("seed", range(6))
def test_perturbed_view_has_the_ego_motion_of_its_scans(import_part, pair, seed):
    target = replace(pair.source, points=transform_points(pair.ego_motion, pair.source.points))
    view = import_part("views").perturb_view(replace(pair, target=target, flow=None), np.random.default_rng(seed))
    np.testing.assert_allclose(transform_points(view.ego_motion, view.source.points), view.target.points, atol=1e-3)
    assert np.linalg.det(view.ego_motion) == pytest.approx(1)


def test_tables_print_equal_runs_and_reject_unequal_ones(import_part, pair, tmp_path, monkeypatch, capsys):
    training, tables, view = import_part("training"), import_part("tables"), import_part("views").crop_to_camera(pair)
    monkeypatch.setattr(training, "load_camera_views", lambda root: [view, view])
    monkeypatch.setattr(tables, "open_pairs", lambda config: [view])
    training.train_runs(training.RUN_NAMES, tmp_path, tmp_path, [*SMALL_RUN, "train.steps=2"])
    tables.print_tables(tmp_path, tmp_path, 1)
    lines = capsys.readouterr().out.splitlines()
    assert "Each run: 2 steps of 1 samples from 1 pairs, with 128 centers and 1 iterations, on the CPU." in lines
    cells = {label: values for label, *values in (line.strip("| ").split(" | ") for line in lines)}
    assert cells["All three"][0] == cells["Error-aware, 5 iterations"][0]
    assert cells["All three"][0].endswith(" (0.065)")
    assert cells["Error-aware, 5 iterations"][2] == "1.29 (1.37)"
    assert cells["True masks"][1] > cells["`sim` segmenter (PCT)"][1]

    training.train_runs(["paper_no_ego"], tmp_path, tmp_path, [*SMALL_RUN, "train.steps=1"])
    with pytest.raises(InputError, match="unequal training budgets"):
        tables.print_tables(tmp_path, tmp_path, 1)
