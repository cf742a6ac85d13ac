"""The time and peak memory of a single pair with ten times the points or ten times the objects."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from timing import get_peak_megabytes, measure_interleaved_seconds

from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.scan import Scan, ScanPair
from mink_core.simulation import simulate_pair
from mink_flow import FlowEstimator
from speed_parts.context import BenchmarkContext, print_table
from speed_parts.inputs import SEED, SIMULATOR_CONFIGS

_TILE_SIZE_M = 80.0
_CAR_SIZE_M, _POINTS_PER_CAR, _CAR_SPACING_M, _CARS_PER_ROW = np.array([4.2, 1.8, 1.5]), 400, 7.0, 20


def run_part(context: BenchmarkContext) -> None:
    estimator = FlowEstimator.load(device=context.device, engine=context.engine)
    columns = "Ten times", "Points", "Objects", "Before, ms", "After, ms", "Ratio", "Peak MB so far"
    print_table("Scaling", columns, ([name, *_compare_pairs(estimator, *pairs)] for name, *pairs in _generate_cases()))


def _compare_pairs(estimator: FlowEstimator, *pairs: ScanPair) -> list[object]:
    points = " to ".join(f"{len(pair.source.points):,}" for pair in pairs)
    objects = " to ".join(str(len(estimator.estimate_pair(pair).objects)) for pair in pairs)
    before, after = measure_interleaved_seconds(*(partial(estimator.estimate_pair, pair) for pair in pairs))
    return [points, objects, 1e3 * before, 1e3 * after, after / before, get_peak_megabytes()]


def _generate_cases() -> Iterator[tuple[str, ScanPair, ScanPair]]:
    simulator_config = SIMULATOR_CONFIGS["large"]
    pair = simulate_pair(SEED, simulator_config)
    yield "The points, from a thinned scan", _remove_ground_truth(pair, stride=10), _remove_ground_truth(pair)
    yield "The objects", _create_parking_lot(40), _create_parking_lot(400)
    dense_config = simulator_config.model_copy(update={"beams": (128, 128), "columns": (10415, 10415)})
    yield (
        "The points, from a denser sensor",
        _remove_ground_truth(pair),
        _remove_ground_truth(simulate_pair(SEED, dense_config)),
    )
    yield "The points and objects, over more streets", _tile_pair(pair, 1), _tile_pair(pair, 10)


def _remove_ground_truth(pair: ScanPair, stride: int = 1) -> ScanPair:
    """Keep every `stride`-th point, without the labels and the ego-motion that `estimate_pair` would use."""
    return ScanPair(Scan(pair.source.points[::stride]), Scan(pair.target.points[::stride]), pair.dt)


def _tile_pair(pair: ScanPair, count: int) -> ScanPair:
    """Tile `count` copies of the square around the sensor. This is the worst case: the voxel count grows too."""
    assert pair.ego_motion is not None
    cells = np.array(list(np.ndindex(5, 5, 1))) - (2, 2, 0)
    shifts, scans = _TILE_SIZE_M * cells[np.argsort(np.square(cells).sum(1), kind="stable")[:count]], []
    for scan, rotation in ((pair.source, np.eye(3)), (pair.target, pair.ego_motion[:3, :3])):
        tile = scan.points[np.abs(scan.points[:, :2]).max(1) < _TILE_SIZE_M / 2]
        scans.append(Scan(np.concatenate([tile + rotation @ shift for shift in shifts], dtype=np.float32)))
    return ScanPair(scans[0], scans[1], pair.dt)


def _create_parking_lot(car_count: int) -> ScanPair:
    """Return moving boxes on a plane with walls. They have foreground labels, so that each becomes an object."""
    rng, side_length = np.random.default_rng(SEED), _CAR_SPACING_M * (_CARS_PER_ROW + 2)
    cells = np.array(list(np.ndindex(_CARS_PER_ROW, _CARS_PER_ROW, 1))) - (_CARS_PER_ROW / 2, _CARS_PER_ROW / 2, -0.04)
    positions = rng.permutation(_CAR_SPACING_M * cells)[:car_count]
    displacements = rng.uniform(-1, 1, (car_count, 3)) * (1, 0.2, 0)
    target_from_source, scans = make_yaw_transform(0.01, (-1, 0, 0)), []
    for ego_motion, corners in ((np.eye(4), positions), (target_from_source, positions + displacements)):
        background = _sample_cube_surface(rng, 20_000) * (side_length, side_length, 4)
        background[:, :2] -= side_length / 2
        background[background[:, 2] == 4, 2] = 0
        car_points = _sample_cube_surface(rng, car_count * _POINTS_PER_CAR) * _CAR_SIZE_M
        boxes = car_points.reshape(car_count, -1, 3) + corners[:, None]
        points = transform_points(ego_motion, np.vstack([background, *boxes])).astype(np.float32)
        scans.append(Scan(points, foreground=(np.arange(len(points)) >= len(background)).astype(np.int8)))
    return ScanPair(scans[0], scans[1], 0.1)


def _sample_cube_surface(rng: np.random.Generator, count: int) -> np.ndarray:
    """Return (count, 3) random points on the faces of the unit cube."""
    points = rng.random((count, 3))
    points[np.arange(count), rng.integers(3, size=count)] = rng.integers(2, size=count)
    return points
