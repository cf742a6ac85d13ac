"""Rigid scene flow for a pair of scans, or a stream of them. `estimate_motion` is the whole algorithm."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from mink_core.errors import InputError
from mink_core.geometry.transforms import validate_transform
from mink_core.scan import ScanPair
from mink_core.sparse.engines import Engine, select_engine
from mink_flow.clustering.candidates import compute_candidate_scores
from mink_flow.clustering.foreground import ClusterBatch, cluster_foreground
from mink_flow.config import MAX_DT_S, FlowConfig
from mink_flow.ego_motion.estimation import EgoMotion, estimate_ego_motion
from mink_flow.frames.window import FrameWindow
from mink_flow.model.network import FlowNetwork
from mink_flow.pipeline import EncodedFrame, Pipeline, SceneMotion
from mink_flow.result import FlowResult
from mink_flow.stream import FlowStream, convert_to_scan
from mink_flow.tracking.association import TrackPrior, associate_tracks

_RANKING_ITERATION_COUNT = 2
"""Every hypothesis gets this many updates before each cluster keeps its best."""
_SCAN_NAMES = ("The source scan", "The target scan")


def estimate_motion(
    network: FlowNetwork, window: FrameWindow, tracks: TrackPrior | None = None, iteration_count: int | None = None
) -> SceneMotion:
    """Estimate the ego-motion and each cluster's own motion, for a stream's frames or a batch of training pairs."""
    ego_motion, clusters = find_clusters(window, network.config)
    return estimate_cluster_motions(network, ego_motion, clusters, tracks, iteration_count)


def find_clusters(window: FrameWindow, config: FlowConfig) -> tuple[EgoMotion, ClusterBatch]:
    """The first half of `estimate_motion`. It reads no weights, so training on a frozen segmenter can cache it."""
    window, ego_motion = estimate_ego_motion(window, config.registration)
    candidates = compute_candidate_scores(window, ego_motion.transforms, config)
    return ego_motion, cluster_foreground(window, candidates, config)


def estimate_cluster_motions(
    network: FlowNetwork, ego_motion: EgoMotion, clusters: ClusterBatch, tracks: TrackPrior | None = None,
    iteration_count: int | None = None, is_selected: Tensor | None = None,
) -> SceneMotion:  # fmt: skip
    """The second half of `estimate_motion`, for the clusters that `is_selected` (C,) lists; the default is all."""
    model = network.motion_model
    encoded = model.encode_clusters(clusters)
    association = associate_tracks(clusters, tracks, network.config.tracking.match_distance) if tracks else None
    is_selected = clusters.pair_ids >= 0 if is_selected is None else is_selected
    state = model.propose_motions(encoded, is_selected, association.dynamic_translations if association else None)
    states = [state]
    for iteration in range(network.config.iterations if iteration_count is None else iteration_count):
        if iteration == _RANKING_ITERATION_COUNT:
            state = model.prune_hypotheses(state, encoded)
        residuals = model.compute_residuals(state, encoded)
        update = model.refine_flow(state, encoded, residuals)
        state = model.fit_motions(state, encoded, update)
        states += [state] if torch.is_grad_enabled() else []
    return SceneMotion(ego_motion, encoded, association, states, model.select_best_hypotheses(state, encoded))


class FlowEstimator:
    def __init__(self, network: FlowNetwork, engine: Engine, checks: bool = True) -> None:
        """With `checks`, scans are refused if they do not overlap, do not determine the ego-motion, or are clearly not
        z up or not in meters.
        """
        self.network, self.engine, self.checks = network.to(engine.device).eval(), engine, checks
        self.pipeline = Pipeline(self.network, engine, estimate_motion)

    @classmethod
    def load(
        cls, path: str | Path = "default", device: str | torch.device = "auto", engine: str = "auto",
        checks: bool = True, allow_plugins: str | Iterable[str] = (), **settings: Any,
    ) -> Self:  # fmt: skip
        """Load a weight file, or the shipped `default`, `sim` or `weak`.

        `settings`, such as `iterations`, override its own.
        A file that refers to a plug-in is refused unless `allow_plugins` lists that import path.
        """
        return cls(FlowNetwork.from_file(path, settings, allow_plugins), select_engine(engine, device), checks)

    def __call__(
        self, source: Any, target: Any, dt: float = 0.1, ego_motion: Any = None, names: tuple[str, str] = _SCAN_NAMES
    ) -> FlowResult:
        """Estimate the flow from `source` to `target`. An `ego_motion` (4, 4) is kept exactly; errors use `names`.

        Each scan is (N, 3+) points in meters with z up, or a `Scan`, whose times replace `dt` and whose poses give
        the ego-motion.
        """
        frames, dt, ego_motion = self._encode_pair(source, target, dt, ego_motion, names)
        return self.pipeline.estimate_flow(*frames, dt, self.checks, ego_motion=ego_motion)

    def estimate_per_iteration(
        self, source: Any, target: Any, dt: float = 0.1, ego_motion: Any = None
    ) -> list[np.ndarray]:
        """Return the flow (N, 3) after the initial estimate and after each update. The last is the result's."""
        frames, dt, ego_motion = self._encode_pair(source, target, dt, ego_motion, _SCAN_NAMES)
        return [
            self.pipeline.estimate_flow(
                *frames, dt, self.checks and not count, ego_motion=ego_motion, iteration_count=count
            ).flow
            for count in range(self.network.config.iterations + 1)
        ]

    def estimate_pair(self, pair: ScanPair) -> FlowResult:
        """For evaluation: the pair's `ego_motion` and foreground labels are used as given, and nothing is checked."""
        dt, ego_motion = _validate_dt(pair.dt), _validate_ego_motion(pair.ego_motion)
        source_labels, target_labels = (
            None if scan.foreground is None else scan.foreground > 0 for scan in (pair.source, pair.target)
        )
        source = self.pipeline.encode_scan(replace(pair.source, pose=None), _SCAN_NAMES[0], False, None, source_labels)
        target = self.pipeline.encode_scan(
            pair.target, _SCAN_NAMES[1], False, source.canonical.transforms, target_labels
        )
        return self.pipeline.estimate_flow(source, target, dt, False, ego_motion=ego_motion)

    def stream(self, scans: Iterable[Any], dt: float = 0.1) -> Iterator[FlowResult]:
        """Yield the flow from each scan to the next. Each scan is encoded once, and objects keep their `id`.

        A pair that cannot be matched gives NaN flow and a logged reason. After it, or after a gap, tracks restart.
        """
        return self.open_stream(dt).iterate_results(scans)

    def open_stream(self, dt: float = 0.1) -> FlowStream:
        """Return a stream to `push` scans into one at a time."""
        return FlowStream(self.pipeline, _validate_dt(dt), self.checks)

    def _encode_pair(
        self, source: Any, target: Any, dt: float, ego_motion: Any, names: tuple[str, str]
    ) -> tuple[tuple[EncodedFrame, EncodedFrame], float, np.ndarray | None]:
        source, target = convert_to_scan(source), convert_to_scan(target)
        if source.time is not None and target.time is not None:
            dt = target.time - source.time
        dt, ego_motion = _validate_dt(dt), _validate_ego_motion(ego_motion)
        first = self.pipeline.encode_scan(source, names[0], self.checks)
        return (
            (first, self.pipeline.encode_scan(target, names[1], self.checks, first.canonical.transforms)),
            dt,
            ego_motion,
        )


def _validate_dt(dt: float) -> float:
    if not 0 < dt <= MAX_DT_S:
        raise InputError(f"dt must be above 0 and at most {MAX_DT_S:g} seconds, not {dt}.")
    return float(dt)


def _validate_ego_motion(ego_motion: Any) -> np.ndarray | None:
    return None if ego_motion is None else validate_transform(ego_motion, "ego_motion")
