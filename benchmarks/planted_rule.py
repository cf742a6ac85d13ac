"""Measures whether the ASM mask recovers a known dropout rule.

The target domain is the simulator, with voxels dropped at a rate that depends on their range and height.

    python benchmarks/planted_rule.py --seeds 0 1 2 [key.sub=value ...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from mink_core.datasets import DatasetConfig, SimulatorDatasetConfig
from mink_core.preprocessing.voxel_scan import VoxelScan, voxelize_scan
from mink_core.training import loop
from mink_core.training.config import load_config
from mink_seg import Segmenter
from mink_seg.adaptation.semantic import SemanticAdaptationTask
from mink_seg.config import SegmentationRunConfig
from mink_seg.models.voxels import VoxelModelConfig
from mink_seg.training.samples import preprocess_labeled_scan

CONFIG_PATH = Path(__file__).parents[1] / "configs/seg/study/planted_rule.yaml"
VOXEL_SIZE_M = VoxelModelConfig().voxel_size
LOW_DROP_RATE, HIGH_DROP_RATE = 0.05, 0.8
RANGE_THRESHOLD_M, HEIGHT_THRESHOLD_M = 18.0, 1.0
TARGET_SCAN_COUNT, EVALUATION_SCAN_COUNT = 200, 12


def compute_drop_rates(scan: VoxelScan) -> np.ndarray:
    """Return the (V,) drop rate of each voxel: an XOR of range and height, so that neither alone predicts it."""
    far_mask = np.hypot(*scan.centroids[:, :2].T) > RANGE_THRESHOLD_M
    return np.where(far_mask != (scan.heights > HEIGHT_THRESHOLD_M), HIGH_DROP_RATE, LOW_DROP_RATE)


def simulate_held_out_scans(source: DatasetConfig, seed_offset: int, scan_count: int) -> list[np.ndarray]:
    """Return the preprocessed (N, 3) points of scenes whose seeds start `seed_offset` after those of `source`."""
    assert isinstance(source, SimulatorDatasetConfig)
    first_seed = source.first_seed + source.count + seed_offset
    dataset = source.model_copy(update={"first_seed": first_seed, "count": scan_count})
    return [preprocess_labeled_scan(scan).points for scan in dataset.open().scans]


def write_target_scans(source: DatasetConfig, output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    for index, points in enumerate(simulate_held_out_scans(source, 0, TARGET_SCAN_COUNT)):
        scan = voxelize_scan(points, VOXEL_SIZE_M)
        keep_mask = rng.random(len(scan)) > compute_drop_rates(scan)
        np.save(output_directory / f"{index}.npy", points[scan.point_indices][keep_mask[scan.point_to_voxel]])


def evaluate_mask(weights_path: Path, source: DatasetConfig) -> str:
    """Compare the predicted keep probabilities with the rule on held-out scans, and return a one-line summary."""
    segmenter = Segmenter.load(weights_path)
    predictions_by_scan, drop_rates_by_scan = [], []
    for points in simulate_held_out_scans(source, TARGET_SCAN_COUNT, EVALUATION_SCAN_COUNT):
        scan = voxelize_scan(points, VOXEL_SIZE_M)
        point_probabilities = segmenter.predict_keep_probabilities(points)
        assert point_probabilities is not None
        predictions_by_scan.append(scan.compute_means(point_probabilities))
        drop_rates_by_scan.append(compute_drop_rates(scan))
    predicted, drop_rates = np.concatenate(predictions_by_scan), np.concatenate(drop_rates_by_scan)
    expected = 1 - drop_rates
    low_drop_mask = drop_rates == LOW_DROP_RATE
    return (
        f"AUC {roc_auc_score(low_drop_mask, predicted):.3f}  "
        f"keep rate {predicted.mean():.3f} (expected {expected.mean():.3f})  "
        f"low-drop group {predicted[low_drop_mask].mean():.3f}  "
        f"high-drop group {predicted[~low_drop_mask].mean():.3f}  "
        f"mean absolute error per voxel {np.abs(predicted - expected).mean():.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    source = load_config(SegmentationRunConfig, CONFIG_PATH, arguments.overrides).data[0].dataset
    with tempfile.TemporaryDirectory() as target_directory:
        write_target_scans(source, Path(target_directory))
        overrides = [*arguments.overrides, "target.kind=folder", f"target.root={target_directory}"]
        for seed in arguments.seeds:
            config = load_config(SegmentationRunConfig, CONFIG_PATH, [*overrides, f"train.seed={seed}"])
            run = loop.train(SemanticAdaptationTask, config, name=CONFIG_PATH.stem).run
            print(f"Seed {seed}: {evaluate_mask(run.weights_file, source)}", flush=True)


if __name__ == "__main__":
    main()
