from dataclasses import replace

import numpy as np
import pytest

from mink_core.geometry.transforms import compute_rigid_flow, make_yaw_transform, transform_points
from mink_core.scan import UNKNOWN, Scan, ScanPair
from mink_core.training.augmentation import Augmentation


@pytest.fixture
def static_pair():
    """Return a static scene with two instances and one point of unknown flow. `labels` holds the point indices."""
    points = np.random.default_rng(0).uniform(-20, 20, (9000, 3)).astype(np.float32)
    ego_motion, instances = make_yaw_transform(0.03, (-1, 0.1, 0)), (points[:, 0] > 12) + 2 * (points[:, 0] < -12)
    flow = compute_rigid_flow(ego_motion, points)
    flow[np.argmin(instances)] = np.nan
    source = Scan(points, instances=instances, labels=np.arange(len(points)))
    return ScanPair(source, replace(source, points=transform_points(ego_motion, points)), 0.1, ego_motion, flow)


@pytest.mark.parametrize("seed", range(6))
def test_augment_pair_keeps_flow_and_ego_motion_consistent_with_points(static_pair, seed):
    augmentation = Augmentation(thin=0.5, remove_ground=0.5, narrow=0.5, set_in_motion=1)
    pair = augmentation.augment_pair(static_pair, np.random.default_rng(seed))
    _, source_indices, target_indices = np.intersect1d(pair.source.labels, pair.target.labels, return_indices=True)
    known_mask = np.isfinite(pair.flow[source_indices, 0])
    assert known_mask.sum() > 500
    warped_points = (pair.source.points + pair.flow)[source_indices]
    np.testing.assert_allclose(warped_points[known_mask], pair.target.points[target_indices][known_mask], atol=1e-4)
    residual_flow_m = np.linalg.norm(pair.flow - compute_rigid_flow(pair.ego_motion, pair.source.points), axis=1)
    assert np.nanmax(residual_flow_m[pair.source.instances == 0]) < 1e-4
    assert np.median(residual_flow_m[pair.source.instances > 0]) > 0.05


