import numpy as np
import pytest
import torch

from mink_core.datasets import SqueezeSegConfig
from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.io.scans import read_scan
from mink_core.io.weights import save_weights
from mink_core.ops.voxel_keys import unpack_keys
from mink_core.scan import UNKNOWN, Scan, convert_rings_to_pixels
from mink_core.sparse.engines import select_engine
from mink_core.training.augmentation import Augmentation
from mink_seg import LabelMap, Segmenter
from mink_seg.adaptation.samples import AdaptationSampler
from mink_seg.models.range_image import RangeImageModelConfig
from mink_seg.models.semantic import SemanticConfig, SemanticNetwork

RING_COUNT, COLUMN_COUNT = 16, 256
SENSOR_CONFIG = RangeImageModelConfig(rows=RING_COUNT, columns=COLUMN_COUNT, elevations=(-25, 3), widths=(8, 8))
SPHERICAL_CONFIG = SENSOR_CONFIG.model_copy(update={"projection": "spherical"})


@pytest.fixture
def scan():
    """A return for each pixel, ring by ring from the top. The beams are denser near the horizon."""
    rings, columns = np.mgrid[:RING_COUNT, :COLUMN_COUNT].reshape(2, -1)
    elevations = np.radians(2 - 26 * (rings / (RING_COUNT - 1)) ** 2)
    azimuths = np.pi - 2 * np.pi * (columns + 0.5) / COLUMN_COUNT
    directions = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    ranges = np.minimum(12 + 2 * np.sin(3 * azimuths), 1.8 / np.maximum(-directions[:, 2], 1e-3))
    return Scan(
        np.float32(ranges[:, None] * directions), labels=rings % 3, pixels=np.int16(np.column_stack([rings, columns]))
    )


def compute_point_pixels(config, points, pixels=None):
    projection = config.project_points(points, pixels)
    return np.column_stack(unpack_keys(projection.cells.keys)[1:3])[projection.point_to_cell]


@pytest.mark.parametrize("numbering", ["top_down", "bottom_up", "interleaved"])
def test_project_points_gives_each_ring_its_row(numbering, scan):
    ascending_ids = np.arange(RING_COUNT)
    ring_ids = {"top_down": ascending_ids, "bottom_up": ascending_ids[::-1], "interleaved": ascending_ids * 7 % 16}
    shuffled = scan.select(np.random.default_rng(0).permutation(len(scan.points)))
    pixels = convert_rings_to_pixels(ring_ids[numbering][shuffled.pixels[:, 0]])
    np.testing.assert_array_equal(compute_point_pixels(SENSOR_CONFIG, shuffled.points, pixels), shuffled.pixels)
    assert len(SPHERICAL_CONFIG.project_points(shuffled.points, pixels).cells.keys) < 0.85 * len(scan.points)


def test_project_points_keeps_an_empty_row_for_a_ring_without_points(scan):
    scan = scan.select(scan.pixels[:, 0] != 5)
    np.testing.assert_array_equal(compute_point_pixels(SENSOR_CONFIG, scan.points, scan.pixels), scan.pixels)


