"""The labeling rules, on drives of cuboids whose segmenter labels every obstacle as background."""

import weakref
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from mink_core.datasets.partial_labels import PartialLabel
from mink_core.geometry.transforms import invert_transform, make_yaw_transform, transform_points
from mink_flow.labeling.drive import label_drive
from mink_flow.labeling.observation import Observation
from mink_flow.labeling.pooling import WINDOW_RADIUS_S

CAR, PERSON, ROAD, BUILDING, VEGETATION = CLASS_IDS = np.array([10, 30, 40, 50, 70])
DT = 0.2
PERSON_SIZE, RIDER_SIZE, CAR_SIZE, TRUCK_SIZE = (0.4, 0.5, 1.75), (1.7, 0.6, 1.7), (4.2, 1.8, 1.5), (8, 2.5, 3.4)


class Body(NamedTuple):
    size: tuple
    speed: float = 0.0
    predicted_id: int = VEGETATION
    position: tuple = (0, 4)
    stop_time: float = np.inf
    is_detected: bool = True
    """Whether the flow stream reports it while it moves."""


def sample_surface(size):
    axes = [np.linspace(0, length, int(length / 0.15) + 2) for length in size]
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 3)
    return points[((points == 0) | (points == size))[:, :2].any(1) & (points[:, 2] > 0.3)]


def observe_bodies(bodies, scan_index):
    """Return the observation of a sensor that drives along an arc, and each point's index in `bodies`, or -1."""
    time = scan_index * DT
    parts = [np.mgrid[-3:3:0.5, -3:0:0.5, 0:1].reshape(3, -1).T + 0.03]
    parts += [
        sample_surface(body.size) + np.array([*body.position, 0]) + (body.speed * min(time, body.stop_time), 0, 0)
        for body in bodies
    ]
    body_indices = np.repeat(np.arange(-1, len(bodies)), list(map(len, parts)))
    predicted_ids = np.array([*(body.predicted_id for body in bodies), ROAD])[body_indices]
    is_reported = [body.is_detected and body.speed > 0 and time < body.stop_time for body in bodies]
    dynamic = np.array([*is_reported, False])[body_indices]
    world_points, world_from_level = np.concatenate(parts), make_yaw_transform(0.1 * time, (3 * time, 0, 1.7))
    observation = Observation(
        scan_index,
        time,
        0,
        world_from_level,
        transform_points(invert_transform(world_from_level), world_points).astype(np.float32),
        np.arange(len(world_points)),
        world_points[:, 2].astype(np.float32),
        np.where(dynamic | (predicted_ids == CAR), body_indices, -1),
        dynamic,
        (predicted_ids == CAR).astype(np.float32),
        (predicted_ids[:, None] == CLASS_IDS).astype(np.float16),
    )
    return observation, body_indices


@pytest.fixture
def label_bodies(tmp_path):
    def label_scan(bodies, scan_index=7, modify=lambda observation: observation):
        """Return the set of label IDs of each body in one of 15 scans, followed by that of the ground."""
        observations, body_indices = zip(*(observe_bodies(bodies, index) for index in range(15)), strict=True)
        (scan,) = label_drive(map(modify, observations), CLASS_IDS, tmp_path, [scan_index])
        return [set(scan.labels.class_ids[body_indices[0] == index]) for index in (*range(len(bodies)), -1)]

    return label_scan


@pytest.mark.parametrize(
    ("body", "expected_id"),
    [
        (Body(PERSON_SIZE, 1.3), PERSON),
        (Body(PERSON_SIZE, 3.2), PartialLabel.PERSON_OR_RIDER),
        (Body(RIDER_SIZE, 5), PartialLabel.RIDER),
        (Body(CAR_SIZE, 9, CAR), CAR),
        (Body(CAR_SIZE, 0, CAR), CAR),
        (Body((5.2, 2, 2.3), 9, BUILDING), PartialLabel.VEHICLE),
        (Body(TRUCK_SIZE, 9, BUILDING), PartialLabel.LARGE_VEHICLE),
        (Body((0.8, 0.3, 0.6), 1.5), PartialLabel.FOREGROUND),
        (Body((25, 0.2, 2), 0, BUILDING), BUILDING),
        (Body((5, 1, 1.5)), VEGETATION),
        (Body(PERSON_SIZE), 0),
        (Body(TRUCK_SIZE, 0, BUILDING), 0),
    ],
)
def test_label_follows_motion_and_size(label_bodies, body, expected_id):
    assert label_bodies([body]) == [{expected_id}, {ROAD}]


def test_person_keeps_label_and_instance_after_stopping(tmp_path):
    bodies = [Body(PERSON_SIZE, 1.4, stop_time=1.6)]
    observations = (observe_bodies(bodies, index)[0] for index in range(20))
    first, last = label_drive(observations, CLASS_IDS, tmp_path, [0, 19])
    assert set(last.labels.class_ids[last.labels.instances > 0]) == {PERSON}
    np.testing.assert_array_equal(last.labels.instances, first.labels.instances)


def test_undetected_pedestrian_beside_hedge_is_not_background(label_bodies):
    pedestrian, hedge = Body(PERSON_SIZE, 1.4, is_detected=False), Body((25, 0.2, 2), position=(-5, 4.6))
    assert label_bodies([pedestrian._replace(position=(0, 3.85)), hedge])[:2] == [{0}, {VEGETATION}]


def test_dynamic_flag_without_displacement_gives_no_label(label_bodies):
    def mark_dynamic(observation):
        is_obstacle = observation.heights > 0.3
        return replace(observation, dynamic=is_obstacle, object_ids=np.where(is_obstacle, 0, -1))

    assert label_bodies([Body(PERSON_SIZE)], modify=mark_dynamic)[0] == {0}


def test_disagreeing_scans_give_partial_label(label_bodies):
    def swap_building_and_vegetation(observation):
        order = [0, 1, 2, 4, 3] if observation.scan_index % 2 else slice(None)
        return replace(observation, class_probabilities=observation.class_probabilities[:, order])

    assert label_bodies([Body((25, 0.2, 2))], modify=swap_building_and_vegetation)[0] == {PartialLabel.STRUCTURE}


def test_evidence_does_not_cross_segments(label_bodies):
    def split_drive(observation):
        return replace(observation, segment_index=observation.scan_index // 2)

    bodies = [Body(PERSON_SIZE, 1.3), Body((25, 0.2, 2), position=(0, 9))]
    assert label_bodies(bodies, modify=split_drive) == [{0}, {0}, {PartialLabel.GROUND}]


def test_memory_holds_only_one_window(tmp_path):
    alive, alive_counts = weakref.WeakSet(), []

    def iterate_observations():
        for index in range(60):
            alive.add(observation := observe_bodies([Body(PERSON_SIZE, 1.3)], index)[0])
            alive_counts.append(len(alive))
            yield observation

    assert len(list(label_drive(iterate_observations(), CLASS_IDS, tmp_path, range(0, 60, 20)))) == 3
    assert max(alive_counts) <= 2 * WINDOW_RADIUS_S / DT + 4
