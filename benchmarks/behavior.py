"""Ego-motion error in hard cases, streams against separate pairs, and confidence calibration, on held-out drives.

python benchmarks/behavior.py [--drives N]
"""

from collections.abc import Iterator
from itertools import count, islice

import numpy as np
import typer

from mink_core.scan import ScanPair
from mink_core.simulation import SimulatorConfig, simulate_pair, simulate_sequence
from mink_flow import FlowEstimator, FlowResult
from mink_flow.evaluation import Accumulator
from mink_flow.evaluation.metrics import compute_ego_motion_errors

HELD_OUT_SEED = 700
_LARGE_VEHICLE_LABELS = (257, 258, 259)
_PAIRS_PER_DRIVE = 6


def generate_ego_motion_cases(pair_count: int) -> dict[str, Iterator[ScanPair]]:
    def simulate_pairs(**settings: object) -> Iterator[ScanPair]:
        config = SimulatorConfig.model_validate({"compensated_share": 1, "rate_hz": (10, 10)} | settings)
        return (simulate_pair(seed, config) for seed in count(HELD_OUT_SEED))

    def remove_ground(pair: ScanPair) -> ScanPair:
        assert pair.source.ground is not None
        assert pair.target.ground is not None
        return pair.select(~pair.source.ground, ~pair.target.ground)

    def is_beside_truck(pair: ScanPair) -> bool:
        assert pair.source.labels is not None
        return bool(np.isin(pair.source.labels, _LARGE_VEHICLE_LABELS).mean() > 1 / 3)

    return {
        "ordinary": islice(simulate_pairs(), pair_count),
        "35 m/s": islice(simulate_pairs(scene="motorway", ego_speed=(35, 35)), pair_count),
        "2 Hz": islice(simulate_pairs(rate_hz=(2, 2), sensor="hdl32"), pair_count),
        "ground removed": map(remove_ground, islice(simulate_pairs(), pair_count)),
        "beside a truck": islice(filter(is_beside_truck, islice(simulate_pairs(), 280)), pair_count),
    }


def report_ego_motion(estimator: FlowEstimator, pair_count: int) -> None:
    for name, cases in generate_ego_motion_cases(pair_count).items():
        errors = []
        for pair in cases:
            assert pair.ego_motion is not None
            errors.append(
                compute_ego_motion_errors(
                    estimator(pair.source.points, pair.target.points, pair.dt).ego_motion, pair.ego_motion
                )
            )
        (degrees, meters), (max_degrees, max_meters) = np.median(errors, axis=0), np.max(errors, axis=0)
        print(f"Ego-motion, {name}, {len(errors)} pairs: median {meters:.4f} m and {degrees:.3f} degrees, ", end="")
        print(f"worst {max_meters:.3f} m and {max_degrees:.3f} degrees", flush=True)


def compute_object_errors(pair: ScanPair, result: FlowResult) -> list[tuple[float, float, bool]]:
    """Return each object's confidence, its mean EPE in meters, and whether it was classified as dynamic."""
    error = np.linalg.norm(result.flow - pair.flow, axis=1)
    return [
        (rigid_object.confidence, error[result.object_id == rigid_object.id].mean(), rigid_object.dynamic)
        for rigid_object in result.objects
    ]


def report_streams(estimator: FlowEstimator, drive_count: int) -> None:
    pairwise_accumulator, stream_accumulator, objects = Accumulator(), Accumulator(), []
    for seed in range(HELD_OUT_SEED, HELD_OUT_SEED + drive_count):
        drive = simulate_sequence(seed, _PAIRS_PER_DRIVE, SimulatorConfig(rate_hz=(5, 20)))
        scans = [drive[0].source.points, *(pair.target.points for pair in drive)]
        for pair, result in zip(drive, estimator.stream(scans, drive[0].dt), strict=True):
            pairwise_result = estimator(pair.source.points, pair.target.points, pair.dt)
            pairwise_accumulator.add(pair, pairwise_result)
            stream_accumulator.add(pair, result)
            objects += compute_object_errors(pair, pairwise_result)
    for name, accumulator in (("Separate pairs", pairwise_accumulator), ("Stream", stream_accumulator)):
        scores = accumulator.scores()
        print(f"{name}:", *(f"{key} {scores[key]:.4f}" for key in ("fg_dynamic_epe", "three_way_epe", "dynamic_iou")))
    ranked = np.array(sorted(objects))
    for name, rows in (("All objects", ranked), ("Moving objects", ranked[ranked[:, 2] > 0])):
        quintiles = (
            f"{quintile[:, 1].mean():.3f} m at {quintile[:, 0].mean():.2f}" for quintile in np.array_split(rows, 5)
        )
        print(f"{name} ({len(rows)}), error by confidence quintile:", ", ".join(quintiles))


def main(weights: str = "default", pairs: int = 20, drives: int = 30) -> None:
    estimator = FlowEstimator.load(weights, checks=False)
    if pairs:
        report_ego_motion(estimator, pairs)
    if drives:
        report_streams(estimator, drives)


if __name__ == "__main__":
    typer.run(main)
