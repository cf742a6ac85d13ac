"""Parsing and merging configuration files and overrides into one untyped tree of dicts, lists and strings."""

import re
from pathlib import Path
from typing import Any

import yaml

from mink_core.errors import InputError

PLUGIN_KEY = "plugin"
"""A section with this key names a plug-in."""
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
"""A wheel contains the repository's configs/ directory here."""


class UnquotedScalar(str):
    """A scalar without quotes. Only the field's type decides whether 010 is an integer or a sequence name."""


class OverrideNode(dict[str, Any]):
    """One level of a dotted override. Unlike a mapping from a file, its keys can be list indices."""


def resolve_config_path(path: Path, directory: Path = Path()) -> Path:
    """Return `directory / path`, or the wheel's copy if that does not exist and `path` starts with configs/."""
    local_path, shipped_path = directory / path, _PACKAGE_DIRECTORY / path
    is_shipped = not local_path.exists() and path.parts[:1] == ("configs",) and shipped_path.is_file()
    return shipped_path if is_shipped else local_path


def read_config_tree(path: Path, variants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the file's tree merged over that of its `base`. `variants` is the chain of files that inherit from it."""
    path = resolve_config_path(path)
    if path.resolve() in variants:
        raise InputError(f"{path} is its own base, directly or through another file.")
    if not path.is_file():
        referrer = f", the base of {variants[-1]}" if variants else ""
        raise InputError(f"There is no configuration file at {path}{referrer}.")
    tree = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} has no settings: it must hold `key: value` lines.")
    if "base" not in tree:
        return tree
    base = tree.pop("base")
    if not isinstance(base, str) or not base:
        raise InputError(f"{path}: base is {base!r}, but it must be the path of one YAML file.")
    base_path = resolve_config_path(expand_home(base), path.parent)
    return merge_trees(read_config_tree(base_path, (*variants, path.resolve())), tree)


def parse_override(override: str) -> OverrideNode:
    """Parse `a.b=1` into {a: {b: 1}}."""
    key, separator, text = (part.strip() for part in override.partition("="))
    if not separator or not all(key.split(".")):
        raise InputError(f"The override '{override}' must have the form key.sub=value.")
    # Other values bypass the YAML parser, which would split a path at " #" or ": ".
    is_yaml = text.startswith(("[", "{", '"', "'"))
    value: Any = _parse_yaml(text, f"The override '{override}'") if is_yaml else UnquotedScalar(text)
    for name in reversed(key.split(".")):
        value = OverrideNode({UnquotedScalar(name): value})
    return value


def merge_trees(base: Any, update: Any, key: str = "") -> Any:
    """Return `update` merged over `base`; `key` is their dotted key, for error messages.

    Mappings merge recursively. A list, and a section whose `kind` or `plugin` changes, are replaced.
    """
    if isinstance(base, list) and isinstance(update, OverrideNode):
        items = list(base)
        for index, value in update.items():
            if not index.isdecimal() or int(index) >= len(items):
                raise InputError(f"There is no {key}.{index}: {key} is a list of length {len(items)}, indexed from 0.")
            items[int(index)] = merge_trees(items[int(index)], value, join_key(key, index))
        return items
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    base_kind = get_section_kind(base)
    if base_kind is not None and update.get("kind", base_kind) != base_kind:
        return update
    if PLUGIN_KEY in update and update[PLUGIN_KEY] != base.get(PLUGIN_KEY):
        return update
    merged = {name: merge_trees(base.get(name), value, join_key(key, name)) for name, value in update.items()}
    return type(base)(base | merged)


def get_section_kind(section: dict[str, Any]) -> Any:
    """Return the section's `kind`, which defaults to "plugin" if it names a plug-in, and otherwise to None."""
    return section.get("kind", PLUGIN_KEY if PLUGIN_KEY in section else None)


def join_key(parent_key: str, name: object) -> str:
    """Return the dotted key of the child `name`. The root's key is the empty string."""
    return f"{parent_key}.{name}" if parent_key else str(name)


def expand_home(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        raise InputError(f"The path {text} starts with the home directory of an unknown user.") from error


class _UntypedLoader(yaml.SafeLoader):
    """Resolves no implicit scalar types, and rejects a duplicate key, of which PyYAML would keep the last value."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own class attribute)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return node


_UntypedLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("<<$"), ["<"])
_UntypedLoader.add_implicit_resolver("!unquoted", re.compile(""), None)
_UntypedLoader.add_constructor("!unquoted", lambda _, node: UnquotedScalar(node.value))


def _parse_yaml(content: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(content, _UntypedLoader)
    except yaml.MarkedYAMLError as error:
        location = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"{origin} is not valid YAML{location}: {cause}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}.") from error
