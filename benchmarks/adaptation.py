"""The sim-to-real ablation study: trains each method from one warm start, for the same step count, with several seeds.

    python benchmarks/adaptation.py [--jobs N] [--only METHOD]... [--seed N]... [key.sub=value ...]

A METHOD is [NETWORK/]CONFIG with any overrides of its own, as in `squeezeseg_v2/asm` or "asm adapt.keep_rate=0.5".
The final weights of each run are scored on the validation data, and for tuning on SemanticKITTI's training sequences.
The warm starts in --out replace `start_from` and `model`.
Finished runs and warm starts in --out are skipped, so use another directory after changing a shared setting.
"""

import os
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from adaptation_parts.runs import WARM_START_CONFIGS, Run, Study

METHODS = (
    *("full", "asm", "source_only", "real_labels", "adaptseg", "random_dropout", "asm_paper"),
    *("squeezeseg_v2/asm", "squeezeseg_v2/source_only", "squeezeseg_v2/asm_paper"),
    *("salsanext/asm", "salsanext/source_only"),
)
DEFAULT_SEEDS = (0, 1, 2)


def execute_job(study: Study, job: str | Run) -> None:
    """Train a run, or the warm start of the network `job`. Only the workers import torch."""
    from adaptation_parts import worker

    if isinstance(job, Run):
        worker.train_and_score(study, job)
    else:
        worker.train_warm_start(study, job)


def execute_jobs(study: Study, jobs: list[str | Run], process_count: int) -> int:
    """Start `jobs` in their order, and return the number that failed. A failure does not stop the other jobs."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"):
        os.environ.setdefault(name, str(max(1, (os.cpu_count() or 1) // process_count)))
    failure_count = 0
    with ProcessPoolExecutor(process_count, get_context("spawn")) as executor:
        job_by_future = {executor.submit(execute_job, study, job): job for job in jobs}
        for future in as_completed(job_by_future):
            if error := future.exception():
                print(f"{job_by_future[future]} failed:", *traceback.format_exception(error), flush=True)
                failure_count += 1
    return failure_count


def report_scores(study: Study, runs: list[Run], split: str) -> None:
    """Print a Markdown table of each method's mIoU over the seeds, and plot the class IoUs of its first seed."""
    from mink_seg.evaluation.bar_plot import save_bar_plot
    from mink_seg.evaluation.metrics import Scores

    scores_by_method: dict[str, list[Scores]] = {}
    for run in runs:
        if (path := run.get_scores_path(study, split)).exists():
            scores_by_method.setdefault(run.method, []).append(Scores.load(path))
    if not scores_by_method:
        return
    print(f"\n| Method | mIoU ({split}) | Standard deviation | Per seed |\n|---|---|---|---|")
    for method, seed_scores in scores_by_method.items():
        mious = [scores.mean_iou for scores in seed_scores]
        std_text = f"{np.std(mious, ddof=1):.1f}" if len(mious) > 1 else ""
        print(f"| {method} | {np.mean(mious):.1f} | {std_text} | {', '.join(f'{miou:.1f}' for miou in mious)} |")
    first_seed_scores = {method: seed_scores[0] for method, seed_scores in scores_by_method.items()}
    save_bar_plot(first_seed_scores, study.output_directory / f"{split}.png")


def main(
    overrides: Annotated[list[str] | None, typer.Argument(help="Overrides of every run, as key.sub=value.")] = None,
    methods: Annotated[list[str] | None, typer.Option("--only", help="Run only this method. Repeatable.")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed", help="Run only this seed. Repeatable.")] = None,
    warm_start_overrides: Annotated[
        list[str] | None, typer.Option("--warm-start", help="An override of the warm starts. Repeatable.")
    ] = None,
    process_count: Annotated[int, typer.Option("--jobs", min=1, help="Parallel processes.")] = 1,
    sample_count: Annotated[int, typer.Option("--samples", min=1, help="Prepared samples to train on.")] = 1000,
    output_directory: Annotated[Path, typer.Option("--out", help="Directory of runs and scores.")] = Path("runs/study"),
) -> None:
    study = Study(output_directory, tuple(overrides or ()), tuple(warm_start_overrides or ()), sample_count)
    runs = [Run(method, seed) for seed in seeds or DEFAULT_SEEDS for method in methods or METHODS]
    for run in runs:
        if run.network not in WARM_START_CONFIGS or not run.config_path.is_file():
            raise typer.BadParameter(
                f"{run.method} must be [NETWORK/]CONFIG, with a NETWORK of {', '.join(WARM_START_CONFIGS)} "
                f"and a CONFIG in {run.config_path.parent}.",
                param_hint="--only",
            )
    pending_runs = [run for run in runs if not run.get_scores_path(study, "tuning").exists()]
    networks = dict.fromkeys(run.network for run in pending_runs)
    failure_count = execute_jobs(study, [*networks, *pending_runs], process_count)
    for split in ("tuning", "validation"):
        report_scores(study, runs, split)
    raise typer.Exit(1 if failure_count else 0)


if __name__ == "__main__":
    typer.run(main)
