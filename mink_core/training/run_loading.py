"""Loading of a training run's configuration and network from its directory, weights file or checkpoint."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from mink_core.config.plugins import find_import_paths, require_allowed_plugins
from mink_core.config.tree import parse_override
from mink_core.errors import InputError
from mink_core.nn.stored_network import StoredNetwork
from mink_core.training.config import load_config
from mink_core.training.run_directory import RunDirectory
from mink_core.training.settings import RunConfig

Network = TypeVar("Network", bound=StoredNetwork)
Config = TypeVar("Config", bound=RunConfig)

_NETWORK_KEY_PREFIX = "network."
"""The prefix of the network's keys in a task's state dict."""


@dataclass(frozen=True)
class _CheckpointDirectory(RunDirectory):
    """The directory of a checkpoint that may have been renamed or copied out of its run directory."""

    checkpoint_name: str

    @property
    def checkpoint_file(self) -> Path:
        return self.path / self.checkpoint_name


@dataclass(frozen=True)
class SelectedRun(Generic[Config]):
    config: Config
    config_path: Path
    weights: str
    allowed_plugins: set[str]
    """The import paths that the user named."""


def select_run(
    config_class: type[Config], config_path: Path | None, weights: str | None, overrides: list[str],
    allow_plugins: Collection[str],
) -> SelectedRun[Config]:  # fmt: skip
    """Load the configuration at `config_path`, or else that of the run directory of `weights`.

    The user did not name the second, so its plug-ins must be in `allow_plugins` or `overrides`.
    """
    resolved_path, weights = resolve_config_and_weights(config_path, weights)
    config = load_config(config_class, resolved_path, overrides)
    allowed_plugins = find_import_paths(list(map(parse_override, overrides))).union(allow_plugins)
    if config_path is None:
        require_allowed_plugins(config.collect_allowed_plugins(), resolved_path, allowed_plugins)
    return SelectedRun(config, resolved_path, weights, allowed_plugins | config.collect_allowed_plugins())


def resolve_config_and_weights(config_path: Path | None, weights: str | None) -> tuple[Path, str]:
    """Complete `--cfg` and `--checkpoint`: if one is in a run directory, the other defaults to that run's."""
    if config_path is None:
        weights_path = Path(weights or "").expanduser()
        config_path = RunDirectory(weights_path if weights_path.is_dir() else weights_path.parent).config_file
        if not (weights and weights_path.exists() and config_path.is_file()):
            raise InputError(
                "There is no input to display: pass scans, results, --cfg, or a --checkpoint in a run directory."
            )
    run_directory = RunDirectory(config_path.parent)
    has_run_weights = config_path == run_directory.config_file and run_directory.weights_file.is_file()
    return config_path, weights or (str(run_directory.path) if has_run_weights else "default")


def load_network(
    network_class: type[Network],
    path: Path,
    create_network: Callable[[], Network] | None = None,
    config_overrides: dict[str, Any] | None = None,
    allow_plugins: Collection[str] = (),
) -> Network:
    """Load a network from a run directory, a weights file or a .pt checkpoint.

    A checkpoint does not store the network's configuration. That comes from the weights file in the same directory,
    with `config_overrides` applied, or else from `create_network`.
    """
    if path.suffix.lower() != ".pt":
        weights_path = RunDirectory(path).weights_file if path.is_dir() else path
        return network_class.from_file(weights_path, config_overrides, allow_plugins)
    directory = _CheckpointDirectory(path.parent, path.name)
    if (checkpoint := directory.load_checkpoint()) is None:
        raise InputError(f"There is no checkpoint at {path}.")
    if directory.weights_file.is_file():
        network = network_class.from_file(directory.weights_file, config_overrides, allow_plugins)
    elif create_network:
        network = create_network()
    else:
        raise InputError(
            f"The checkpoint {path} requires --cfg, or its run's {directory.weights_file.name} in the same directory."
        )
    state_dict = {
        key.removeprefix(_NETWORK_KEY_PREFIX): tensor
        for key, tensor in checkpoint["model"].items()
        if key.startswith(_NETWORK_KEY_PREFIX)
    }
    try:
        network.load_state_dict(state_dict)
    except RuntimeError as error:
        raise InputError(
            f"The parameters in {path} do not match the {network_class.KIND} network of this configuration."
        ) from error
    return network
