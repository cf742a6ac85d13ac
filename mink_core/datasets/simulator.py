"""A data set of simulated scenes, one per seed."""

import hashlib
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from mink_core.config.base import Settings
from mink_core.datasets.dataset import Dataset, LazySequence, UserPath
from mink_core.errors import InputError
from mink_core.io.atomic import atomic_write
from mink_core.io.scans import read_arrays
from mink_core.scan import Scan, ScanPair
from mink_core.simulation import SimulatorConfig, simulate_pair, simulate_scan


class SimulatorDatasetConfig(Settings):
    kind: Literal["simulator"] = "simulator"
    count: PositiveInt = 1000
    first_seed: NonNegativeInt = 0
    simulator: SimulatorConfig = SimulatorConfig()
    cache: UserPath | None = None
    """The directory in which simulated scans and pairs are cached."""

    def open(self) -> Dataset:
        seeds = range(self.first_seed, self.first_seed + self.count)
        load_scan = partial(simulate_scan, config=self.simulator)
        load_pair = partial(simulate_pair, config=self.simulator)
        if self.cache is not None:
            cache_directory = self.cache / hashlib.sha256(self.simulator.model_dump_json().encode()).hexdigest()[:16]
            try:
                cache_directory.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"The cache directory {self.cache} cannot be created: {error.strerror}.") from error
            load_scan = partial(_load_or_simulate, load_scan, cache_directory, "scan_")
            load_pair = partial(_load_or_simulate, load_pair, cache_directory, "")
        return Dataset(LazySequence(load_scan, seeds), LazySequence(load_pair, seeds))


def _load_or_simulate(simulate: Callable[[int], Any], cache_directory: Path, prefix: str, seed: int) -> Any:
    path = cache_directory / f"{prefix}{seed}.npz"
    if path.exists():
        return _restore_sample(read_arrays(path))
    sample = simulate(seed)
    with atomic_write(path) as file:
        np.savez(file, **_flatten_sample(sample))
    return sample


def _flatten_sample(sample: Scan | ScanPair, prefix: str = "") -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    for field in fields(sample):
        value = getattr(sample, field.name)
        if isinstance(value, Scan):
            arrays |= _flatten_sample(value, f"{field.name}.")
        elif value is not None:
            arrays[prefix + field.name] = value
    return arrays


def _restore_sample(arrays: dict[str, np.ndarray]) -> Scan | ScanPair:
    fields_by_scan: dict[str, dict[str, Any]] = {"": {}, "source": {}, "target": {}}
    for key, array in arrays.items():
        scan_key, _, name = key.rpartition(".")
        fields_by_scan[scan_key][name] = array if array.ndim else array.item()
    if not fields_by_scan["source"]:
        return Scan(**fields_by_scan[""])
    return ScanPair(Scan(**fields_by_scan["source"]), Scan(**fields_by_scan["target"]), **fields_by_scan[""])
