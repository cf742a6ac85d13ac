"""Differentiable sampling of a binary cell mask, with the straight-through Gumbel-softmax estimator."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


class SampledMask(NamedTuple):
    """The K cells that remain of the M cells of a batch, and the factor that multiplies their embeddings."""

    keys: list[np.ndarray]
    """The keys of the remaining cells of each scan."""
    cell_indices: Tensor
    """(K,) indices into the concatenated cells of the batch."""
    gate: Tensor
    """(K, 1) ones, or zeros for masked cells, with the straight-through gradient to the mask logits."""

    @classmethod
    def from_logits(cls, keys: Sequence[np.ndarray], mask_logits: Tensor, remove_masked: bool) -> Self:
        """Sample from (M, 2) (keep, drop) logits. `keys` holds the cell keys of each scan.

        Without `remove_masked`, all cells remain, as in Algorithm 1 of the ASM supplement.
        """
        gate = functional.gumbel_softmax(mask_logits, hard=True)[:, :1]
        if not remove_masked:
            return cls(list(keys), torch.arange(len(gate), device=gate.device), gate)
        keep_mask = gate[:, 0].detach().cpu().numpy() > 0.5
        scan_offsets = np.cumsum([len(scan_keys) for scan_keys in keys[:-1]], dtype=np.int64)
        scan_masks = np.split(keep_mask, scan_offsets)  # Views of keep_mask.
        for scan_mask in scan_masks:
            scan_mask[0] |= not scan_mask.any()  # Keep at least one cell: MinkowskiEngine crashes on an empty scan.
        kept_keys = [scan_keys[scan_mask] for scan_keys, scan_mask in zip(keys, scan_masks, strict=True)]
        cell_indices = torch.from_numpy(np.flatnonzero(keep_mask)).to(mask_logits.device)
        gate = gate.index_select(0, cell_indices)
        return cls(kept_keys, cell_indices, gate - gate.detach() + 1)

    def select_kept(self, values: Tensor) -> Tensor:
        """Select (K, ...) from per-cell values (M, ...)."""
        return values.index_select(0, self.cell_indices)
