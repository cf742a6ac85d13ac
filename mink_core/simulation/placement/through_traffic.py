"""Traffic that only follows the main street: in tunnels, in dense convoys and jams, and at very high speeds."""

from numpy.random import Generator

from mink_core.simulation.config import TrafficName
from mink_core.simulation.labels import Label
from mink_core.simulation.placement.foreground import sample_foreground_object
from mink_core.simulation.placement.traffic import (
    FREE_FLOW_SPEED_BOUNDS_MPS,
    MOTORWAY_LABEL_WEIGHTS,
    Lane,
    add_lane_traffic,
    sample_straight_path,
)
from mink_core.simulation.sampling import sample_choice
from mink_core.simulation.scene.builder import SceneBuilder
from mink_core.simulation.scene.motion import MotionPath
from mink_core.simulation.scene.street import Street

_LANE_STATE_WEIGHTS: dict[TrafficName, dict[str, float]] = {
    "normal": {"stopped": 2, "slow": 2, "ego_speed": 3, "free_flow": 3},
    "dense": {"stopped": 1.5, "slow": 2.5, "ego_speed": 4, "free_flow": 1, "fast": 1.5},
    "fast": {"free_flow": 1, "fast": 5},
}
_MEAN_GAP_BOUNDS_M = {"normal": (10, 90), "dense": (1, 8), "fast": (10, 50)}
_FAST_LANE_SPEED_BOUNDS_MPS = (40, 61)
"""With the variation between vehicles and over time, the speeds reach 70 m/s."""
_FAST_LABEL_WEIGHTS: dict[Label, float] = {Label.CAR: 9, Label.MOTORCYCLIST: 1}
_DENSE_LABEL_WEIGHTS: dict[Label, float] = {Label.CAR: 45, Label.TRUCK: 42, Label.BUS: 11, Label.MOTORCYCLIST: 2}
_ONE_WAY_TUNNEL_PROBABILITY = 0.6
_LONG_VEHICLE_SAMPLE_COUNT = 4
"""A vehicle beside the ego vehicle is the longest of this many samples."""


def sample_inner_lane_path(rng: Generator, street: Street, speed: float) -> MotionPath:
    """Sample a straight ego path, on a lane that has a neighbor on both sides if the street has such a lane."""
    lane_index = int(rng.integers(1, street.lane_count - 1)) if street.lane_count > 2 else 0
    return sample_straight_path(rng, 0.0, street.compute_lane_y(1, lane_index) + rng.normal(0, 0.1), 0.0, speed)


def add_through_traffic(rng: Generator, builder: SceneBuilder, ego_path: MotionPath, traffic: TrafficName) -> None:
    """Add vehicles to all lanes of the main street."""
    street = builder.street
    is_one_way = street.scene_name == "tunnel" and rng.random() < _ONE_WAY_TUNNEL_PROBABILITY
    for side in (1, -1):
        direction = 1 if is_one_way else side
        for lane_index in range(street.lane_count):
            y = street.compute_lane_y(side, lane_index)
            # A mast faces the street, so it has no lane and no neighbors.
            ego_lane_offset = round(abs(y - ego_path.y) / street.lane_width) if ego_path.yaw == 0 else None
            is_flanking = traffic == "dense" and direction == 1 and ego_lane_offset == 1
            if is_flanking:
                _add_flanking_vehicle(rng, builder, ego_path, y)
            follows_ego = is_flanking or ego_lane_offset == 0
            state = "ego_speed" if follows_ego else sample_choice(rng, _LANE_STATE_WEIGHTS[traffic])
            speeds = {
                "stopped": 0.0,
                "slow": rng.uniform(0.5, 6),
                "ego_speed": ego_path.speed,
                "free_flow": rng.uniform(*FREE_FLOW_SPEED_BOUNDS_MPS[street.scene_name]),
                "fast": rng.uniform(*_FAST_LANE_SPEED_BOUNDS_MPS),
            }
            label_weights = _DENSE_LABEL_WEIGHTS if traffic == "dense" else MOTORWAY_LABEL_WEIGHTS
            lane = Lane(
                y=y,
                direction=direction,
                speed=speeds[state],
                mean_gap=rng.uniform(*_MEAN_GAP_BOUNDS_M[traffic]),
                label_weights=_FAST_LABEL_WEIGHTS if state == "fast" else label_weights,
                allows_lane_change=lane_index > 0 and direction == side,
            )
            add_lane_traffic(rng, builder, lane, ego_path.speed)


def _add_flanking_vehicle(rng: Generator, builder: SceneBuilder, ego_path: MotionPath, y: float) -> None:
    """Add a long truck or bus abreast of the sensor, at exactly or nearly the ego speed."""
    label = sample_choice(rng, {Label.TRUCK: 3, Label.BUS: 1})
    candidates = [sample_foreground_object(rng, label) for _ in range(_LONG_VEHICLE_SAMPLE_COUNT)]
    vehicle = max(candidates, key=lambda candidate: candidate.length)
    speed = max(0.0, ego_path.speed + rng.normal(0, sample_choice(rng, {0.0: 1, 0.3: 1, 1.5: 1})))
    builder.try_add_object(vehicle, ego_path._replace(x=vehicle.length * rng.uniform(-0.35, 0.35), y=y, speed=speed))
