import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather

from mink_core.datasets import Av2Config
from mink_core.datasets.av2 import CATEGORIES
from mink_core.errors import InputError

IDENTITY_ROTATION = {"qw": 1.0, "qx": 0.0, "qy": 0.0, "qz": 0.0, "ty_m": 0.0, "tz_m": 0.0}


def write_table(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    feather.write_feather(pa.Table.from_pylist(records), path)


def write_log(directory):
    """The vehicle advances 1 m. A bus at 10 m advances 1.5 m, and a dog at 20 m is absent from the second sweep."""
    timestamps = (10**9, 11 * 10**8)
    for timestamp in timestamps:
        points = [{"x": x, "y": 0.0, "z": 0.0, "intensity": 1, "offset_ns": 5000} for x in (5.0, 10.55, 20.0)]
        write_table(directory / "sensors" / "lidar" / f"{timestamp}.feather", points)
    poses = [
        IDENTITY_ROTATION | {"timestamp_ns": timestamp, "tx_m": x}
        for timestamp, x in zip(timestamps, (0.0, 1.0), strict=True)
    ]
    write_table(directory / "city_SE3_egovehicle.feather", poses)
    box = IDENTITY_ROTATION | {"length_m": 1.0, "width_m": 1.0, "height_m": 1.0, "num_interior_pts": 1}
    boxes = [(0, "DOG", 20.0), (0, "BUS", 10.0), (1, "BUS", 10.5)]
    records = [
        box | {"timestamp_ns": timestamps[i], "track_uuid": name, "category": name, "tx_m": x} for i, name, x in boxes
    ]
    write_table(directory / "annotations.feather", records)


def test_av2_flow_follows_cuboids(tmp_path):
    write_log(tmp_path)
    pair = Av2Config(root=tmp_path).open().pairs[0]
    np.testing.assert_allclose(pair.flow[:, 0], [-1, 0.5, np.nan])
    assert [CATEGORIES[label] for label in pair.source.labels] == ["NONE", "BUS", "DOG"]
    assert pair.source.instances[1] == pair.target.instances[1] > 0
    assert pair.dt == pytest.approx(0.1)


def test_log_without_annotations_has_only_poses(tmp_path):
    write_log(tmp_path)
    (tmp_path / "annotations.feather").unlink()
    pair = Av2Config(root=tmp_path).open().pairs[0]
    assert (pair.flow, pair.source.foreground, pair.ego_motion[0, 3]) == (None, None, -1)


def test_av2_requires_split_if_root_has_several(tmp_path):
    write_log(tmp_path / "sensor" / "train" / "aaaa")
    write_log(tmp_path / "sensor" / "val" / "bbbb")
    with pytest.raises(InputError, match="train, val; choose one"):
        Av2Config(root=tmp_path).open()
    with pytest.raises(InputError, match="no log named aaaa"):
        Av2Config(root=tmp_path, split="val", logs=["aaaa"]).open()
    for choice in ({"split": "val"}, {"logs": ["bb"]}):
        assert [pair.name[:4] for pair in Av2Config(root=tmp_path, **choice).open().pairs] == ["bbbb"]


def test_av2_reports_sweep_without_pose(tmp_path):
    write_log(tmp_path)
    (tmp_path / "sensors" / "lidar" / "77.feather").touch()
    with pytest.raises(InputError, match="no pose for the sweep 77"):
        Av2Config(root=tmp_path).open()


def test_av2_flow_matches_official_labels(samples):
    pair = Av2Config(root=samples / "av2", logs=["7fab2350"]).open().pairs[0]
    official = feather.read_table(next(samples.glob("av2/sensor/val/7fab2350*/flow_labels.feather")))
    flow = np.column_stack([official[f"flow_t{axis}_m"].to_numpy() for axis in "xyz"])
    valid_mask = np.isfinite(pair.flow[:, 0])
    assert (~valid_mask).sum() == 9  # Their tracks end; the official labels mark them invalid.
    # The official ego-motion was computed in float32, 5 km from the city's origin.
    np.testing.assert_allclose(pair.flow[valid_mask], flow[valid_mask], atol=1e-3)
    np.testing.assert_array_equal(pair.source.labels, official["classes"].to_numpy())
    assert (pair.source.ground != official["is_ground_0"].to_numpy()).sum() <= 1


def test_av2_log_with_one_sweep_has_labeled_scan_and_no_pairs(samples):
    dataset = Av2Config(root=samples / "av2", logs=["adcf7d18"]).open()
    assert (len(dataset.scans), len(dataset.pairs)) == (1, 0)
    assert 0.1 < dataset.scans[0].foreground.mean() < 0.3