@pytest.mark.parametrize("column_count", [COLUMN_COUNT, COLUMN_COUNT // 4])
@pytest.mark.parametrize("y_sign", [1, -1])
def test_project_points_infers_rings_from_point_order(y_sign, column_count, scan):
    scan = scan.select(scan.pixels[:, 1] < column_count)
    rows = compute_point_pixels(SENSOR_CONFIG, scan.points * np.float32([1, y_sign, 1]))[:, 0]
    np.testing.assert_array_equal(rows, scan.pixels[:, 0])


def test_project_points_uses_angles_if_rings_are_unknown_or_do_not_fit(scan):
    shuffled = scan.select(np.random.default_rng(0).permutation(len(scan.points)))
    column_major = scan.select(np.argsort(scan.pixels[:, 1], kind="stable"))
    too_few_rings = convert_rings_to_pixels(scan.pixels[:, 0] // 4)
    for points, pixels in ((shuffled.points, None), (column_major.points, None), (scan.points, too_few_rings)):
        expected = compute_point_pixels(SPHERICAL_CONFIG, points)
        np.testing.assert_array_equal(compute_point_pixels(SENSOR_CONFIG, points, pixels), expected)


def test_project_points_ignores_stored_columns_of_another_resolution(scan):
    config = SENSOR_CONFIG.model_copy(update={"columns": 3 * COLUMN_COUNT})
    columns = compute_point_pixels(config, scan.points, scan.pixels)[:, 1]
    np.testing.assert_array_equal(columns, 3 * scan.pixels[:, 1] + 1)


def test_stored_pixels_of_squeezeseg_files_stay_distinct_under_augmentation(samples):
    config = RangeImageModelConfig()
    for scan in SqueezeSegConfig(root=samples / "squeezeseg").open().scans:
        assert len(config.project_points(scan.points, scan.pixels).cells.keys) == len(scan.points)
        mirrored_points = transform_points(make_yaw_transform(2.5) * [1, -1, 1, 1], scan.points)
        assert len(config.project_points(mirrored_points, scan.pixels).cells.keys) == len(scan.points)


def test_adaptation_sampler_keeps_pixels_through_cropping_and_augmentation(scan):
    scan = scan.select(np.random.default_rng(0).permutation(len(scan.points)))
    augmentation = Augmentation(thin=0, remove_ground=0, narrow=0)
    sampler = AdaptationSampler([scan], SENSOR_CONFIG.project_points, augmentation, 180, None, True)
    sample = sampler(scan, np.random.default_rng(0))
    for cells in (sample.source, sample.target, sample.teacher_view):
        assert len(cells.keys) == len(scan.points) / 2


def test_weights_without_projection_key_give_results_of_spherical_projection(scan, tmp_path):
    torch.manual_seed(0)
    network = SemanticNetwork(SemanticConfig(classes=LabelMap.load("semantickitti19"), model=SPHERICAL_CONFIG))
    stored_config = network.config.model_dump(mode="json")
    del stored_config["model"]["projection"]
    save_weights(tmp_path / "old.safetensors", network.state_dict(), stored_config, network.KIND)
    segmenter = Segmenter.load(tmp_path / "old.safetensors", "cpu", checks=False)
    assert segmenter.network.config.model == SPHERICAL_CONFIG
    expected = Segmenter(network, select_engine("builtin", "cpu"), checks=False)(scan.points)
    np.testing.assert_array_equal(segmenter(scan), expected)


def test_segmenter_passes_pixels_of_valid_points_to_projection(scan):
    network = SemanticNetwork(SemanticConfig(classes=LabelMap.load("semantickitti19"), model=SENSOR_CONFIG))
    cell_counts = []
    network.embedding.register_forward_hook(lambda module, inputs, output: cell_counts.append(len(output)))
    scan = scan.select(np.random.default_rng(0).permutation(len(scan.points)))
    scan.points[:10] = np.nan
    Segmenter(network, select_engine("builtin", "cpu"), checks=False)(scan)
    assert cell_counts == [len(scan.points) - 10]


@pytest.mark.parametrize("field_name", ["ring", "laser_id", "laser_number"])
def test_read_scan_reads_ring_field(field_name, scan, tmp_path):
    np.savez(tmp_path / "scan.npz", points=scan.points, **{field_name: scan.pixels[:, 0]})
    rings, columns = read_scan(tmp_path / "scan.npz").pixels.T
    np.testing.assert_array_equal(rings, scan.pixels[:, 0])
    assert (columns == UNKNOWN).all()


@pytest.mark.parametrize(("offset", "has_rings"), [(0, True), (0.5, False), (-1, False), (1e6, False)])
def test_read_scan_reads_fifth_float_only_if_it_is_a_ring_index(offset, has_rings, scan, tmp_path):
    values = np.column_stack([scan.points, np.zeros(len(scan.points)), scan.pixels[:, 0] + offset])
    values.astype("<f4").tofile(tmp_path / "scan.pcd.bin")
    assert (read_scan(tmp_path / "scan.pcd.bin").pixels is not None) == has_rings