def make_ring_scan(origin_z=0.0):
    """Return 64 rings on the ground and a cylindrical wall, from a sensor 1.8 m high."""
    rings, columns = (indices.ravel() for indices in np.indices((64, 900)))
    elevations, azimuths = np.radians(-24 + 0.45 * rings), np.radians(0.4 * columns + 0.07)
    distances = np.minimum(1.8 / np.tan(np.maximum(-elevations, 1e-6)), 25)
    points = distances[:, None] * np.column_stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    instances = np.where(distances == 25, columns // 100, 0) * (columns % 100 < 30)
    return Scan(
        (points - (0, 0, origin_z)).astype(np.float32),
        point_times=(columns / 9000).astype(np.float32),
        intensity=np.ones(len(points), np.float32),
        labels=(10 + instances).astype(np.uint16),
        instances=instances,
        foreground=(instances > 0).astype(np.int8),
        ground=distances < 25,
        pixels=np.column_stack([rings, columns]).astype(np.int16),
    )


@pytest.fixture
def ring_pair():
    """Return a pair of ring scans in which the instances 1 to 3 move and the instances 4 to 8 are static."""
    scan, ego_motion = make_ring_scan(), make_yaw_transform(0.1, (-1, 0.1, 0))
    flow = compute_rigid_flow(ego_motion, scan.points)
    flow[np.isin(scan.instances, (1, 2, 3)), 0] += 1
    return ScanPair(scan, make_ring_scan(), 0.1, ego_motion, flow)


def augment_without_transform(sample, seed=0, **probabilities):
    augmentation = Augmentation(turn=False, scale=0, thin=0, remove_ground=0, narrow=0, **probabilities)
    augment = augmentation.augment_scan if isinstance(sample, Scan) else augmentation.augment_pair
    return augment(sample, np.random.default_rng(seed))


def compute_residual_flow_norms(pair):
    return np.linalg.norm(pair.flow - compute_rigid_flow(pair.ego_motion, pair.source.points), axis=1)


def test_airborne_returns_are_static_background_on_the_original_rays(ring_pair):
    pair = augment_without_transform(ring_pair, airborne_returns=1)
    scan, original = pair.source, ring_pair.source
    mask = scan.labels == UNKNOWN
    assert 0.01 < mask.mean() <= 0.105
    assert not np.array_equal(mask, pair.target.labels == UNKNOWN)
    ranges, original_ranges = (np.linalg.norm(each.points[mask], axis=1, keepdims=True) for each in (scan, original))
    np.testing.assert_allclose(scan.points[mask] / ranges, original.points[mask] / original_ranges, atol=1e-5)
    assert (ranges <= original_ranges).all()
    assert (ranges < 15).mean() > 0.9
    for name in ("instances", "foreground", "ground", "intensity"):
        assert not getattr(scan, name)[mask].any()
        np.testing.assert_array_equal(getattr(scan, name)[~mask], getattr(original, name)[~mask])
    np.testing.assert_array_equal(scan.point_times, original.point_times)
    assert compute_residual_flow_norms(pair)[mask].max() < 1e-5
    np.testing.assert_array_equal(pair.flow[~mask], ring_pair.flow[~mask])
    np.testing.assert_array_equal(original.points, make_ring_scan().points)


def test_airborne_returns_have_unknown_flow_without_ego_motion(ring_pair):
    pair = augment_without_transform(replace(ring_pair, ego_motion=None), airborne_returns=1)
    np.testing.assert_array_equal(np.isnan(pair.flow[:, 0]), pair.source.labels == UNKNOWN)


def test_multiple_returns_repeat_every_field_and_keep_static_flow_exact(ring_pair):
    pair = augment_without_transform(ring_pair, multiple_returns=1)
    original = ring_pair.source
    return_count = len(pair.source.points) // len(original.points)
    assert 2 <= return_count <= 10
    assert len(pair.target.points) == len(pair.source.points) == return_count * len(original.points)
    expected = original.select(np.tile(np.arange(len(original.points)), return_count))
    for name in ("point_times", "intensity", "labels", "instances", "foreground", "ground", "pixels"):
        np.testing.assert_array_equal(getattr(pair.source, name), getattr(expected, name))
    offsets = (pair.source.points - expected.points)[len(original.points) :]
    assert 0.004 < np.sqrt((offsets**2).sum(1).mean()) < 0.031
    assert np.abs(np.cross(pair.source.points, expected.points)).max() < 1e-3
    np.testing.assert_allclose(compute_residual_flow_norms(pair), np.isin(expected.instances, (1, 2, 3)), atol=1e-5)


@pytest.mark.parametrize("origin_z", [0, -1.8])
def test_few_rings_keeps_the_same_complete_rings_in_both_scans(origin_z):
    scan, ring_counts = make_ring_scan(origin_z), set()
    for seed in range(8):
        pair = augment_without_transform(ScanPair(scan, scan, 0.1), seed, few_rings=1)
        np.testing.assert_array_equal(pair.source.pixels, pair.target.pixels)
        _, point_counts = np.unique(pair.source.pixels[:, 0], return_counts=True)
        assert (point_counts == 900).all()
        ring_counts.add(len(point_counts))
    assert min(ring_counts) == 8
    assert max(ring_counts) <= 24


def test_augment_scan_applies_sensor_effects():
    scan = augment_without_transform(make_ring_scan(), few_rings=1, airborne_returns=1, multiple_returns=1)
    assert len(np.unique(scan.pixels[:, 0])) <= 24
    assert len(scan.points) >= 2 * len(np.unique(scan.pixels, axis=0))
    assert (scan.labels == UNKNOWN).any()


def test_keep_foreground_keeps_all_instances_or_only_the_dynamic_ones(ring_pair):
    kept_ids = set()
    for seed in range(8):
        pair = augment_without_transform(ring_pair, seed, keep_foreground=1)
        np.testing.assert_array_equal(pair.source.instances, pair.target.instances)
        np.testing.assert_array_equal(
            pair.flow, ring_pair.flow[np.isin(ring_pair.source.instances, pair.source.instances)]
        )
        kept_ids.add(tuple(np.unique(pair.source.instances)))
    assert kept_ids == {(1, 2, 3), tuple(range(1, 9))}


@pytest.mark.parametrize("target_foreground", [None, np.zeros(64 * 900, np.int8)])
def test_keep_foreground_skips_pair_without_enough_labeled_target_points(ring_pair, target_foreground):
    unlabeled_pair = replace(ring_pair, target=replace(ring_pair.target, foreground=target_foreground))
    pair = augment_without_transform(unlabeled_pair, keep_foreground=1)
    assert len(pair.source.points) == len(pair.target.points) == 64 * 900
