import os
import runpy
import subprocess
import sys
from pathlib import Path

from mink_core.kernels.precompile import decode_signature, encode_signature
from mink_flow.pipeline import KERNEL_SIGNATURE_FILE

SIGNATURES = KERNEL_SIGNATURE_FILE.read_text().splitlines()


def test_signature_file_lists_the_kernels_of_inference():
    """After changing a kernel's arguments, run tools/list_kernels.py."""
    tool = runpy.run_path(Path(__file__).parents[2] / "tools/list_kernels.py")
    assert tool["record_signatures"]() == SIGNATURES


def test_signatures_survive_decoding():
    assert [encode_signature(*decode_signature(signature)) for signature in SIGNATURES] == SIGNATURES


def test_program_loads_the_kernel_that_a_worker_compiled(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    signature = next(signature for signature in SIGNATURES if "_sort_by_counting" in signature)
    subprocess.run([sys.executable, "-m", "mink_core.kernels.precompile", signature], env=environment, check=True)
    cache_files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    code = "import torch; from mink_core.ops.sorting import sort_by_bucket; sort_by_bucket(torch.zeros(1).int(), 1)"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    assert cache_files
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")} == cache_files
