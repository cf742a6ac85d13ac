"""The label-free error beside the error against tracked boxes, for models of different quality.

    python benchmarks/label_free_error.py SEQUENCE_DIRECTORY [--weights FILE]...

Both are measured on the held-out pairs of one drive in the layout of `kind: tracked_boxes`, with the same ego-motion.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from scipy.stats import pearsonr, spearmanr

from mink_core.datasets import FolderConfig, TrackedBoxesConfig
from mink_core.geometry.transforms import compute_rigid_flow
from mink_core.scan import ScanPair
from mink_flow import FlowEstimator
from mink_flow.model.refinement import RecurrentUpdate
from mink_flow.training.config import PseudoLabelConfig
from mink_flow.training.model_selection import average_object_errors, sum_object_errors
from mink_flow.training.teacher.dataset import label_dataset

DYNAMIC_BIAS_INDEX = 1


def iterate_estimators(weights: list[str]) -> Iterator[tuple[str, FlowEstimator]]:
    """Yield each of `weights`, then degraded variants of the first."""
    yield from ((name, FlowEstimator.load(name)) for name in weights)
    yield from ((f"iterations={count}", FlowEstimator.load(weights[0], iterations=count)) for count in (1, 2))
    for bias in (-1, 1):
        estimator = FlowEstimator.load(weights[0])
        estimator.network.update.body_head.bias.data[DYNAMIC_BIAS_INDEX] += bias
        yield f"dynamic_bias={bias}", estimator
    torch.manual_seed(0)
    estimator = FlowEstimator.load(weights[0])
    estimator.network.update = RecurrentUpdate(estimator.network.config.hidden_width).to(estimator.engine.device)
    yield "untrained", estimator


def replace_ego_motion(pair: ScanPair, ego_motion: np.ndarray) -> ScanPair:
    assert pair.flow is not None
    assert pair.ego_motion is not None
    ego_flows = [compute_rigid_flow(motion, pair.source.points) for motion in (pair.ego_motion, ego_motion)]
    return replace(pair, ego_motion=ego_motion, flow=pair.flow - ego_flows[0] + ego_flows[1])


def main(
    sequence: Path,
    weights: Annotated[list[str] | None, typer.Option(help="The first one's segmenter is the teacher's.")] = None,
    max_scans: int = 100,
) -> None:
    weights = weights or ["default", "sim", "weak"]
    scans = FolderConfig(root=sequence / "scans", times=sequence / "times.txt")
    teacher = FlowEstimator.load(weights[0])
    pairs = list(label_dataset(scans, PseudoLabelConfig(max_scans=max_scans), teacher.network, teacher.engine).held_out)
    dataset = TrackedBoxesConfig(root=sequence).open()
    times = np.loadtxt(sequence / "times.txt")
    times -= times[0] - scans.open().scans[0].time
    true_pairs = []
    for pair in pairs:
        assert pair.source.time is not None
        assert pair.ego_motion is not None
        true_pair = dataset.pairs[int(np.abs(times - pair.source.time).argmin())]
        true_pairs.append(replace_ego_motion(true_pair, pair.ego_motion))
    rows = []
    print("model", "label_free_error", "true_error", sep="\t")
    for name, estimator in iterate_estimators(weights):
        results = [estimator.estimate_pair(pair) for pair in pairs]
        rows.append(
            [average_object_errors(map(sum_object_errors, labeled, results)) for labeled in (pairs, true_pairs)]
        )
        print(name, *(f"{error:.5f}" for error in rows[-1]), sep="\t", flush=True)
    columns = np.transpose(rows)
    print(f"{len(pairs)} pairs: Pearson {pearsonr(*columns)[0]:.3f}, Spearman {spearmanr(*columns)[0]:.3f}")


if __name__ == "__main__":
    typer.run(main)
