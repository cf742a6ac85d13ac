import weakref
from collections import Counter

import numpy as np
import pytest
import torch

from mink_core.errors import InputError
from mink_core.training.data import Source, WeightedMixtureDataset, iterate_batches
from mink_core.training.distributed import DistributedContext
from mink_core.training.settings import TrainConfig


def draw_batches(sources, prepare=None, precompute=lambda sample: sample, world=None, first_step=0, **settings):
    config = TrainConfig(**settings)
    dataset = WeightedMixtureDataset(sources, prepare, config.seed)
    return iterate_batches(dataset, precompute, config, world or DistributedContext(), first_step)


def attach_random_number(sample, rng):
    return sample, rng.random()


def test_sources_are_sampled_by_weight_regardless_of_size():
    sources = [Source("a", 3), Source("b" * 500, 1), Source("", 0)]
    (batch,) = draw_batches(sources, steps=1, batch_size=2000)
    assert Counter(batch)["a"] / 2000 == pytest.approx(0.75, abs=0.03)


def test_each_seed_step_rank_and_batch_index_has_distinct_reproducible_sample():
    def list_batches(rank=0, **settings):
        sources, world = [Source(range(10**12))], DistributedContext(rank, 2)
        return list(draw_batches(sources, attach_random_number, world=world, steps=6, batch_size=3, **settings))

    assert list_batches(first_step=4) == list_batches()[4:]
    batches = list_batches() + list_batches(rank=1) + list_batches(seed=1)
    assert len({sample for batch in batches for sample in batch}) == 3 * 6 * 3


@pytest.mark.parametrize("reuse", [None, 5])
def test_worker_count_does_not_change_samples(toy, reuse):
    def load_points(workers):
        sources = [Source(toy.make_samples(9))]
        batches = draw_batches(sources, toy.add_noise, steps=4, batch_size=2, workers=workers, reuse=reuse)
        return [sample.points for batch in batches for sample in batch]

    np.testing.assert_array_equal(load_points(1), load_points(0))


def test_worker_runs_openmp_kernel_after_parent_ran_one(toy, monkeypatch):
    element_count, thread_count = 2**20, torch.get_num_threads()
    try:
        toy.run_openmp_kernel(element_count, None)
    finally:
        torch.set_num_threads(thread_count)
    monkeypatch.setattr(toy, "INHERITED_BY_FORK", [True])
    assert list(draw_batches([Source([element_count])], toy.run_openmp_kernel, steps=1, workers=1)) == [[element_count]]


def test_input_error_in_worker_keeps_its_message(toy):
    with pytest.raises(InputError, match=r"^scan\.bin is empty\.$"):
        next(draw_batches([Source([1])], toy.raise_input_error, workers=1))


def test_pool_loads_lazily_and_precomputes_each_sample_once():
    precomputed = []

    def record_sample(sample):
        precomputed.append(sample)
        return sample

    batches = draw_batches([Source(range(99))], attach_random_number, record_sample, steps=15, batch_size=2, reuse=10)
    samples = next(batches)
    assert len(precomputed) == 2
    samples += [sample for batch in batches for sample in batch]
    assert len(precomputed) == 10
    assert Counter(samples) == dict.fromkeys(precomputed, 3)
    assert samples[:10] != samples[10:20]


def test_ranks_get_disjoint_shards_of_pool():
    def collect_shard(world):
        batches = draw_batches([Source(range(99))], attach_random_number, world=world, steps=20, reuse=7)
        return {sample for (sample,) in batches}

    first_shard, second_shard = collect_shard(DistributedContext(0, 2)), collect_shard(DistributedContext(1, 2))
    assert not first_shard & second_shard
    assert first_shard | second_shard == collect_shard(DistributedContext())


@pytest.mark.parametrize("rank", [0, 1])
def test_pool_smaller_than_process_count_is_rejected_on_every_rank(rank):
    with pytest.raises(InputError, match=r"train\.reuse is 1, but it must be at least the number of processes, 2"):
        next(draw_batches([Source([1])], world=DistributedContext(rank, 2), reuse=1))


def test_samples_are_released_without_pool():
    live_samples = weakref.WeakValueDictionary()

    def allocate_sample(index, rng):
        sample = np.zeros(3)
        live_samples[id(sample)] = sample
        return sample

    batches = draw_batches([Source(range(20_000))], allocate_sample, steps=5000, batch_size=4)
    assert max(len(live_samples) for _ in batches) <= 8


@pytest.mark.parametrize(
    ("sources", "message"), [([Source([], name="kitti")], "'kitti' has no samples"), ([Source([1], 0)], "weight")]
)
def test_dataset_rejects_empty_source_and_zero_total_weight(sources, message):
    with pytest.raises(InputError, match=message):
        draw_batches(sources)
