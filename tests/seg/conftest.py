import numpy as np
import pytest
import torch

from mink_core.nn.backbone import BackboneConfig
from mink_core.simulation import SimulatorConfig, simulate_scan
from mink_seg import LabelMap
from mink_seg.models.range_image import RangeImageModelConfig
from mink_seg.models.semantic import SemanticConfig, SemanticNetwork
from mink_seg.models.voxels import VoxelModelConfig

SMALL_MODEL_CONFIGS = {
    "voxels": VoxelModelConfig(
        backbone=BackboneConfig(down_widths=(16, 16), down_blocks=(1, 1), up_widths=(16, 16), up_blocks=(1, 0))
    ),
    "range_image": RangeImageModelConfig(rows=32, columns=256, elevations=(-31, 11), widths=(8, 8)),
}


@pytest.fixture(scope="session")
def simulated_scans():
    """Two small simulated scans in the sensor frame, with SemanticKITTI label ids."""
    config = SimulatorConfig(sensor="hdl32", columns=(256, 256), max_range=(40, 40), sensor_frame=True)
    return [simulate_scan(seed, config) for seed in range(2)]


@pytest.fixture
def create_small_network():
    """A factory of small semantic networks with seeded random weights."""

    def create_network(kind="voxels", classes="semantickitti19", has_mask=False):
        torch.manual_seed(0)
        config = SemanticConfig(classes=LabelMap.load(classes), model=SMALL_MODEL_CONFIGS[kind], has_mask=has_mask)
        return SemanticNetwork(config)

    return create_network


@pytest.fixture
def kitti_root(simulated_scans, tmp_path):
    """The root directory of a SemanticKITTI data set whose sequence 00 contains the simulated scans."""
    sequence_directory = tmp_path / "kitti/sequences/00"
    for subdirectory in ("velodyne", "labels"):
        (sequence_directory / subdirectory).mkdir(parents=True)
    identity_pose = "1 0 0 0 0 1 0 0 0 0 1 0\n"
    (sequence_directory / "calib.txt").write_text(f"Tr: {identity_pose}")
    (sequence_directory / "poses.txt").write_text(identity_pose * len(simulated_scans))
    for index, scan in enumerate(simulated_scans):
        np.pad(scan.points, [(0, 0), (0, 1)]).astype("<f4").tofile(sequence_directory / f"velodyne/{index:06d}.bin")
        scan.labels.astype("<u4").tofile(sequence_directory / f"labels/{index:06d}.label")
    return tmp_path / "kitti"
