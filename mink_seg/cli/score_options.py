"""The output and comparison options of `mink-seg eval` and `mink-flow eval`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from typer import Option

from mink_core.errors import InputError

if TYPE_CHECKING:
    from mink_seg.evaluation.comparison import ScoredRun

OptionalConfigFile = Annotated[Path | None, Option(help="A YAML configuration. Without one, runs are only compared.")]
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


@dataclass(frozen=True)
class ScoreOptions:
    json: Annotated[Path | None, Option(help="Also write the scores, their settings and the model to this file.")] = (
        None
    )
    compare: Annotated[list[Path] | None, Option(help="An earlier run's --json file. Can be repeated.")] = None
    plot: Annotated[Path | None, Option(help="Save a bar chart of each run's scores as .png, .svg or .pdf.")] = None
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace an output file even if this command did not write it.")
    ] = False

    def validate_arguments(self, cfg: Path | None, overrides: list[str] | None) -> None:
        if cfg is None and (self.json or overrides or not self.compare):
            raise InputError("There is nothing to score: pass --cfg, or pass only --compare files.")
        if self.plot and self.plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise InputError(f"--plot must end in {', '.join(_PLOT_SUFFIXES)}, but is {self.plot}.")
        if self.plot and self.json and self.plot.resolve() == self.json.resolve():
            raise InputError(f"--json and --plot are the same file, {self.plot}.")

    def report_runs(self, run_class: type["ScoredRun"], score_run: Callable[[], "ScoredRun"] | None) -> None:
        """Call `score_run`, if given, then print, save and compare. Invalid files are reported before it is called."""
        from mink_seg.evaluation import bar_plot, comparison

        score_paths = self.compare or []
        has_unique_stems = len({path.stem for path in score_paths}) == len(score_paths)
        runs = {path.stem if has_unique_stems else str(path): run_class.load(path) for path in score_paths}
        self.require_replaceable("--json", self.json, run_class.load)
        self.require_replaceable("--plot", self.plot, partial(bar_plot.require_bar_plot, run_class=run_class))
        console = Console(soft_wrap=True)
        if score_run:
            run = score_run()
            console.print(run)
            if self.json:
                run.save(self.json)
            name = self.json.stem if self.json else run.model.weights_name if run.model else "scores"
            runs[f"{name} (this run)" if name in runs else name] = run
        if self.compare:
            console.print(comparison.build_comparison_table(runs))
            print(comparison.describe_run_models(runs))
            comparison.warn_about_different_conditions(runs)
        if self.plot:
            bar_plot.save_bar_plot(runs, self.plot)
            print(f"Wrote {self.plot}")

    def require_replaceable(self, option: str, path: Path | None, validate_output: Callable[[Path], object]) -> None:
        """Raise InputError if writing `path` would destroy a file for which `validate_output` raises InputError."""
        if path is None or not path.exists():
            return
        if not path.is_file():
            raise InputError(f"{option} must name a regular file, but {path} is a directory or a special file.")
        if self.overwrite or not path.stat().st_size:
            return
        with suppress(InputError):
            validate_output(path)
            return
        raise InputError(
            f"{path} exists and is not an earlier {option} output of this command. "
            "Choose another filename, or add --overwrite."
        )
