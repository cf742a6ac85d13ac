"""Several returns per beam: second surfaces at edges and in foliage, and near-duplicates of the first return."""

import numpy as np
from numpy.random import Generator

from mink_core.simulation.lidar.ray_casting import RayHits

BEAM_HALF_DIVERGENCE_RAD = 1.5e-3
_MIN_SEPARATION_M = 0.5
"""The receiver resolves two surfaces only if their ranges differ by more than this."""


def add_multiple_returns(
    rng: Generator, returns: RayHits, edge_hits: RayHits, edge_mask: np.ndarray, return_count: int, noise_std_m: float
) -> RayHits:
    """Return return_count consecutive blocks of N returns, the first of which is `returns`.

    edge_hits are the N hits of a ray at the edge of each beam, valid where edge_mask (N,) is set. The second block has
    them where they are separate from the first return. All other returns repeat the first, with new range noise.
    """
    beam_count = len(returns.ranges)
    separate_mask = edge_mask & (np.abs(edge_hits.ranges - returns.ranges) > _MIN_SEPARATION_M)
    all_returns = RayHits(*(np.tile(values, return_count) for values in returns))
    for values, edge_values in zip(all_returns, edge_hits, strict=True):
        np.copyto(values[beam_count : 2 * beam_count], edge_values, where=separate_mask)
    all_returns.ranges[beam_count:] += noise_std_m * rng.standard_normal(beam_count * (return_count - 1), np.float32)
    return all_returns
