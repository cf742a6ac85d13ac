"""Semantic and foreground accuracy on three real data sets that the shipped weights were not trained on.

    python benchmarks/segmentation.py DATA_DIRECTORY [--weights FILE] [--flow-weights FILE]

DATA_DIRECTORY has semantickitti/sequences/08, sequences/pandaset_001 and nuscenes/coarse-labels. IoU is pooled over
points, for the classes with at least 500 points. Foreground is scored on SemanticKITTI 08 at a probability of 0.5.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from mink_core.datasets import FolderConfig, SemanticKittiConfig
from mink_core.ops.confusion import compute_confusion_matrix
from mink_core.scan import Scan
from mink_flow.model.network import FlowNetwork
from mink_seg import LabelMap, Segmenter
from mink_seg.data import LabeledData
from mink_seg.evaluation.metrics import Scores, Scoring
from mink_seg.evaluation.scoring import compute_pooled_confusion

SCORING = Scoring(min_points=500)


def print_semantic_scores(name: str, segmenter: Segmenter, data: LabeledData, classes: LabelMap) -> None:
    scores = Scores(classes.names, compute_pooled_confusion(segmenter, data.open(classes), classes), SCORING)
    class_scores = ", ".join(f"{class_name} {iou:.0f}" for class_name, iou in scores.iou.items())
    print(f"{name}: {scores.mean_iou:.1f} mIoU over {len(scores.iou)} classes ({class_scores})")


def print_foreground_scores(name: str, segmenter: Segmenter, scans: Iterable[Scan]) -> None:
    confusion = np.zeros((2, 2), np.int64)
    for scan in scans:
        assert scan.foreground is not None
        probabilities = segmenter.predict_probabilities(scan)[:, segmenter.classes.foreground_flags].sum(1)
        confusion += compute_confusion_matrix(scan.foreground, probabilities > 0.5, 2)
    recall, precision = confusion[1, 1] / confusion[1].sum(), confusion[1, 1] / confusion[:, 1].sum()
    print(f"{name}: foreground recall {recall:.3f} at precision {precision:.3f}")


def main(
    data_directory: Path,
    weights: Annotated[str, typer.Option(help="Semantic weights.")] = "default",
    flow_weights: Annotated[str | None, typer.Option(help="Score this flow model's foreground head instead.")] = None,
) -> None:
    segmenter = Segmenter.load(weights, checks=False)
    kitti = SemanticKittiConfig(root=data_directory / "semantickitti", sequences=("08",))
    pandaset_directory = data_directory / "sequences/pandaset_001"
    pandaset = FolderConfig(root=pandaset_directory / "scans", labels=pandaset_directory / "labels", steps=())
    nuscenes = FolderConfig(root=data_directory / "nuscenes/coarse-labels", steps=())
    classes = LabelMap.load("semantickitti19")
    print_semantic_scores("SemanticKITTI 08", segmenter, LabeledData(dataset=kitti), classes)
    print_semantic_scores("PandaSet 001", segmenter, LabeledData(dataset=pandaset), classes)
    coarse_data = LabeledData(dataset=nuscenes, numbering="nuscenes_coarse")
    print_semantic_scores("nuScenes", segmenter, coarse_data, LabelMap.load("nuscenes_coarse"))
    if flow_weights is not None:
        segmenter = Segmenter(FlowNetwork.from_file(flow_weights).background, segmenter.engine, checks=False)
    if segmenter.classes.foreground:
        print_foreground_scores("SemanticKITTI 08", segmenter, kitti.open().scans)


if __name__ == "__main__":
    typer.run(main)
