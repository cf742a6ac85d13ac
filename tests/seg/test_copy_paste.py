import numpy as np
import pytest

from mink_core.errors import InputError
from mink_core.scan import Scan
from mink_seg.training.copy_paste import ObjectBank

ROAD, WALL, PERSON, POLE, CAR = range(5)
SENSOR_HEIGHT_M = 1.7
WALL_RANGE_M = 30.0
SOURCE_CYLINDERS = [(8, 0, 0.25, 1.75, PERSON), (-9, 2, 0.12, 3.0, POLE), (0, 10, 1.5, 1.5, CAR)]


def render_scan(cylinders=(), beam_count=64):
    """Ray cast flat ground, a circular wall and upright cylinders (x, y, radius, height, label)."""
    azimuths, slopes = (
        values.ravel()
        for values in np.meshgrid(np.linspace(-np.pi, np.pi, 1024, endpoint=False), list_slopes(beam_count))
    )
    ground_ranges = np.where(slopes < 0, -SENSOR_HEIGHT_M / slopes, np.inf)
    ranges, labels = np.minimum(ground_ranges, WALL_RANGE_M), np.where(ground_ranges < WALL_RANGE_M, ROAD, WALL)
    instances = np.zeros(len(ranges), np.int64)
    for index, (x, y, radius, height, label) in enumerate(cylinders):
        along, across = x * np.cos(azimuths) + y * np.sin(azimuths), y * np.cos(azimuths) - x * np.sin(azimuths)
        hit_ranges = along - np.sqrt(np.maximum(radius**2 - across**2, 0))
        mask = (np.abs(across) < radius) & (along > 0) & (hit_ranges < ranges)
        mask &= hit_ranges * slopes < height - SENSOR_HEIGHT_M
        ranges[mask], labels[mask], instances[mask] = hit_ranges[mask], label, (index + 1) * (label != POLE)
    points = np.column_stack([np.cos(azimuths), np.sin(azimuths), slopes]) * ranges[:, None]
    return Scan(np.float32(points), labels=labels, instances=instances, foreground=np.int8(instances > 0))


def list_slopes(beam_count):
    return np.linspace(-0.41, 0.2, beam_count)


def compute_ranges(scan):
    return np.hypot(*scan.points[:, :2].T)


@pytest.fixture(scope="module")
def source():
    return render_scan(SOURCE_CYLINDERS)


@pytest.fixture(scope="module")
def bank(source):
    return ObjectBank.from_datasets([[source]], {PERSON: 2, POLE: 1})


def paste_objects(bank, scan, seed=0):
    return bank.paste_objects(scan, 40, np.random.default_rng(seed))


def test_pasted_objects_have_labels_and_new_instance_ids_and_stand_on_the_ground(bank):
    target = render_scan([(5, 5, 1.5, 1.5, CAR)])
    pasted = paste_objects(bank, target)
    assert set(pasted.labels.tolist()) == {ROAD, WALL, CAR, PERSON, POLE}
    np.testing.assert_array_equal(pasted.foreground, np.isin(pasted.labels, (PERSON, CAR)))
    np.testing.assert_array_equal(pasted.instances > 1, pasted.labels == PERSON)
    assert pasted.instances.max() > 5
    for instance_id in np.unique(pasted.instances[pasted.instances > 1]):
        points = pasted.points[pasted.instances == instance_id]
        assert np.ptp(points[:, :2], axis=0).max() < 0.7
        assert -0.1 < points[:, 2].min() + SENSOR_HEIGHT_M < points[:, 2].max() + SENSOR_HEIGHT_M < 2.1
        assert np.hypot(*(points[:, :2] - 5).T).min() > 1.3
        assert 5 < np.hypot(*points[0, :2]) < 18


