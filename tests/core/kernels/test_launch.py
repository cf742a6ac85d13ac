from typing import NamedTuple

import numpy as np
import pytest
import torch

from mink_core.kernels import atomic_add, element_kernel


class Affine(NamedTuple):
    scales: torch.Tensor
    bias: float


@element_kernel(16)
def apply_affine(index, values, affine, outputs, visit_counts):
    outputs[index] = values[index] * affine.scales[index] + affine.bias
    atomic_add(visit_counts, index % 2, 1)


@pytest.mark.parametrize("thread_count", [1, 2])
@pytest.mark.parametrize("element_count", [0, 1, 100_001])
def test_kernel_visits_each_element_once(set_thread_count, thread_count, element_count):
    set_thread_count(thread_count)
    values, scales = torch.arange(2.0 * element_count).view(-1, 2).T  # Strided inputs.
    outputs, visit_counts = torch.empty(element_count), torch.zeros(2, dtype=torch.int64)
    apply_affine(element_count, values, Affine(scales, 0.5), outputs=outputs, visit_counts=visit_counts)
    torch.testing.assert_close(outputs, values * scales + 0.5)
    assert visit_counts.tolist() == [(element_count + 1) // 2, element_count // 2]
    assert torch.get_num_threads() == thread_count


def test_kernel_accepts_numpy_arrays():
    values, outputs = np.float32([1, 2]), np.empty(2, np.float32)
    apply_affine(2, values, Affine(values, 0.5), outputs=outputs, visit_counts=np.zeros(2, np.int64))
    assert outputs.tolist() == [1.5, 4.5]


class MockDeviceTensor(torch.Tensor):
    """A tensor that the launcher takes for a GPU's, and whose `cpu` returns a copy."""

    is_cpu = False

    def cpu(self):
        return torch.tensor(self.tolist(), dtype=self.dtype)


def test_kernel_runs_on_host_without_cuda_target(monkeypatch):
    monkeypatch.setattr("mink_core.kernels.launch.is_cuda_target_available", lambda: False)
    values, outputs, visit_counts = (
        torch.tensor(elements).as_subclass(MockDeviceTensor) for elements in ([1.0, 2], [0.0, 0], [5, 7])
    )
    apply_affine(2, values, Affine(values, 0.5), outputs=outputs, visit_counts=visit_counts)
    assert (outputs.tolist(), visit_counts.tolist()) == ([1.5, 4.5], [6, 8])
