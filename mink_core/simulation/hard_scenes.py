"""Named configurations of the scenes in which motion estimation is hard, and their random mixture for training."""

from typing import Any

from numpy.random import Generator

from mink_core.simulation.config import ENCLOSED_SCENE_NAMES, SimulatorConfig
from mink_core.simulation.sampling import sample_choice

_WEIGHTS_AND_SETTINGS: dict[str, tuple[float, dict[str, Any]]] = {
    "tunnel": (8, {"scene": "tunnel", "featureless_fraction": 0.0}),
    "featureless_tunnel": (3, {"scene": "tunnel", "featureless_fraction": 1.0}),
    "indoor": (10, {"scene": "indoor"}),
    "dense_traffic": (12, {"scene": "motorway", "traffic": "dense"}),
    "fast_traffic": (8, {"scene": "motorway", "traffic": "fast"}),
    "roadside": (8, {"mount": "roadside"}),
    "roadside_foreground": (6, {"mount": "roadside", "subtract_background": True}),
    "fov_40": (3, {"horizontal_fov_deg": 40.0}),
    "fov_120": (4, {"horizontal_fov_deg": 120.0}),
    "rain": (7, {"weather": "rain"}),
    "snow": (5, {"weather": "snow"}),
    "spray": (6, {"scene": "motorway", "weather": "spray"}),
    "dual_returns": (6, {"returns_per_beam": (2, 2)}),
    "multiple_returns": (2, {"returns_per_beam": (3, 10)}),
    "eight_beams": (12, {"beams": (8, 8)}),
}
HARD_SCENES = {name: settings for name, (_, settings) in _WEIGHTS_AND_SETTINGS.items()}
"""Keyword arguments of `SimulatorConfig`, by name."""

_SECOND_ENTRY_PROBABILITY = 0.25
_EXCLUSIVE_KEYS = {"beams", "horizontal_fov_deg", "subtract_background"}
"""Each removes most of a scan's points, so an entry with one is not combined with another."""
_DEFAULT_CONFIG = SimulatorConfig()


def apply_hard_scenes(rng: Generator, config: SimulatorConfig) -> SimulatorConfig:
    """With probability config.hard_fraction, return `config` with one or two random entries of HARD_SCENES applied."""
    if rng.random() >= config.hard_fraction:
        return config
    for _ in range(1 + (rng.random() < _SECOND_ENTRY_PROBABILITY)):
        weights = {
            name: weight for name, (weight, settings) in _WEIGHTS_AND_SETTINGS.items() if _can_apply(settings, config)
        }
        if weights:
            config = config.model_copy(update=HARD_SCENES[sample_choice(rng, weights)])
    return config


def _can_apply(settings: dict[str, Any], config: SimulatorConfig) -> bool:
    """Return whether `settings` changes only keys that have their default value, and gives a usable configuration."""
    fixed_keys = {key for key, value in config if value != getattr(_DEFAULT_CONFIG, key)}
    if settings.keys() & fixed_keys or (settings.keys() & _EXCLUSIVE_KEYS and fixed_keys & _EXCLUSIVE_KEYS):
        return False
    merged = dict(config) | settings
    if merged["scene"] == "indoor" and merged["horizontal_fov_deg"] is not None:
        return False  # One object within the minimum range could fill the view.
    is_outdoor_only = merged["mount"] == "roadside" or merged["weather"] != "clear"
    return not (is_outdoor_only and merged["scene"] in ENCLOSED_SCENE_NAMES)
