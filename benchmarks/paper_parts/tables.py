"""The published tables, and the run and masks that give each row here."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import process_time
from typing import NamedTuple

from mink_core.datasets.preprocessed import PreprocessedConfig
from mink_core.datasets.selection import subsample_pairs
from mink_core.errors import InputError
from mink_core.scan import ScanPair
from mink_core.sparse.engines import select_engine
from mink_flow import FlowEstimator, FlowResult
from mink_flow.evaluation import Protocol, evaluate, open_pairs
from paper_parts.training import RUN_NAMES, load_trained_network, read_budget


class Row(NamedTuple):
    label: str
    run_name: str
    published: tuple[float, ...]
    masks: str = "weak"
    """`true`, or the shipped flow weights whose segmenter predicts them."""
    iteration_count: int = 5


class Table(NamedTuple):
    title: str
    columns: dict[str, str]
    """The heading of each score."""
    rows: tuple[Row, ...]


_TABLES = (
    Table(
        "Table 1: losses",
        {"epe3d": "EPE3D, m", "acc3ds": "Acc3DS", "acc3dr": "Acc3DR", "outliers": "Outliers"},
        (
            Row("Without the ego loss", "paper_no_ego", (0.691, 0.103, 0.275, 0.812)),
            Row("Without the Chamfer loss", "paper_no_chamfer", (0.284, 0.119, 0.363, 0.684)),
            Row("Without the rigid loss", "paper_no_rigid", (0.127, 0.511, 0.796, 0.334)),
            Row("All three", "paper", (0.065, 0.857, 0.940, 0.290)),
        ),
    ),
    Table(
        "Table 3: updates",
        {"epe3d": "EPE3D, m", "milliseconds": "Time, ms", "parameters": "Parameters, millions"},
        (
            Row("Error-aware, 3 iterations", "paper", (0.086, 538, 1.37), iteration_count=3),
            Row("Error-aware, 5 iterations", "paper", (0.065, 750, 1.37)),
            Row("Cost volume, 3 iterations", "paper_cost_volume", (0.131, 897, 1.36), iteration_count=3),
            Row("Cost volume, 5 iterations", "paper_cost_volume", (0.167, 2679, 1.36)),
        ),
    ),
    Table(
        "Table 4: masks",
        {
            "fg_precision": "FG precision",
            "fg_recall": "FG recall",
            "bg_precision": "BG precision",
            "bg_recall": "BG recall",
            "epe3d": "EPE3D, m",
        },
        (
            Row("True masks", "paper", (1.0, 1.0, 1.0, 1.0, 0.064), "true"),
            Row("`weak` segmenter (Gojcic et al.)", "paper", (0.726, 0.885, 0.991, 0.980, 0.065)),
            Row("`sim` segmenter (PCT)", "paper", (0.797, 0.398, 0.955, 0.992, 0.092), "sim"),
        ),
    ),
)
_DIAGNOSTIC_COLUMNS = ("bg_static_epe", "fg_dynamic_epe", "ego_translation_m", "ego_rotation_deg")
_BUDGET_TEMPLATE = (
    "Each run: {steps} steps of {batch_size} samples from {pair_count} pairs, with {center_count} centers and "
    "{iteration_count} iterations, on {device}."
)
_FORMATS = {"milliseconds": ".0f", "parameters": ".2f"}


def print_tables(lidar_kitti: Path, directory: Path, every: int) -> None:
    """Print Markdown tables whose cells are `ours (published)`, then each row's error by kind of point."""
    budgets = {name: read_budget(directory, name) for name in RUN_NAMES}
    if any(budget != budgets["paper"] for budget in budgets.values()):
        raise InputError(f"The runs in {directory} have unequal training budgets: {budgets}.")
    print(_BUDGET_TEMPLATE.format(**budgets["paper"]))
    pairs = open_pairs(PreprocessedConfig(name="lidar_kitti", root=lidar_kitti))
    print(f"Scored on {len(subsample_pairs(pairs, every))} of {len(pairs)} pairs.")
    scores: dict[tuple[str, str, int], dict[str, float]] = {}
    for table in _TABLES:
        _print_header(f"{table.title}, ours (published)", list(table.columns.values()))
        for row in table.rows:
            if (key := (row.run_name, row.masks, row.iteration_count)) not in scores:
                scores[key] = _score_row(row, directory, pairs, every)
            cells = (
                "{0:{2}} ({1:{2}})".format(scores[key][name], published, _FORMATS.get(name, ".3f"))
                for name, published in zip(table.columns, row.published, strict=True)
            )
            _print_row(row.label, *cells)
    _print_header("Run, masks, iterations", _DIAGNOSTIC_COLUMNS)
    for key, row_scores in scores.items():
        _print_row(", ".join(map(str, key)), *(f"{row_scores[name]:.3f}" for name in _DIAGNOSTIC_COLUMNS))


def _score_row(row: Row, directory: Path, pairs: Sequence[ScanPair], every: int) -> dict[str, float]:
    """Return the evaluation's scores, the median CPU time per pair, and the parameter count without the segmenter."""
    has_true_masks = row.masks == "true"
    network = load_trained_network(
        directory, row.run_name, "weak" if has_true_masks else row.masks, row.iteration_count
    )
    estimator, durations = FlowEstimator(network, select_engine("builtin", "cpu")), []

    def estimate_and_time(pair: ScanPair) -> FlowResult:
        start_time = process_time()
        result = estimator.estimate_pair(pair)
        durations.append(process_time() - start_time)
        return result

    protocol = Protocol(preset="paper", masks="true" if has_true_masks else "predicted", every=every)
    scores = evaluate(pairs, estimate_and_time, protocol).scores
    parameter_count = sum(
        parameter.numel() for part in (network.cost, network.update) for parameter in part.parameters()
    )
    return scores | {"milliseconds": 1000 * median(durations), "parameters": parameter_count / 1e6}


def _print_header(title: str, headings: Sequence[str]) -> None:
    print()
    _print_row(title, *headings)
    print("|---" * (1 + len(headings)) + "|")


def _print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
