import numpy as np
import pytest

from mink_core.datasets.labels import LABEL_FILE_NUMBERINGS, SEMANTICKITTI_IDS
from mink_seg import InputError, LabelMap


def get_class_name(label_map, numbering, label_id):
    classes = LabelMap.load(label_map)
    return [*classes.names, None][classes.map_ids_to_classes(np.array([label_id]), numbering)[0]]


@pytest.mark.parametrize(("name", "count"), [("semantickitti19", 19), ("semantickitti17", 17), ("nuscenes13", 13)])
def test_published_maps_cover_every_id(name, count):
    classes = LabelMap.load(name)
    valid_ids = {"semantickitti": SEMANTICKITTI_IDS, "synlidar": range(33), "nuscenes": range(32)}
    for numbering in set(classes.numberings) - {"av2"}:  # Cuboids cover only the foreground classes.
        assert set(classes.map_ids_to_classes(np.array(valid_ids[numbering]), numbering)) == set(range(-1, count))


def test_maps_correct_misprints_in_tables_c_and_d():
    assert get_class_name("semantickitti17", "semantickitti", 255) == "motorcycle"
    assert get_class_name("nuscenes13", "synlidar", 21) == "vegetation"


def test_semantickitti19_ignores_same_synlidar_ids_as_cosmix():
    assert [get_class_name("semantickitti19", "synlidar", label_id) for label_id in (2, 15, 17)] == [
        None,
        None,
        "motorcyclist",
    ]


@pytest.mark.parametrize("label_id", [77, -3, 70000])
def test_map_ids_to_classes_reports_unmapped_id(label_id):
    with pytest.raises(InputError, match=f"semantickitti id {label_id}, which the label map lacks"):
        LabelMap.load("semantickitti19").map_ids_to_classes(np.array([10, label_id]))


def test_load_reads_custom_map_with_bom_and_crlf(tmp_path):
    text = "output: mine\r\nclasses:\r\n  floor: {mine: [7], semantickitti: [40]}\r\n  box: {mine: [9, 2]}\r\n"
    (tmp_path / "map.yaml").write_bytes(text.encode("utf-8-sig"))
    classes = LabelMap.load(tmp_path / "map.yaml")
    assert classes.map_classes_to_ids(classes.map_ids_to_classes(np.array([2, 7]))).tolist() == [9, 7]


@pytest.mark.parametrize(
    ("classes", "cause"),
    [("{a: {x: [1]}, b: {x: [1]}}", "id 1 is listed twice"), ("{a: {x: [1]}, b: {y: [2]}}", "no x id")],
)
def test_load_rejects_duplicate_or_missing_output_id(classes, cause, tmp_path):
    (tmp_path / "map.yaml").write_text(f"output: x\nclasses: {classes}")
    with pytest.raises(InputError, match=cause):
        LabelMap.load(tmp_path / "map.yaml")


def test_build_translation_uses_common_numbering():
    fine, coarse = LabelMap.load("semantickitti19"), LabelMap.load("nuscenes13")
    table = fine.build_translation(coarse)
    assert coarse.names[table[fine.names.index("trunk")]] == "vegetation"
    assert table[-1] == -1
    with pytest.raises(InputError, match="cannot be converted to"):
        fine.build_translation(LabelMap.load("squeezeseg"))


def test_semanticposs13_covers_every_id_of_its_numberings():
    label_map = LabelMap.load("semanticposs13")
    for name, numbering in LABEL_FILE_NUMBERINGS.items():
        assert sorted(label_map.list_ids(name)) == list(numbering.valid_ids)
    names = [get_class_name("semanticposs13", "semanticposs", label_id) for label_id in (5, 12, 18, 21, 22)]
    assert (len(label_map.names), names) == (13, ["person", "traffic-sign", None, "bike", "ground"])
