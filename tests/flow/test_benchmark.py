from importlib import import_module
from pathlib import Path


def test_measure_stage_seconds_times_every_stage(monkeypatch, estimator, pair):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    stream = estimator.stream([pair.source.points, pair.target.points], pair.dt)
    seconds_by_stage = import_module("speed_parts.stages").measure_stage_seconds(stream, estimator.engine.device)
    assert [stage for stage, seconds in seconds_by_stage.items() if not seconds] == []
