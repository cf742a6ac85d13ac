"""The Triton convolution: in Triton's interpreter against the CPU engine, and compiled for two GPUs."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from mink_core.ops.voxel_keys import pack_coordinates
from mink_core.sparse.builtin import neighbor_table
from mink_core.sparse.builtin.coordinate_map import BuiltinCoordinateMap
from mink_core.sparse.coordinate_map import Affine, Epilogue

triton = pytest.importorskip("triton")

LAYERS = [(3, "same", 6, 20), (2, "down", 48, 32), (3, "up", 32, 80)]


def run_layer(size, direction, in_channels, out_channels, dtype, uses_pair_lists):
    """Return the fused output, the plain output, and the gradients of the features and the weight."""
    torch.manual_seed(0)
    keys = np.unique(pack_coordinates(np.random.default_rng(0).integers(-4, 4, (180, 3))))
    kernel_map = BuiltinCoordinateMap(torch.from_numpy(keys), 1).get_kernel_map(size, direction, uses_pair_lists)
    features = torch.randn(kernel_map.input_count, in_channels).to(dtype).requires_grad_()
    weight = torch.randn(size**3, in_channels, out_channels, requires_grad=True)
    output = kernel_map.convolve(features, weight, None, Epilogue())
    gradients = torch.autograd.grad(output, (features, weight), torch.randn(output.shape).to(dtype))
    affine, epilogue = Affine(*torch.randn(2, out_channels)), Epilogue(torch.randn(output.shape).to(dtype), relu=True)
    with torch.no_grad():
        return [kernel_map.convolve(features, weight, affine, epilogue), output, *gradients]


def compare_with_cpu_engine():
    neighbor_table._can_use_triton = lambda features: True
    for layer in LAYERS:
        expected = run_layer(*layer, torch.float32, uses_pair_lists=True)
        for dtype, tolerance in (torch.float32, 1e-5), (torch.float16, 2e-3):
            for actual_values, expected_values in zip(run_layer(*layer, dtype, False), expected, strict=True):
                error = (actual_values.float() - expected_values).norm() / expected_values.norm()
                assert error < tolerance, (layer, dtype, error)


def test_interpreted_convolution_and_gradients_equal_cpu_engine():
    process = subprocess.run(
        [sys.executable, __file__], env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()


@pytest.mark.parametrize(
    ("capability", "dtype", "precision"),
    [(75, "fp32", "ieee"), (75, "fp16", "ieee"), (90, "fp32", "tf32x3"), (90, "fp16", "ieee"), (90, "bf16", "ieee")],
)
@pytest.mark.parametrize("name", ["convolution_kernel", "weight_gradient_kernel"])
def test_triton_kernel_compiles(name, capability, dtype, precision, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from mink_core.sparse.builtin import triton_gemm

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(triton_gemm, name)
    constants = {"OFFSET_COUNT": 27, "IN": 48, "OUT": 64, "RELU": True, "PRECISION": precision}
    constants |= {"BLOCK_ROWS": 64, "BLOCK_IN": 16, "BLOCK_OUT": 64}
    constants = {key: value for key, value in constants.items() if key in kernel.arg_names}
    types = {"table": "*i32", "scale": "*fp32", "bias": "*fp32", "partial_sums": "*fp32", "row_count": "i32"}
    signature = {key: types.get(key, f"*{dtype}") for key in kernel.arg_names if key not in constants}
    compiled = triton.compile(ASTSource(kernel, signature, constants), target=GPUTarget("cuda", capability, 32))
    assert f"sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


if __name__ == "__main__":
    compare_with_cpu_engine()
