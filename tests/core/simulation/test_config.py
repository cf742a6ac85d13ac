from typing import get_args

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.spatial import KDTree

from mink_core.simulation import SimulatorConfig, simulate_pair, simulate_scan
from mink_core.simulation.config import SceneName, SensorName

NOISE_FREE_SETTINGS = {
    "sensor": "hdl64",
    "scene": "suburb",
    "columns": (500, 500),
    "range_noise": False,
    "missing_returns": False,
    "sweep_timing": False,
}


def simulate_with_overrides(**overrides):
    return simulate_scan(2, SimulatorConfig(**NOISE_FREE_SETTINGS | overrides))


def test_range_noise_displaces_points_by_centimeters():
    noise_free_points = simulate_with_overrides().points
    distances = KDTree(noise_free_points).query(simulate_with_overrides(range_noise=True).points)[0]
    assert 0.003 < np.median(distances) < 0.06


def test_missing_returns_yields_subset_of_points():
    all_points = simulate_with_overrides().points
    remaining_points = simulate_with_overrides(missing_returns=True).points
    assert 0.6 * len(all_points) < len(remaining_points) < len(all_points)
    assert not KDTree(all_points).query(remaining_points)[0].any()


def test_point_times_are_zero_without_sweep_timing():
    assert not simulate_with_overrides().point_times.any()


@pytest.mark.parametrize(("rate_hz", "expected_duration_s"), [(2, 0.1), (20, 0.05)])
def test_sweep_duration_is_scan_period_capped_at_100_ms(rate_hz, expected_duration_s):
    point_times = simulate_with_overrides(sweep_timing=True, rate_hz=(rate_hz, rate_hz)).point_times
    assert np.ptp(point_times) == pytest.approx(expected_duration_s, rel=0.01)


def test_uncompensated_scan_is_distorted_by_ego_speed_times_point_time():
    deskewed, distorted = (
        simulate_with_overrides(sweep_timing=True, ego_speed=(20, 20), compensated_share=fraction)
        for fraction in (1, 0)
    )
    near_mask = np.linalg.norm(deskewed.points, axis=1) < 10
    displacements = np.linalg.norm(deskewed.points - distorted.points, axis=1)
    np.testing.assert_allclose(displacements[near_mask], 20 * np.abs(deskewed.point_times[near_mask]), atol=0.1)


def test_simulate_pair_respects_configured_bounds():
    bounds = {"beams": (16, 16), "rate_hz": (4, 4), "ego_speed": (12, 12), "max_range": (30, 30)}
    pair = simulate_pair(0, SimulatorConfig(**NOISE_FREE_SETTINGS | bounds))
    assert pair.dt == 0.25
    assert np.linalg.norm(pair.ego_motion[:3, 3]) == pytest.approx(3, rel=0.25)
    assert 4000 < len(pair.source.points) <= 16 * 500
    assert np.linalg.norm(pair.source.points, axis=1).max() < 33


@pytest.mark.parametrize(
    "preset", [{"sensor": name} for name in get_args(SensorName)] + [{"scene": name} for name in get_args(SceneName)]
)
def test_every_preset_yields_ground_and_foreground_points(preset):
    scan = simulate_with_overrides(**preset)
    assert np.isfinite(scan.points).all()
    assert scan.ground.sum() > 300
    assert (scan.foreground == 1).any()


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"sensor": "radar"}, "sensor"),
        ({"beams": (64, 16)}, "the lower bound 64 exceeds the upper bound 16"),
        ({"rate_hz": (0, 10)}, "rate_hz"),
        ({"noise": False}, "noise"),
    ],
)
def test_config_rejects_invalid_settings(settings, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        SimulatorConfig(**settings)
