"""Flow error of ablations and input transformations, on real pairs and on held-out simulated ones.

    python benchmarks/accuracy.py PAIRS_DIRECTORY [--only NAME]... [--weights FILE]...

Scores are computed per pair, on non-ground points within 50 m, and averaged over the pairs with dynamic points.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import numpy as np
import torch
import typer

from mink_core.datasets import PairsConfig, SimulatorDatasetConfig
from mink_core.geometry.transforms import invert_transform, make_transform, make_yaw_transform, transform_points
from mink_core.scan import ScanPair
from mink_flow import FlowEstimator
from mink_flow.evaluation import Accumulator, Protocol
from mink_flow.model.refinement import RecurrentUpdate

METRIC_NAMES = ("fg_dynamic_epe", "fg_static_epe", "bg_static_epe", "three_way_epe", "dynamic_iou")
HELD_OUT_SEED = 500
PairTransform = Callable[[ScanPair], ScanPair]


def load_with_untrained_updates(weights: str) -> FlowEstimator:
    """Load `weights` and reinitialize the recurrent update, which then takes robust point-to-plane steps."""
    estimator = FlowEstimator.load(weights)
    estimator.network.update = RecurrentUpdate(estimator.network.config.hidden_width).to(estimator.engine.device)
    return estimator


def create_frame_change(new_from_old: np.ndarray) -> PairTransform:
    def transform_pair(pair: ScanPair) -> ScanPair:
        assert pair.flow is not None
        assert pair.ego_motion is not None
        source, target = (
            replace(scan, points=transform_points(new_from_old, scan.points)) for scan in (pair.source, pair.target)
        )
        flow = transform_points(make_transform(new_from_old[:3, :3], 0), pair.flow)
        return ScanPair(source, target, pair.dt, new_from_old @ pair.ego_motion @ invert_transform(new_from_old), flow)

    return transform_pair


def shuffle_points(pair: ScanPair) -> ScanPair:
    return pair.select(*(np.random.default_rng(0).permutation(len(scan.points)) for scan in (pair.source, pair.target)))


def compute_mean_scores(
    estimator: FlowEstimator, pairs: Iterable[ScanPair], transform_pair: PairTransform | None, uses_true_masks: bool
) -> list[float]:
    """Return the mean of each of METRIC_NAMES, then the median seconds per pair."""
    rows, durations = [], []
    for original in pairs:
        # The evaluation region is selected first, so that a change of frame scores the same points.
        assert original.flow is not None
        is_inside = (np.abs(original.source.points[:, :2]) <= 50).all(1, keepdims=True)
        pair = replace(original, flow=np.where(is_inside, original.flow, np.nan))
        pair = transform_pair(pair) if transform_pair else pair
        accumulator, start = Accumulator(Protocol(box=None)), perf_counter()
        if uses_true_masks:
            result = estimator.estimate_pair(replace(pair, ego_motion=None))
        else:
            result = estimator(pair.source.points, pair.target.points, pair.dt)
        durations.append(perf_counter() - start)
        accumulator.add(pair, result)
        rows.append([accumulator.scores()[name] for name in METRIC_NAMES])
    means = np.nanmean([row for row in rows if not np.isnan(row[0])], axis=0)
    means[3] = means[:3].mean()
    return [*means, float(np.median(durations))]


def main(
    pairs: Annotated[Path, typer.Argument(help="A directory of real pairs, as `kind: pairs` reads.")],
    simulated: Annotated[int, typer.Option(help="The number of held-out simulated pairs.")] = 60,
    weights: Annotated[list[str] | None, typer.Option(help="Weights to score; `default` by default.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Variants to run; all by default.")] = None,
) -> None:
    pairs_by_kind = {
        "real": list(PairsConfig(root=pairs).open().pairs),
        "simulated": list(SimulatorDatasetConfig(count=simulated, first_seed=HELD_OUT_SEED).open().pairs)
        if simulated
        else [],
    }
    pair_transforms = {
        "turned": create_frame_change(make_yaw_transform(2.2)),
        "lifted": create_frame_change(make_yaw_transform(0, (0, 0, 1.73))),
        "shuffled": shuffle_points,
    }
    settings: dict[str, dict[str, Any]] = {f"iterations={count}": {"iterations": count} for count in (0, 1, 3, 5)}
    settings["refitted"] = {"ego_motion": "refitted"}
    print("weights", "variant", "pairs", *METRIC_NAMES, "seconds", sep="\t")
    for name in weights or ["default"]:
        for variant in only or ["as-is", "untrained", "true-masks", *settings, *pair_transforms]:
            torch.manual_seed(0)
            estimator = (
                load_with_untrained_updates(name)
                if variant == "untrained"
                else FlowEstimator.load(name, **settings.get(variant, {}))
            )
            for kind, kind_pairs in pairs_by_kind.items():
                if kind_pairs:
                    scores = compute_mean_scores(
                        estimator, kind_pairs, pair_transforms.get(variant), variant == "true-masks"
                    )
                    print(name, variant, kind, *(f"{score:.4f}" for score in scores), sep="\t", flush=True)


if __name__ == "__main__":
    typer.run(main)
