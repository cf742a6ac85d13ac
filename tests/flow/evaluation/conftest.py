from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

from mink_core.datasets import Av2Config
from mink_core.geometry.transforms import compute_rigid_flow, make_yaw_transform
from mink_core.scan import Scan, ScanPair


@pytest.fixture(scope="session")
def make_pair():
    """Build a pair with one point per label and 1 m of ego-motion along x. `motions` are displacements along y."""

    def build(labels, motions, dt=0.1, name="pair"):
        labels = np.array(labels)
        points = np.column_stack([np.linspace(5, 30, len(labels)), np.zeros((len(labels), 2))])
        foreground = np.where(labels == 0, -1, labels < 40).astype(np.int8)
        scan = Scan(points, pose=np.eye(4), labels=labels, foreground=foreground, ground=labels == 40)
        ego_motion = make_yaw_transform(0, (-1, 0, 0))
        flow = compute_rigid_flow(ego_motion, points) + np.outer(motions, (0, 1, 0))
        return ScanPair(scan, scan, dt, ego_motion, flow, name)

    return build


@pytest.fixture(scope="session")
def make_prediction():
    def build(flow, **fields):
        defaults = {"ego_motion": np.eye(4), "foreground": np.zeros(len(flow)), "dynamic": np.zeros(len(flow), bool)}
        return SimpleNamespace(flow=flow, **defaults | fields)

    return build


@pytest.fixture(scope="session")
def av2_log(samples):
    return Av2Config(root=samples / "av2", logs=["7fab2350"])


@pytest.fixture(scope="session")
def av2_pair(av2_log):
    return av2_log.open().pairs[0]


@pytest.fixture(scope="session")
def av2_prediction(av2_pair, make_prediction):
    """A prediction with 70% of the true ego-compensated flow, plus Gaussian noise."""
    ego_flow = compute_rigid_flow(av2_pair.ego_motion, av2_pair.source.points)
    noise = np.random.default_rng(0).normal(0, 0.02, ego_flow.shape).astype(np.float32)
    object_flow = 0.7 * np.nan_to_num(av2_pair.flow - ego_flow) + noise
    return make_prediction(ego_flow + object_flow, dynamic=np.linalg.norm(object_flow, axis=1) > 0.07)


@pytest.fixture
def av2_test_split(tmp_path):
    """Eleven sweeps of two points. Between sweeps the vehicle yaws by 90 degrees without translating."""
    log = tmp_path / "test" / "log"
    (log / "sensors" / "lidar").mkdir(parents=True)
    sweep = pa.table({"x": [1.0, 2.0]} | {name: [0, 0] for name in ("y", "z", "intensity", "offset_ns")})
    for timestamp in range(100, 111):
        feather.write_feather(sweep, log / "sensors" / "lidar" / f"{timestamp}.feather")
    half_angles = np.arange(11) * np.pi / 4
    poses = {"timestamp_ns": np.arange(100, 111), "qw": np.cos(half_angles), "qz": np.sin(half_angles)}
    poses |= {name: np.zeros(11) for name in ("qx", "qy", "tx_m", "ty_m", "tz_m")}
    feather.write_feather(pa.table(poses), log / "city_SE3_egovehicle.feather")
    return Av2Config(root=tmp_path / "test")
