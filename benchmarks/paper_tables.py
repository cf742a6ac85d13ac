"""Tables 1, 3 and 4 of the flow paper's supplement, rerun on lidarKITTI with one training budget for every row.

    python benchmarks/paper_tables.py train data/semantickitti WEIGHTS_DIRECTORY train.steps=1000 [--only NAME]...
    python benchmarks/paper_tables.py score data/lidar_kitti WEIGHTS_DIRECTORY

Rows that differ only in their masks or iteration count share a training run.
"""

from pathlib import Path
from typing import Annotated

import typer
from paper_parts.tables import print_tables
from paper_parts.training import RUN_NAMES, train_runs

app = typer.Typer(help=__doc__, pretty_exceptions_enable=False)
Directory = Annotated[Path, typer.Argument(help="Holds the trained layers of each run.")]


@app.command()
def train(
    semantickitti: Annotated[Path, typer.Argument(help="The root of SemanticKITTI.")],
    directory: Directory,
    overrides: Annotated[list[str] | None, typer.Argument(help="KEY=VALUE settings for every run.")] = None,
    only: Annotated[list[str] | None, typer.Option(help=f"Some of {', '.join(RUN_NAMES)}; all by default.")] = None,
) -> None:
    """Train each run for the same number of steps on the same samples: `train.steps`, or `train.max_seconds`."""
    directory.mkdir(parents=True, exist_ok=True)
    train_runs(only or RUN_NAMES, semantickitti, directory, overrides or ())


@app.command()
def score(
    lidar_kitti: Annotated[Path, typer.Argument(help="The root of lidarKITTI.")],
    directory: Directory,
    every: Annotated[int, typer.Option(min=1, help="The stride over the pairs.")] = 1,
) -> None:
    """Print the tables, with the published values and the training budget."""
    print_tables(lidar_kitti, directory, every)


if __name__ == "__main__":
    app()
