import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from mink_core.ops.sorting import PADDING_KEY, find_nonzero, find_unique_keys, group_by_key, sort_by_bucket

KEYS = st.lists(st.integers(-3, 3) | st.integers(-(2**62), 2**62) | st.just(PADDING_KEY), max_size=60)


def assert_equal_with_padding(actual, expected, fill_value):
    assert actual.tolist() == list(expected) + [fill_value] * (len(actual) - len(expected))


@given(KEYS)
def test_group_by_key_equals_python_grouping(capacity_mode, keys):
    distinct_keys, tensor = sorted(set(keys) - {PADDING_KEY}), torch.tensor(keys, dtype=torch.int64)
    members = [[row for row, key in enumerate(keys) if key == distinct] for distinct in distinct_keys]
    groups, row_indices = group_by_key(tensor), torch.arange(len(keys)).float()
    assert_equal_with_padding(groups.keys, distinct_keys, PADDING_KEY)
    assert_equal_with_padding(find_unique_keys(tensor), distinct_keys, PADDING_KEY)
    assert groups.group_ids.tolist() == [-1 if key == PADDING_KEY else distinct_keys.index(key) for key in keys]
    assert groups.order[: groups.offsets[-1]].tolist() == [row for rows in members for row in rows]
    assert_equal_with_padding(groups.sizes, list(map(len, members)), 0)
    assert_equal_with_padding(groups.sum(row_indices), list(map(sum, members)), 0)
    assert_equal_with_padding(groups.compute_maxima(row_indices), list(map(max, members)), 0)


@given(st.lists(st.integers(0, 5), max_size=40))
def test_sort_by_bucket_is_stable(capacity_mode, bucket_ids):
    order, offsets = sort_by_bucket(torch.tensor(bucket_ids, dtype=torch.int32), 5)
    np.testing.assert_array_equal(order, np.argsort(bucket_ids, kind="stable"))
    np.testing.assert_array_equal(offsets, np.searchsorted(sorted(bucket_ids), range(6)))


@given(st.lists(st.booleans(), max_size=40))
def test_find_nonzero_equals_numpy(capacity_mode, mask):
    assert_equal_with_padding(find_nonzero(torch.tensor(mask, dtype=torch.bool)), np.flatnonzero(mask), -1)
