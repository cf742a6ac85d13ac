"""The seeded sampler. A step's samples depend only on the seed, so resuming needs no data loader state."""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from mink_core.errors import InputError
from mink_core.training.distributed import DistributedContext, capture_result, unwrap_result
from mink_core.training.settings import TrainConfig

SampleTransform = Callable[[Any, np.random.Generator], Any]
_SeedKey = tuple[int, ...]


@dataclass(frozen=True)
class Source:
    """One training dataset. The sampler selects a source in proportion to `weight`, then a sample uniformly."""

    samples: Sequence[Any]
    """Should load a sample only when indexed and be cheap to pickle, because each worker gets a copy."""
    weight: float = 1.0
    name: str = "data"


class SeedNamespace(IntEnum):
    """The first element of a seed key. It gives each use of `train.seed` an independent random stream."""

    SAMPLE = 0
    POOL = 1
    POOL_ORDER = 2
    STEP = 3
    VALIDATION = 4


def create_rng(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


class WeightedMixtureDataset(Dataset[Any]):
    """Maps a seed key to a randomly drawn, prepared sample. Pass each item through `unwrap_result`."""

    def __init__(self, sources: Sequence[Source], prepare: SampleTransform | None, seed: int) -> None:
        self.sources = [source for source in sources if source.weight > 0]
        if not self.sources:
            raise InputError("There is nothing to train on: no entry of `data` has a weight above 0.")
        for source in self.sources:
            if len(source.samples) == 0:
                raise InputError(f"The training source '{source.name}' has no samples.")
        weights = np.array([source.weight for source in self.sources])
        self.probabilities = weights / weights.sum()
        self.prepare = prepare
        self.seed = seed

    def __getitem__(self, key: _SeedKey) -> Any:
        # Returned and not raised, because DataLoader adds a traceback to the message of a worker's exception.
        return capture_result(lambda: self._draw_sample(create_rng(self.seed, *key)))

    def _draw_sample(self, rng: np.random.Generator) -> Any:
        samples = self.sources[rng.choice(len(self.sources), p=self.probabilities)].samples
        sample = samples[int(rng.integers(len(samples)))]
        return sample if self.prepare is None else self.prepare(sample, rng)


def iterate_batches(
    dataset: WeightedMixtureDataset,
    precompute: Callable[[Any], Any],
    config: TrainConfig,
    world: DistributedContext,
    first_step: int,
) -> Generator[list[Any], None, None]:
    """Yield this rank's `config.samples_per_step` samples for each step from the zero-based `first_step`."""
    steps = range(first_step, config.steps)
    if config.reuse is None:
        keys = (
            (SeedNamespace.SAMPLE, step, world.rank, sample_index)
            for step in steps
            for sample_index in range(config.samples_per_step)
        )
        samples: Iterator[Any] = map(precompute, _load_samples(dataset, keys, config))
    else:
        samples = _iterate_pool(dataset, precompute, config, world, first_step)
    for _ in steps:
        yield list(islice(samples, config.samples_per_step))


def _iterate_pool(
    dataset: WeightedMixtureDataset,
    precompute: Callable[[Any], Any],
    config: TrainConfig,
    world: DistributedContext,
    first_step: int,
) -> Iterator[Any]:
    """Yield shuffled epochs over this rank's shard of the `train.reuse` pool, caching each sample on first use."""
    pool_size = config.reuse or 0
    if pool_size < world.size:
        raise InputError(f"train.reuse is {pool_size}, but it must be at least the number of processes, {world.size}.")
    shard = range(world.rank, pool_size, world.size)

    def iterate_indices() -> Iterator[int]:
        rngs = (create_rng(config.seed, SeedNamespace.POOL_ORDER, world.rank, epoch) for epoch in count())
        indices = (index for rng in rngs for index in rng.permutation(shard).tolist())
        return islice(indices, first_step * config.samples_per_step, config.steps * config.samples_per_step)

    # Any 2 * len(shard) consecutive indices contain a complete epoch, whatever first_step is.
    load_order = dict.fromkeys(islice(iterate_indices(), 2 * len(shard)))
    samples = _load_samples(dataset, ((SeedNamespace.POOL, index) for index in load_order), config)
    cache: dict[int, Any] = {}
    for index in iterate_indices():
        if index not in cache:
            cache[index] = precompute(next(samples))
            if len(cache) == len(load_order):
                samples.close()  # Shuts down the workers.
        yield cache[index]


def _load_samples(
    dataset: WeightedMixtureDataset, keys: Iterable[_SeedKey], config: TrainConfig
) -> Generator[Any, None, None]:
    with TemporaryDirectory() as directory:
        shared_dataset = _PickledDataset(dataset, Path(directory) / "dataset.pickle") if config.workers else dataset
        yield from map(unwrap_result, _create_loader(shared_dataset, keys, config))


class _PickledDataset(Dataset[Any]):
    """Passes a dataset to the workers as a file.

    A pickle that exceeds the pipe's buffer blocks the parent until the worker has imported torch, so that the workers
    would start one after another.
    """

    def __init__(self, dataset: WeightedMixtureDataset, path: Path) -> None:
        path.write_bytes(pickle.dumps(dataset))
        self._path = path

    @cached_property
    def _dataset(self) -> WeightedMixtureDataset:
        return pickle.loads(self._path.read_bytes())

    def __getitem__(self, key: _SeedKey) -> Any:
        return self._dataset[key]


def _create_loader(dataset: Dataset[Any], keys: Iterable[_SeedKey], config: TrainConfig) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=keys,
        collate_fn=_keep_sample,
        num_workers=config.workers,
        # A forked worker would deadlock in GNU OpenMP once this process has run a parallel torch or Numba kernel.
        multiprocessing_context="spawn" if config.workers else None,
        # Delivery is in order, so with a short queue the workers would idle behind the slowest sample.
        prefetch_factor=max(8, 2 * config.samples_per_step // config.workers) if config.workers else None,
    )


def _keep_sample(sample: Any) -> Any:
    """Replace the default `collate_fn`, which converts NumPy arrays to tensors."""
    return sample
