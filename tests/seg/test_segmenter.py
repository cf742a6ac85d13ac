import pytest

from mink_core.datasets import SemanticKittiConfig
from mink_core.geometry.transforms import make_yaw_transform, transform_points
from mink_core.simulation import SimulatorConfig, simulate_scan
from mink_seg import Segmenter
from mink_seg.data import LabeledData
from mink_seg.evaluation.metrics import Scores, Scoring
from mink_seg.evaluation.scoring import compute_pooled_confusion
from mink_seg.models.semantic import SemanticNetwork

CAR_ID, ROAD_ID, BUILDING_ID = 10, 40, 50


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter.load(device="cpu", engine="builtin")


@pytest.fixture(scope="module")
def city_scan():
    return simulate_scan(4, SimulatorConfig(sensor="hdl32", scene="city", sensor_frame=True))


def test_shipped_weights_label_simulated_scan_correctly_on_each_engine(segmenter, city_scan, engine_name):
    label_ids = Segmenter.load(engine=engine_name)(city_scan.points)
    assert (label_ids == segmenter(city_scan.points)).mean() > 0.999
    for label_id in (CAR_ID, ROAD_ID, BUILDING_ID):
        assert (city_scan.labels == label_id).sum() > 1000
        assert (label_ids[city_scan.labels == label_id] == label_id).mean() > 0.75


def test_segmenter_is_approximately_invariant_to_yaw_and_origin_height(segmenter, city_scan):
    transformed_points = transform_points(make_yaw_transform(2, (0, 0, 1.7)), city_scan.points)
    assert (segmenter(transformed_points) == segmenter(city_scan.points)).mean() > 0.85


def test_shipped_weights_score_at_least_45_miou_on_sequence_08(segmenter, samples):
    data = LabeledData(dataset=SemanticKittiConfig(root=samples / "semantickitti", sequences=["08"]))
    classes = segmenter.classes
    confusion_matrix = compute_pooled_confusion(segmenter, data.open(classes), classes)
    assert Scores(classes.names, confusion_matrix, Scoring(min_points=500)).mean_iou >= 45


def test_shipped_weights_file_is_at_most_5_megabytes():
    assert SemanticNetwork.resolve_weights_path("default").stat().st_size <= 5e6
