"""Every element kernel that runs on CUDA: interpreted against the CPU's machine code, and compiled for two GPUs."""

import importlib
import pkgutil
import struct
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import mink_core.geometry
import mink_core.ops
import mink_core.preprocessing
import mink_core.registration
import mink_flow.model
from mink_core.kernels import cpu
from mink_core.kernels.calling_convention import PackedArguments
from mink_core.kernels.language import bind_to_target
from mink_core.kernels.launch import ElementKernel
from mink_core.sparse.builtin import neighbor_table

HOST_ONLY_KERNELS = {"_number_distinct_keys", "_sort_by_counting"}
RANDOM_ELEMENT_COUNT, EFFECTIVE_ELEMENT_COUNT = 16, 4


def find_kernels():
    packages = mink_core.geometry, mink_core.ops, mink_core.preprocessing, mink_core.registration, mink_flow.model
    names = [
        f"{package.__name__}.{module.name}" for package in packages for module in pkgutil.iter_modules(package.__path__)
    ]
    values = [
        value for module in [*map(importlib.import_module, names), neighbor_table] for value in vars(module).values()
    ]
    kernels = {value.function.__name__: value for value in values if isinstance(value, ElementKernel)}
    return {name: kernel for name, kernel in kernels.items() if name not in HOST_ONLY_KERNELS}


KERNELS = find_kernels()


def copy_arrays(arguments):
    def copy(leaf):
        return np.array(leaf.detach().numpy() if isinstance(leaf, torch.Tensor) else leaf, order="C")

    return tree_map(lambda leaf: copy(leaf) if hasattr(leaf, "shape") else leaf, arguments)


@pytest.fixture(scope="module")
def launches(scans, load_padded_estimator):
    """For each kernel and each of its signatures, the first launch that changes its outputs."""
    recorded, launch = {}, cpu.launch_kernel

    def record(function, element_count, min_chunk_size, arguments):
        by_signature, type_key = recorded.setdefault(function.__name__, {}), PackedArguments(arguments).type_key
        before = None if type_key in by_signature else copy_arrays(arguments)
        launch(function, element_count, min_chunk_size, arguments)
        if before and not are_equal(before, copy_arrays(arguments)):
            by_signature[type_key] = element_count, before

    thread_count = torch.get_num_threads()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "launch_kernel", record)
        patch.setattr("mink_core.kernels.launch._runs_on_cuda", lambda device: True)
        torch.set_num_threads(1)
        list(load_padded_estimator().stream(scans[:3]))
        torch.set_num_threads(thread_count)
    return recorded


def are_equal(first, second):
    pairs = zip(tree_leaves(first), tree_leaves(second), strict=True)
    return all(np.asarray(left).tobytes() == np.asarray(right).tobytes() for left, right in pairs)


@cache
def interpret(function):
    return bind_to_target(function, {}, interpret)


def run_machine_code(function, arguments, ranges):
    packed = PackedArguments(arguments)
    _, run_range = cpu.compile_kernel(function, packed.type_key)
    for start, stop in ranges:
        run_range(start, stop, struct.pack(f"{len(packed.words)}q", *packed.words))


def find_effective_elements(function, element_count, arguments):
    """Return the last element, a random sample, and elements that change the outputs, which bisection finds."""
    rng = np.random.default_rng(0)
    indices = [element_count - 1, *rng.integers(element_count, size=RANDOM_ELEMENT_COUNT).tolist()]
    for _ in range(EFFECTIVE_ELEMENT_COUNT):
        start, stop = 0, element_count
        while stop - start > 1:
            middle = (start + stop) // 2
            first, second = rng.permutation([(start, middle), (middle, stop)]).tolist()
            outputs = copy_arrays(arguments)
            run_machine_code(function, outputs, [first])
            start, stop = second if are_equal(outputs, arguments) else first
        indices.append(start)
    return list(dict.fromkeys(indices))


@pytest.mark.parametrize("name", KERNELS)
def test_interpreted_kernel_equals_machine_code(name, launches):
    """The interpreter also checks every index against its array's bounds, which compiled code does not."""
    assert launches[name]
    for element_count, arguments in launches[name].values():
        function = KERNELS[name].function
        indices = find_effective_elements(function, element_count, arguments)
        expected, actual = copy_arrays(arguments), copy_arrays(arguments)
        run_machine_code(function, expected, [(index, index + 1) for index in indices])
        assert not are_equal(expected, arguments)
        with np.errstate(all="ignore"):
            for index in indices:
                interpret(function)(
                    index, *tree_map(lambda leaf: np.float32(leaf) if type(leaf) is float else leaf, actual)
                )
        for actual_values, expected_values in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
            changed = np.asarray(actual_values != expected_values)
            if changed.any():
                scale = np.abs(np.nan_to_num(expected_values[changed], posinf=0, neginf=0)).max()
                np.testing.assert_allclose(
                    actual_values[changed], expected_values[changed], rtol=1e-3, atol=1e-3 * scale + 1e-6
                )


@pytest.mark.parametrize("name", KERNELS)
def test_kernel_compiles_for_turing_and_hopper(name, launches, monkeypatch):
    pytest.importorskip("numba_cuda")
    from numba import cuda, types

    from mink_core.kernels.cuda import create_entry_point

    for capability in (7, 5), (9, 0):
        device = SimpleNamespace(compute_capability=capability)
        monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda device=device: device)
        for type_key, (_, arguments) in launches[name].items():
            signature = types.void(types.int64, types.UniTuple(types.int64, len(PackedArguments(arguments).words)))
            ptx, _ = cuda.compile_ptx(create_entry_point(KERNELS[name].function, type_key), signature, cc=capability)
            assert f".target sm_{capability[0]}{capability[1]}" in ptx
            assert ".entry" in ptx
