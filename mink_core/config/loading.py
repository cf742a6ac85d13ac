"""Validating configuration trees and comparing configurations. Importing this module does not import torch."""

from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import ValidationError

from mink_core.config.base import Settings
from mink_core.config.coercion import coerce_tree
from mink_core.config.tree import join_key, merge_trees
from mink_core.errors import InputError

ConfigT = TypeVar("ConfigT", bound=Settings)

_REQUIREMENT_BY_ERROR_TYPE = {
    "model_type": "it should be a section of `key: value` lines",
    "path_type": "it should be a path",
    "tuple_type": "it should be a list, as in [a, b]",
    "list_type": "it should be a list, as in [a, b]",
}
"""Replaces the pydantic messages that name Python types."""


def build_config(config_class: type[ConfigT], tree: Any, origin: str, patches: Iterable[Any] = ()) -> ConfigT:
    """Merge `patches` over `tree` and validate the result. An InputError names `origin` and the dotted key."""
    try:
        for patch in patches:
            tree = merge_trees(tree, patch)
        tree = coerce_tree(tree, config_class)
        return config_class.model_validate(tree)
    except InputError as error:
        raise InputError(f"In {origin}: {error}") from error
    except ValidationError as error:
        raise InputError(f"In {origin}: {_format_validation_error(error, tree)}.") from error


def find_differences(old: Any, new: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """Return (old value, new value) for each dotted key at which two `model_dump()` trees differ."""
    if isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: (old, new)}
    differences: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        differences |= find_differences(old.get(name), new.get(name), join_key(key, name))
    return differences


def _format_validation_error(error: ValidationError, tree: Any) -> str:
    details = error.errors()[0]
    key = ""
    # The location also contains the tags of union members, which are not keys of the tree.
    for name in details["loc"]:
        if isinstance(tree, dict | list) and name in (tree if isinstance(tree, dict) else range(len(tree))):
            key, tree = join_key(key, name), tree[name]  # type: ignore[index]
    if details["type"] == "missing":
        return f"{join_key(key, details['loc'][-1])} is missing"
    if details["type"] == "union_tag_not_found":
        return f"{join_key(key, 'kind')} is missing"
    if details["type"] in ("value_error", "assertion_error"):
        return ": ".join(filter(None, [key, str(details["ctx"]["error"]).rstrip(".")]))
    value = "empty" if details["input"] is None else repr(details["input"])
    requirement = _REQUIREMENT_BY_ERROR_TYPE.get(details["type"], details["msg"].replace("Input should", "it should"))
    return f"{key} is {value}, but {requirement[0].lower()}{requirement[1:]}"
