"""Base class of the networks that are saved with their configuration and rebuilt from the weights file."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from mink_core.config.base import Settings
from mink_core.config.loading import build_config
from mink_core.config.plugins import find_import_paths, require_allowed_plugins
from mink_core.config.tree import expand_home
from mink_core.errors import InputError
from mink_core.io.weights import load_weights, save_weights


class StoredNetwork(nn.Module):
    KIND: ClassVar[str]
    """The `kind` in the metadata of the weights file."""
    CONFIG: ClassVar[type[Settings]]
    """The class of the constructor's `config` argument."""
    SHIPPED_WEIGHTS_DIRECTORY: ClassVar[Path | None] = None
    """Each NAME.safetensors in this directory can be loaded by its NAME."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def resolve_weights_path(cls, name_or_path: str | Path) -> Path:
        """Return the file of the shipped weights with that name, or else the path with `~` expanded."""
        directory = cls.SHIPPED_WEIGHTS_DIRECTORY
        shipped_paths = {path.stem: path for path in directory.glob("*.safetensors")} if directory else {}
        return shipped_paths.get(str(name_or_path)) or expand_home(str(name_or_path))

    @classmethod
    def from_file(
        cls, name_or_path: str | Path, changes: dict[str, Any] | None = None, allow_plugins: str | Iterable[str] = ()
    ) -> Self:
        """Load shipped weights by name, or a weights file.

        `changes` overrides keys of the stored configuration, and must not change the shape of any parameter.
        A file that refers to a plug-in is refused, unless `allow_plugins` or `changes` has the same import path.
        """
        path = cls.resolve_weights_path(name_or_path)
        state_dict, stored_config = cls._read_file(path)
        allowed_paths = {allow_plugins} if isinstance(allow_plugins, str) else set(allow_plugins)
        require_allowed_plugins(find_import_paths(stored_config), path, allowed_paths | find_import_paths(changes))
        network = cls(build_config(cls.CONFIG, stored_config, f"the settings for {path}", [changes or {}]))
        try:
            network.load_state_dict(state_dict)
        except RuntimeError as error:
            first_mismatch = str(error).splitlines()[1].strip()
            raise InputError(
                f"The weights in {path} do not fit the network's configuration: {first_mismatch}"
            ) from error
        return network

    def save(self, path: Path) -> None:
        """Write the configuration and the state dict, with kernels and matrices in float16."""
        save_weights(path, self.state_dict(), self._dump_config(), self.KIND, half=True)

    @classmethod
    def _read_file(cls, path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the state dict and the configuration tree. A subclass can migrate files of an earlier release."""
        return load_weights(path, cls.KIND)

    def _dump_config(self) -> dict[str, Any]:
        """Return the configuration tree that is stored with the weights."""
        return self.config.model_dump(mode="json")
