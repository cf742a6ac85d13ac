"""Loading and saving configuration files. Importing this module does not import torch."""

import logging
from collections.abc import Iterable
from pathlib import Path

import yaml

from mink_core.config.base import Settings
from mink_core.config.loading import ConfigT, build_config
from mink_core.config.tree import parse_override, read_config_tree, resolve_config_path
from mink_core.io.atomic import atomic_write

_logger = logging.getLogger(__name__)


def load_config(config_class: type[ConfigT], path: str | Path | None, overrides: Iterable[str] = ()) -> ConfigT:
    """Merge, in rising precedence: the class's defaults, the file's `base`, the file, and `key.sub=value` overrides.

    If `path` is None, only the overrides apply. Each member of a union of sections needs a `kind: Literal[...]` field.
    `~` is expanded in fields of type `Path`. Invalid input raises InputError with the dotted key.
    """
    if path is not None and (resolved_path := resolve_config_path(Path(path))) != Path(path):
        _logger.info(f"Configuration: {resolved_path}")
    tree = {} if path is None else read_config_tree(Path(path))
    patches = [parse_override(override) for override in overrides]
    origin = " with ".join(filter(None, [str(path or ""), "the overrides" if patches else ""])) or "the defaults"
    return build_config(config_class, tree, origin, patches)


def save_config(config: Settings, path: Path) -> None:
    """Write every field, defaults included, as YAML that `load_config` reads back to an equal configuration."""
    with atomic_write(path) as file:
        yaml.dump(config.model_dump(mode="json"), file, _QuotingDumper, sort_keys=False, encoding="utf-8")


class _QuotingDumper(yaml.SafeDumper):
    def represent_string(self, text: str) -> yaml.ScalarNode:
        # PyYAML would not quote the strings "08" and "1e3", which could then be read as numbers.
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if text[:1].isalpha() else "'")


_QuotingDumper.add_representer(str, _QuotingDumper.represent_string)
