"""The options and option groups that `mink-flow` and `mink-seg` have in common."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

ConfigFile = Annotated[Path, Option("--cfg", help="A YAML configuration.")]
Overrides = Annotated[list[str] | None, Argument(metavar="[KEY.SUB=VALUE]...", help="Configuration overrides.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace the output of an earlier run, including files that were edited since.")
]
ShowResults = Annotated[bool, Option("--show", help="Open the results in a window afterward.")]
AllowPlugins = Annotated[
    list[str] | None,
    Option("--allow-plugin", metavar="MODULE:NAME", help="A plug-in that the weights may import. Can be repeated."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]


@dataclass(frozen=True)
class InferenceOptions:
    """How to run a network. Each subclass adds the `weights` option of its commands."""

    checks: Annotated[bool, Option(help="Reject scans that are not z-up, are not in meters, or do not overlap.")] = True
    device: Device = "auto"
    engine: Annotated[str, Option(help="The sparse convolution engine: auto, builtin or minkowski.")] = "auto"
    allow_plugins: AllowPlugins = None


@dataclass(frozen=True)
class ViewModelOptions(InferenceOptions):
    """Selects the network of a `view` command, which may come from a training run."""

    cfg: Annotated[
        Path | None, Option(help="Show this configuration's `validation` data. The arguments are then KEY=VALUE.")
    ] = None
    weights: Annotated[
        str | None,
        Option(
            "--checkpoint", "--weights", help="A run directory, checkpoint or weight file, or shipped weights by name."
        ),
    ] = None


@dataclass(frozen=True)
class TrainingOptions:
    cfg: ConfigFile
    overrides: Overrides = None
    resume: Annotated[
        Path | None, Option(help="The directory of an interrupted run, to resume from its last checkpoint.")
    ] = None

    def run_training(self, task_class: Any, config_class: Any) -> None:
        """Load the configuration as a `config_class` and train `task_class` with it."""
        from mink_core.training.config import load_config
        from mink_core.training.loop import train

        config = load_config(config_class, self.cfg, self.overrides or [])
        train(task_class, config, name=self.cfg.stem, resume=self.resume)
