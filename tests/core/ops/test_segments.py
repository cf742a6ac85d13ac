import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mink_core.ops.segments import Segments, gather_rows, normalize_per_frame, scatter_rows

SIZES = st.lists(st.integers(0, 6), min_size=1, max_size=8).map(torch.tensor)


@pytest.mark.parametrize("operation", ["sum", "mean", "broadcast"])
@given(SIZES, st.sampled_from([(), (3,), (2, 2)]))
def test_segment_operation_and_gradient_equal_matrix_product(capacity_mode, operation, sizes, shape):
    torch.manual_seed(0)
    segments = Segments.from_sizes(sizes)
    membership = (segments.ids == torch.arange(len(sizes))[:, None]).float()
    assert membership.sum(1).tolist() == sizes.tolist()
    matrix = {"sum": membership, "mean": membership / sizes.clamp_min(1)[:, None], "broadcast": membership.T}[operation]
    values = torch.randn(matrix.shape[1], *shape, requires_grad=True)
    actual, expected = getattr(segments, operation)(values), torch.tensordot(matrix, values, 1)
    torch.testing.assert_close([actual, getattr(segments, operation)(values.detach())], [expected] * 2)
    output_gradient = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(output, values, output_gradient) for output in (actual, expected)))


@given(SIZES)
def test_from_ids_restores_offsets(capacity_mode, sizes):
    segments = Segments.from_sizes(sizes)
    assert Segments.from_ids(segments.ids, len(sizes)).sizes.tolist() == sizes.tolist()


def test_argmax_returns_first_maximum_and_skips_empty_segments():
    segments, scores = Segments.from_ids(torch.tensor([0, 0, 0, 2, -1]), 3), torch.tensor([1.0, 5, 5, -3, 9])
    assert segments.argmax(scores).tolist() == [1, -1, 3]
    assert segments.is_argmax(scores).tolist() == [False, True, False, True, False]
    assert segments.get_first_rows().tolist() == [0, -1, 3]


def test_select_rows_concatenates_listed_segments(capacity_mode):
    selected, rows = Segments.from_sizes(torch.tensor([2, 0, 3])).select_rows(torch.tensor([2, 1, -1, 0, 2]))
    assert selected.sizes.tolist() == [3, 0, 0, 2, 3]
    assert rows.tolist() == [2, 3, 4, 0, 1, 2, 3, 4] + [-1] * (len(rows) - 8)


def test_gather_rows_and_scatter_rows_skip_padding_index(capacity_mode):
    values, indices = torch.tensor([1.0, 2, 3], requires_grad=True), torch.tensor([1, -1, 1])
    gathered = gather_rows(values, indices, 7)
    assert gathered.tolist() == [2, 7, 2]
    assert torch.autograd.grad(gathered.sum(), values)[0].tolist() == [0, 2, 0]
    assert gather_rows(values[:0], indices[1:2], 7).tolist() == [7]
    assert scatter_rows(values.detach(), indices, 9).tolist() == [1, 9, 3]
    assert scatter_rows(values.detach(), indices[:2], torch.tensor([8.0, 9])).tolist() == [1, 8, 3]


def test_normalize_per_frame_standardizes_each_frame_and_ignores_padding():
    torch.manual_seed(0)
    values = torch.randn(12, 3) + 5
    actual = normalize_per_frame(values, torch.tensor([0] * 6 + [2] * 4 + [-1] * 2), 3, 1e-8)
    expected = [(rows - rows.mean(0)) / rows.std(0, correction=0) for rows in values[:10].split(6)]
    torch.testing.assert_close(actual, torch.cat([*expected, torch.zeros(2, 3)]), atol=1e-5, rtol=0)
