"""Running an estimator over a data set."""

from collections.abc import Sequence

import numpy as np
from rich.console import Console
from rich.progress import track

from mink_core.datasets.selection import subsample_pairs
from mink_core.errors import InputError
from mink_core.scan import ScanPair
from mink_flow.evaluation.accumulator import Accumulator
from mink_flow.evaluation.prediction import Predict
from mink_flow.evaluation.protocol import Protocol
from mink_flow.evaluation.report import Report
from mink_seg.evaluation.model_info import ModelInfo


def evaluate(
    pairs: Sequence[ScanPair], predict: Predict, protocol: Protocol | None = None, model: ModelInfo | None = None
) -> Report:
    """Score `predict` on one pair in `protocol.every` of each recording. `model` identifies it in the report."""
    protocol = protocol or Protocol()
    return score_pairs(subsample_pairs(pairs, protocol.every), predict, protocol, model)


def score_pairs(pairs: Sequence[ScanPair], predict: Predict, protocol: Protocol, model: ModelInfo | None) -> Report:
    """Score `predict` on already subsampled pairs. It receives only the ground truth that `protocol` allows."""
    if not pairs:
        raise InputError("The data set has no pairs to score.")
    accumulator = Accumulator(protocol)
    for pair in track(pairs, "Scoring", console=Console(stderr=True), transient=True):
        pair = protocol.select(pair)
        if not (len(pair.source.points) and len(pair.target.points)):
            raise InputError(f"The protocol leaves no points in a scan of {pair.name}; check its box and depth.")
        if pair.flow is None and pair.ego_motion is None and pair.source.foreground is None:
            continue
        accumulator.add(pair, predict(protocol.withhold_truth(pair)))
    scores = accumulator.scores()
    if np.isnan(list(scores.values())).all():
        raise InputError("The data set has no flow, poses or labels to score against.")
    return Report(protocol, accumulator.pair_count, accumulator.point_count, scores, model)
