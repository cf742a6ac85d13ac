from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

from mink_core.geometry.transforms import invert_transform, make_yaw_transform, transform_points


@pytest.fixture(scope="session")
def drive():
    """Four scans of the same points on four walls and a ground plane, from a turning vehicle."""
    rng = np.random.default_rng(0)
    corners = [(12, -9), (25, -7), (30, 4), (18, 10), (8, 6)]
    walls = [
        np.column_stack([np.linspace(start, end, 500), rng.uniform(-1.3, 3, 500)]) for start, end in pairwise(corners)
    ]
    ground = np.column_stack([rng.uniform((6, -9), (30, 10), (1000, 2)), np.full(1000, -1.7)])
    world = np.concatenate([*walls, ground])
    poses = np.array([make_yaw_transform(0.05 * frame, (frame, 0.1 * frame, 0)) for frame in range(4)])
    labels = np.repeat([50, 40], [2000, 1000])
    labels[:3] = 0, 10, 252
    scans = [transform_points(invert_transform(pose), world).astype(np.float32) for pose in poses]
    return SimpleNamespace(scans=scans, poses=poses, labels=labels)


@pytest.fixture(scope="session")
def write_bin():
    def write_points(path, points, width=4):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.pad(points, ((0, 0), (0, width - 3))).astype("<f4").tofile(path)

    return write_points


@pytest.fixture(scope="session")
def assert_aligned():
    """Assert that the ego-motion aligns two scans of `drive`, whose points correspond by index."""

    def assert_pair_aligned(pair):
        np.testing.assert_allclose(transform_points(pair.ego_motion, pair.source.points), pair.target.points, atol=1e-4)

    return assert_pair_aligned


@pytest.fixture(scope="session")
def write_av2_log():
    def write_log(directory, sweep_count):
        """Write an unlabeled log of a stationary vehicle, with one point per sweep and timestamps 0, 1, 2, ..."""
        (directory / "sensors" / "lidar").mkdir(parents=True)
        sweep = pa.table({name: [1.0] for name in ("x", "y", "z", "intensity", "offset_ns")})
        for timestamp in range(sweep_count):
            feather.write_feather(sweep, directory / "sensors" / "lidar" / f"{timestamp}.feather")
        poses = {name: np.zeros(sweep_count) for name in ("qx", "qy", "qz", "tx_m", "ty_m", "tz_m")}
        poses |= {"timestamp_ns": np.arange(sweep_count), "qw": np.ones(sweep_count)}
        feather.write_feather(pa.table(poses), directory / "city_SE3_egovehicle.feather")

    return write_log
