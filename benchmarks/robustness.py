"""How often hard scenes are estimated correctly, rejected, or silently wrong.

python benchmarks/robustness.py [--pairs N] [--only KIND] [--weights W]
"""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer
from speed_parts.context import print_table

from mink_core.scan import ScanPair
from mink_core.simulation import HARD_SCENES, SimulatorConfig, simulate_pair
from mink_flow import FlowEstimator, InputError
from mink_flow.config import DYNAMIC_SPEED_M_S
from mink_flow.evaluation.metrics import compute_ego_motion_errors

HELD_OUT_SEED = 800
MAX_ERROR_M = 0.2
KINDS: dict[str, dict[str, Any]] = {"ordinary": {}, **HARD_SCENES}
_SCORED_RANGE_M = 50.0


def measure_errors(estimator: FlowEstimator, pair: ScanPair, is_ego_motion_given: bool) -> np.ndarray:
    """Return the ego-motion's translation error, the non-ground EPE and the dynamic EPE; all NaN if rejected."""
    assert pair.ego_motion is not None
    assert pair.flow is not None
    assert pair.source.ground is not None
    points = pair.source.points
    try:
        result = estimator(points, pair.target.points, pair.dt, pair.ego_motion if is_ego_motion_given else None)
    except InputError:
        return np.full(3, np.nan)
    is_scored = ~pair.source.ground & (np.abs(points[:, :2]).max(1) < _SCORED_RANGE_M) & (pair.source.labels != 0)
    own_motions = pair.flow - (points @ (pair.ego_motion[:3, :3] - np.eye(3)).T + pair.ego_motion[:3, 3])
    is_dynamic = is_scored & (np.linalg.norm(own_motions, axis=1) > DYNAMIC_SPEED_M_S * pair.dt)
    errors = np.linalg.norm(result.flow - pair.flow, axis=1)
    means = [errors[mask].mean() if mask.any() else np.nan for mask in (is_scored, is_dynamic)]
    return np.array([compute_ego_motion_errors(result.ego_motion, pair.ego_motion)[1], *means])


def iterate_errors(estimator: FlowEstimator, kind: str, pair_count: int) -> Iterator[np.ndarray]:
    """A scan without background says nothing of the ego-motion, so its user gives the identity."""
    config = SimulatorConfig.model_validate(KINDS[kind] | {"rate_hz": (10, 10)})
    for seed in range(HELD_OUT_SEED, HELD_OUT_SEED + pair_count):
        yield measure_errors(estimator, simulate_pair(seed, config), config.subtract_background)


def summarize_errors(errors: np.ndarray) -> list[float]:
    ego_errors, flow_errors, dynamic_errors = errors.T
    is_rejected, is_ego_wrong = np.isnan(ego_errors), ego_errors > MAX_ERROR_M
    is_flow_wrong = ~is_ego_wrong & (flow_errors > MAX_ERROR_M)
    masks = ~(is_rejected | is_ego_wrong | is_flow_wrong), is_rejected, is_ego_wrong, is_flow_wrong
    dynamic_errors = dynamic_errors[~np.isnan(dynamic_errors)]
    return [*(100 * mask.mean() for mask in masks), np.median(dynamic_errors) if len(dynamic_errors) else np.nan]


def main(
    weights: str = "default",
    pairs: Annotated[int, typer.Option(help="Of each kind.")] = 32,
    only: Annotated[list[str] | None, typer.Option(help=f"Among {', '.join(KINDS)}. Repeatable.")] = None,
) -> None:
    if unknown := set(only or ()) - KINDS.keys():
        raise typer.BadParameter(f"{', '.join(sorted(unknown))} is not among {', '.join(KINDS)}.")
    estimator = FlowEstimator.load(weights)
    errors = {kind: np.array(list(iterate_errors(estimator, kind, pairs))) for kind in only or KINDS}
    errors["all"] = np.concatenate(list(errors.values()))
    titles = "Kind", "Pairs", "Correct %", "Rejected %", "Wrong ego-motion %", "Wrong flow %", "Median dynamic EPE"
    print_table(
        "Hard scenes", titles, ([kind, len(values), *summarize_errors(values)] for kind, values in errors.items())
    )


if __name__ == "__main__":
    typer.run(main)
