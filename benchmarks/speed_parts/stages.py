"""The time of each stage of a stream, in exact mode. On CUDA, each stage ends with a synchronization."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest.mock import patch

import torch
from timing import measure_seconds

from mink_flow import FlowEstimator, pipeline
from mink_flow import estimator as estimation
from mink_flow.clustering import foreground
from mink_flow.frames import encoding
from mink_flow.model.network import PatchModel
from mink_flow.tracking.tracker import Tracker
from mink_seg.models.semantic import SemanticNetwork
from speed_parts.context import BenchmarkContext, print_table
from speed_parts.inputs import cycle_forward_and_backward, read_drive

STAGES: dict[str, list[tuple[Any, str]]] = {
    "Preprocessing": [(pipeline, "canonicalize_scan")],
    "Upload and download": [(pipeline, "upload_scans"), (pipeline, "upload_pairs"), (pipeline, "download")],
    "Voxels and heights": [(encoding, "voxelize_points"), (encoding, "compute_voxel_heights")],
    "Backbone and head": [(SemanticNetwork, "segment")],
    "Landmarks and search structures": [
        (encoding, "find_airborne_voxels"),
        (encoding.RegistrationCloud, "from_points"),
        (encoding.Components, "from_voxels"),
        (encoding.FrameBatch, "with_scene_index"),
    ],
    "Ego-motion": [(estimation, "estimate_ego_motion")],
    "Candidate scores": [(estimation, "compute_candidate_scores")],
    "DBSCAN": [(foreground, "run_dbscan")],
    "Clusters and patches": [(estimation, "cluster_foreground")],
    "Descriptors and patch features": [(PatchModel, "encode_clusters")],
    "Voting": [(PatchModel, "propose_motions")],
    "Alignment residuals": [(PatchModel, "compute_residuals")],
    "Recurrent updates": [(PatchModel, "refine_flow")],
    "Kabsch": [(PatchModel, "fit_motions")],
    "Hypothesis selection": [(PatchModel, "prune_hypotheses"), (PatchModel, "select_best_hypotheses")],
    "Tracking": [(Tracker, "upload_prior"), (estimation, "associate_tracks"), (Tracker, "update")],
    "Overlap and observability": [
        (pipeline, "measure_evidence"),
        (pipeline, "validate_overlap"),
        (pipeline, "resolve_ego_motion"),
    ],
    "Result": [(pipeline, "read_cluster_motions"), (pipeline, "build_flow_result")],
}
"""The functions of each stage, as (owner, attribute name). A stage's time excludes the stages nested in it."""
OTHER_STAGE = "Between stages"
_WARMUP_SCAN_COUNT, _SCAN_COUNT = 2, 10
_GRAPH_WARMUP_SCAN_COUNT = 30
"""Three cycles over a drive, so that the capacities are final and every graph is captured."""


def run_part(context: BenchmarkContext) -> None:
    estimator = FlowEstimator.load(device=context.device, engine=context.engine)
    columns = [_measure_drive(estimator, directory) for directory in context.drives.values()]
    rows = ([name, *(1e3 * column[name] / _SCAN_COUNT for column in columns)] for name in columns[0])
    print_table("The stages of a stream, in milliseconds per scan", ["Stage", *context.drives], rows)


def _measure_drive(estimator: FlowEstimator, directory: Path) -> dict[str, float]:
    """Return the seconds of each table row, for _SCAN_COUNT scans."""
    scans, engine = read_drive(directory), estimator.engine
    exact_estimator = FlowEstimator(estimator.network, engine)
    exact_estimator.pipeline = pipeline.Pipeline(estimator.network, engine, estimation.estimate_motion, is_padded=False)
    stream = exact_estimator.stream(cycle_forward_and_backward(scans))
    list(islice(stream, _WARMUP_SCAN_COUNT))
    seconds = measure_stage_seconds(islice(stream, _SCAN_COUNT), engine.device)
    seconds["Total"] = sum(seconds.values())
    if engine.device.type == "cuda":
        stream = estimator.stream(cycle_forward_and_backward(scans))
        list(islice(stream, _GRAPH_WARMUP_SCAN_COUNT))
        seconds["Total in the default mode (graph replay)"] = measure_seconds(lambda: list(islice(stream, _SCAN_COUNT)))
    return seconds


def measure_stage_seconds(results: Iterator[object], device: torch.device) -> dict[str, float]:
    """Consume the lazy stream `results`, and return the seconds spent in each stage."""
    seconds, stage_stack, last_time = dict.fromkeys([*STAGES, OTHER_STAGE], 0.0), [OTHER_STAGE], perf_counter()

    def add_elapsed_time() -> None:
        nonlocal last_time
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        now = perf_counter()
        seconds[stage_stack[-1]] += now - last_time
        last_time = now

    def wrap_with_timer(stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call_function(*arguments: Any, **keywords: Any) -> Any:
            add_elapsed_time()
            stage_stack.append(stage)
            try:
                return function(*arguments, **keywords)
            finally:
                add_elapsed_time()
                stage_stack.pop()

        return call_function

    with ExitStack() as patches:
        for stage, functions in STAGES.items():
            for owner, name in functions:
                patches.enter_context(patch.object(owner, name, wrap_with_timer(stage, getattr(owner, name))))
        last_time = perf_counter()
        for _ in results:
            add_elapsed_time()
    return seconds
