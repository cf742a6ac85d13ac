"""Scalar random draws that `numpy.random.Generator` lacks or performs slowly."""

from collections.abc import Mapping
from math import pi
from typing import TypeVar

from numpy.random import Generator

Choice = TypeVar("Choice")


def sample_choice(rng: Generator, weights: Mapping[Choice, float]) -> Choice:
    """Return one key of `weights`, with probability proportional to its value."""
    remaining_weight = rng.random() * sum(weights.values())
    for choice in weights:
        remaining_weight -= weights[choice]
        if remaining_weight < 0:
            break
    return choice


def sample_sign(rng: Generator) -> int:
    """Return 1 or -1 with equal probability."""
    return 1 if rng.random() < 0.5 else -1


def sample_yaw_flip(rng: Generator) -> float:
    """Return a yaw offset of 0 or pi radians with equal probability."""
    return sample_choice(rng, {0.0: 1, pi: 1})


def resample_if_out_of_bounds(rng: Generator, value: float, bounds: tuple[float, float]) -> float:
    """Return `value` if it is within `bounds`, else a uniform sample from them. Consumes one draw in both cases."""
    replacement = rng.uniform(*bounds)
    return value if bounds[0] <= value <= bounds[1] else replacement