@pytest.mark.parametrize("beam_count", [16, 64, 128])
def test_pasting_only_shortens_the_rays_of_the_target(bank, beam_count):
    target = render_scan([(4, 0, 1.5, 1.5, CAR)], beam_count)
    pasted = paste_objects(bank, target)
    assert len(pasted.points) == len(target.points)
    np.testing.assert_allclose(
        pasted.points / compute_ranges(pasted)[:, None], target.points / compute_ranges(target)[:, None], atol=1e-5
    )
    pasted_mask = np.isin(pasted.labels, (PERSON, POLE))
    assert pasted_mask.sum() > 100
    assert (compute_ranges(pasted) < compute_ranges(target) + 0.04).all()
    np.testing.assert_array_equal(pasted.points[~pasted_mask], target.points[~pasted_mask])
    np.testing.assert_array_equal(pasted.labels == CAR, target.labels == CAR)


def test_pasted_object_has_the_point_count_of_a_ray_cast_one(source):
    bank, target = ObjectBank.from_datasets([[source]], {PERSON: 1}), render_scan(beam_count=48)
    pasted = paste_objects(bank, target)
    ratios = []
    for instance_id in range(1, 9):
        points = pasted.points[pasted.instances == instance_id]
        expected = render_scan([(np.hypot(*points.mean(0)[:2]) + 0.2, 0, 0.25, 1.75, PERSON)], 48)
        ratios.append(len(points) / expected.foreground.sum())
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


def test_object_against_the_sky_is_complete(bank):
    target = render_scan()
    pasted = paste_objects(bank, target.select((target.labels != WALL) | (target.points[:, 0] > 25)))
    assert pasted.points[(pasted.labels == POLE) & (pasted.points[:, 0] < 0), 2].max() + SENSOR_HEIGHT_M > 2.6


def test_scan_with_its_origin_on_the_ground_is_rendered_from_above(bank):
    target = render_scan()
    pasted = paste_objects(
        bank, Scan(target.points + np.float32([0, 0, SENSOR_HEIGHT_M]), foreground=target.foreground)
    )
    heights = pasted.points[pasted.foreground == 1, 2]
    assert pasted.labels is pasted.instances is None
    assert -0.1 < heights.min() < 0.3
    assert 1.6 < heights.max() < 2.1


def test_pasting_is_deterministic_and_does_not_modify_its_input(bank):
    target = render_scan()
    first, second, third = (paste_objects(bank, target, seed) for seed in (0, 0, 2))
    np.testing.assert_array_equal(first.points, second.points)
    assert not np.array_equal(first.points, third.points)
    np.testing.assert_array_equal(target.points, render_scan().points)
    assert not target.foreground.any()


@pytest.mark.parametrize("has_instances", [True, False])
def test_default_weights_favor_rare_classes_and_include_background(source, has_instances):
    instances = source.instances if has_instances else None
    scan = Scan(source.points, labels=source.labels, instances=instances, foreground=source.foreground)
    bank = ObjectBank.from_datasets([[scan]])
    probabilities = {
        group.label: probability for group, probability in zip(bank.groups, bank.probabilities, strict=True)
    }
    assert probabilities[POLE] == pytest.approx(1 / 3)
    assert probabilities[PERSON] > 5 * probabilities[CAR] > 0


def test_class_weight_is_divided_among_data_sets(source):
    bank = ObjectBank.from_datasets([[source] * 20, [render_scan(SOURCE_CYLINDERS[:1])] * 20], {PERSON: 3, POLE: 1})
    assert [group.label for group in bank.groups] == [PERSON, POLE, PERSON]
    np.testing.assert_allclose(bank.probabilities, [3 / 8, 1 / 4, 3 / 8])


def test_empty_bank_returns_the_same_points(source):
    np.testing.assert_array_equal(paste_objects(ObjectBank.from_datasets([[]]), source).points, source.points)


@pytest.mark.parametrize("arguments", [{"max_scan_count": 0}, {"class_weights": {PERSON: -1}}])
def test_invalid_argument_is_rejected(arguments):
    with pytest.raises(InputError, match=next(iter(arguments))):
        ObjectBank.from_datasets([], **arguments)
