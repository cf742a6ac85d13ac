"""LaserMix-style augmentation, which interleaves the elevation bands of two scans."""

import numpy as np
import torch

from mink_seg.models.cells import Cells
from mink_seg.models.range_image import compute_elevations

_MIN_BAND_COUNT, _MAX_BAND_COUNT = 3, 6


def mix_elevation_bands(source: Cells, target: Cells) -> Cells:
    """Return cells whose elevation bands alternate between `source` and `target`.

    The band count and the first domain are drawn from torch's global generator. Where both scans contribute the same
    key, the source cell is kept. Returns `source` if the mixed scan would be empty.
    """
    source_elevations, target_elevations = compute_elevations(source.positions), compute_elevations(target.positions)
    band_count = int(torch.randint(_MIN_BAND_COUNT, _MAX_BAND_COUNT + 1, ()))
    source_parity = int(torch.randint(2, ()))
    # Quantiles give each band target cells for any vertical field of view.
    band_edges = np.quantile(target_elevations, np.linspace(0, 1, band_count + 1)[1:-1])
    source_bands = source.select(np.searchsorted(band_edges, source_elevations) % 2 == source_parity)
    target_bands = target.select(np.searchsorted(band_edges, target_elevations) % 2 != source_parity)
    mixed = Cells(*map(np.concatenate, zip(source_bands, target_bands, strict=True)))
    _, unique_indices = np.unique(mixed.keys, return_index=True)
    return mixed.select(unique_indices) if len(unique_indices) else source
