"""Sorting, compaction and grouping of rows by key."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mink_core.kernels import Array, element_kernel
from mink_core.ops.capacity import is_exact_on_host, is_padded, reserve_rows
from mink_core.ops.segments import Segments, gather_rows, sum_segments

PADDING_KEY = (1 << 63) - 1
"""The key of a row that belongs to no group. It sorts last."""
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
"""Fibonacci hashing's multiplier, as a signed integer."""


def find_nonzero(mask: Tensor, capacity: int | None = None) -> Tensor:
    """Return the ascending indices at which `mask` (N,) is set. `capacity` is a known bound for padded mode."""
    if is_padded():
        return torch.nonzero_static(mask, size=reserve_rows(mask.sum()) if capacity is None else capacity)[:, 0]
    return torch.from_numpy(np.flatnonzero(mask.numpy())) if mask.is_cpu else mask.nonzero()[:, 0]


def find_unique_keys(keys: Tensor) -> Tensor:
    """Return the distinct `keys` (N,) in ascending order, padded with PADDING_KEY."""
    sorted_keys = torch.from_numpy(np.sort(keys.numpy())) if is_exact_on_host(keys) else keys.sort().values
    return gather_rows(sorted_keys, _find_run_starts(sorted_keys), PADDING_KEY)


class Groups(NamedTuple):
    """N rows in G groups of equal key, in ascending key order."""

    keys: Tensor
    """(G,)."""
    order: Tensor
    """(N,) int32: group g holds the rows `order[offsets[g] : offsets[g + 1]]`."""
    offsets: Tensor
    """(G + 1,)."""
    group_ids: Tensor
    """(N,): each row's group, or -1."""

    @property
    def sizes(self) -> Tensor:
        return self.offsets.diff()

    def sum(self, values: Tensor) -> Tensor:
        """Sum `values` (N, ...) over each group, to (G, ...)."""
        return sum_segments(values.index_select(0, self.order), self.offsets)

    def compute_nan_means(self, values: Tensor) -> Tensor:
        """Return each group's mean of `values` (N, ...), leaving out NaN. It is NaN where nothing is left."""
        sums = self.sum(torch.stack([values.nan_to_num(), (values == values).to(values.dtype)], 1))
        return sums[:, 0] / sums[:, 1]

    def compute_maxima(self, values: Tensor) -> Tensor:
        """Return each group's maximum of `values` (N,) float32; 0 for padding."""
        grouped = values.index_select(0, self.order)
        return gather_rows(grouped, Segments(self.offsets, self.group_ids).argmax(grouped))


def group_by_key(keys: Tensor) -> Groups:
    """Group rows by their int64 `keys` (N,). Rows with PADDING_KEY are in no group."""
    if is_exact_on_host(keys):
        return _group_by_hashing(keys)
    sorted_keys, order = keys.sort(stable=True)
    starts = _find_run_starts(sorted_keys)
    valid_count = torch.searchsorted(sorted_keys, PADDING_KEY)[None]
    offsets = torch.cat([torch.where(starts < 0, valid_count, starts), valid_count])
    group_ids = torch.empty_like(keys).scatter_(0, order, Segments.from_offsets(offsets, len(keys)).ids)
    return Groups(gather_rows(sorted_keys, starts, PADDING_KEY), order.int(), offsets, group_ids)


def sort_by_bucket(bucket_ids: Tensor, bucket_count: int) -> tuple[Tensor, Tensor]:
    """Stably sort rows by their int32 `bucket_ids` (N,), where `bucket_count` stands for no bucket.

    Returns the order (N,) and the offset of each bucket in it (bucket_count + 1,), both int32.
    """
    if is_exact_on_host(bucket_ids):
        order, offsets = torch.empty_like(bucket_ids), bucket_ids.new_zeros(bucket_count + 3)
        _sort_by_counting(1, bucket_ids, order=order, offsets=offsets)
        return order, offsets[: bucket_count + 1]
    sorted_ids, order = bucket_ids.sort(stable=True)
    all_ids = torch.arange(bucket_count + 1, dtype=torch.int32, device=order.device)
    return order.int(), torch.searchsorted(sorted_ids, all_ids, out_int32=True)


def _find_run_starts(sorted_keys: Tensor) -> Tensor:
    is_start = sorted_keys != PADDING_KEY
    is_start[1:] &= sorted_keys[1:] != sorted_keys[:-1]
    return find_nonzero(is_start)


def _group_by_hashing(keys: Tensor) -> Groups:
    """Sort only the distinct keys, which on the CPU takes a third of the time of sorting all."""
    table, distinct_count = keys.new_full((2 << len(keys).bit_length(),), -1, dtype=torch.int32), keys.new_zeros(1)
    distinct_keys, first_seen_ids = torch.empty_like(keys), torch.empty_like(keys, dtype=torch.int32)
    _number_distinct_keys(1, keys, table=table, distinct_keys=distinct_keys, count=distinct_count, ids=first_seen_ids)
    distinct_array = distinct_keys.numpy()[: int(distinct_count)]
    key_order = np.argsort(distinct_array)
    ranks = np.empty(len(key_order), np.int32)
    ranks[key_order] = np.arange(len(ranks), dtype=np.int32)
    sorted_keys, ids = distinct_array.take(key_order), ranks.take(first_seen_ids.numpy())
    group_count = int(np.searchsorted(sorted_keys, PADDING_KEY))
    order, offsets = sort_by_bucket(torch.from_numpy(ids), group_count)
    group_ids = ids.astype(np.int64)
    if group_count < len(sorted_keys):
        group_ids[ids == group_count] = -1
    return Groups(torch.from_numpy(sorted_keys[:group_count]), order, offsets.long(), torch.from_numpy(group_ids))


@element_kernel()
def _number_distinct_keys(_: int, keys: Array, table: Array, distinct_keys: Array, count: Array, ids: Array) -> None:
    mask, distinct_count = len(table) - 1, 0
    for row in range(len(keys)):
        key = keys[row]
        if row > 0 and key == keys[row - 1]:  # As for most consecutive points of a sweep.
            ids[row] = ids[row - 1]
            continue
        slot = (key ^ (key >> 29)) * _HASH_MULTIPLIER >> 36 & mask
        while table[slot] >= 0 and distinct_keys[table[slot]] != key:
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot], distinct_keys[distinct_count] = distinct_count, key
            distinct_count += 1
        ids[row] = table[slot]
    count[0] = distinct_count


@element_kernel()
def _sort_by_counting(_: int, bucket_ids: Array, order: Array, offsets: Array) -> None:
    for row in range(len(bucket_ids)):
        offsets[bucket_ids[row] + 2] += 1
    total = 0
    for bucket in range(len(offsets)):
        total += offsets[bucket]
        offsets[bucket] = total
    for row in range(len(bucket_ids)):
        order[offsets[bucket_ids[row] + 1]] = row
        offsets[bucket_ids[row] + 1] += 1
