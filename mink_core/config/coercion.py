"""Converting the strings of a configuration tree to the types of their fields, and rejecting unknown keys."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel

from mink_core.config.tree import (
    PLUGIN_KEY,
    OverrideNode,
    UnquotedScalar,
    expand_home,
    get_section_kind,
    join_key,
    merge_trees,
)
from mink_core.errors import InputError

_NULL_LITERALS = ("", "~", "null", "Null", "NULL")
_INTEGER_PATTERN = re.compile(r"[-+]?\d+(_\d+)*")
_NUMBER_PATTERN = re.compile(r"[-+]?(\d+(_\d+)*\.?\d*|\.\d+)([eE][-+]?\d+)?")


def coerce_tree(value: Any, annotation: Any, key: str = "") -> Any:
    """Return `value`, the subtree at the dotted `key`, with its scalars converted for validation as `annotation`."""
    types = _flatten_union(annotation)
    if isinstance(value, str):
        return _coerce_scalar(value, types)
    section_classes = [member for member in types if isinstance(member, type) and issubclass(member, BaseModel)]
    if isinstance(value, dict) and section_classes:
        return _coerce_section(value, _select_section_class(value, section_classes, key), key)
    container_type = next((member for member in types if get_args(member) and get_origin(member) is not Literal), None)
    item_types = [argument for argument in get_args(container_type) if argument is not ...] or [Any]
    if isinstance(value, dict):
        return {
            coerce_tree(name, item_types[0]): coerce_tree(item, item_types[-1], join_key(key, name))
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [
            coerce_tree(item, item_types[min(index, len(item_types) - 1)], join_key(key, index))
            for index, item in enumerate(value)
        ]
    return value


def _flatten_union(annotation: Any) -> list[Any]:
    """Return the members of a union, or the single type, without `Annotated` metadata."""
    if get_origin(annotation) is Annotated:
        return _flatten_union(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in _flatten_union(argument)]
    return [annotation]


def _get_literal_values(types: list[Any]) -> list[Any]:
    return [value for member in types if get_origin(member) is Literal for value in get_args(member)]


def _coerce_scalar(value: str, types: list[Any]) -> Any:
    text = str(value)
    is_unquoted = isinstance(value, UnquotedScalar)
    for literal_value in _get_literal_values(types):
        if str(literal_value) == text:
            return literal_value
    if is_unquoted and text in _NULL_LITERALS:
        return None
    if Path in types:
        return expand_home(text)
    if not is_unquoted:
        return text
    # Only for boolean fields, because pydantic would accept True as the integer 1.
    if text.lower() in ("true", "false") and (bool in types or Any in types):
        return text.lower() == "true"
    if not _NUMBER_PATTERN.fullmatch(text):
        return text
    number = int(text) if _INTEGER_PATTERN.fullmatch(text) else float(text)
    # For `int | str`, 8 is an integer, but 08 is a string because the conversion would lose the leading zero.
    is_string = str in types and (type(number) not in types or str(number) != text)
    return text if is_string else number


def _select_section_class(tree: dict[str, Any], section_classes: list[type[BaseModel]], key: str) -> type[BaseModel]:
    """Select the member of a discriminated union by the tree's `plugin` or `kind`."""
    plugin_classes = [section_class for section_class in section_classes if PLUGIN_KEY in section_class.model_fields]
    builtin_classes = [section_class for section_class in section_classes if section_class not in plugin_classes]
    if plugin_classes and (get_section_kind(tree) == PLUGIN_KEY or not builtin_classes):
        return plugin_classes[0]
    class_by_kind = {
        kind: section_class
        for section_class in builtin_classes
        if "kind" in section_class.model_fields
        for kind in _get_literal_values(_flatten_union(section_class.model_fields["kind"].annotation))
    }
    if len(builtin_classes) == 1 and not (class_by_kind and "kind" in tree):
        return builtin_classes[0]
    kind_key, valid_kinds = join_key(key, "kind"), ", ".join(class_by_kind)
    if "kind" not in tree:
        _reject_unknown_keys(tree, section_classes, key)
        raise InputError(f"{kind_key} is missing; it must be one of {valid_kinds}.")
    kind = str(tree["kind"])
    if kind not in class_by_kind:
        suggestion = _suggest_name(kind, class_by_kind)
        raise InputError(f"{kind_key} cannot be '{kind}'; the nearest of {valid_kinds} is {suggestion}.")
    return class_by_kind[kind]


def _coerce_section(tree: dict[str, Any], section_class: type[BaseModel], key: str) -> dict[str, Any]:
    _reject_unknown_keys(tree, [section_class], key)
    values = {}
    for name, value in tree.items():
        field = section_class.model_fields[name]
        default = field.get_default(call_default_factory=True, validated_data={})
        # Setting one key of a section, or one item of a list, keeps the rest of the field's default.
        if isinstance(value, OverrideNode) or isinstance(default, BaseModel):
            value = merge_trees(_convert_to_tree(default), value, join_key(key, name))
        values[str(name)] = coerce_tree(value, field.annotation, join_key(key, name))
    return values


def _convert_to_tree(value: Any) -> Any:
    """Convert a default value to a tree. A section contributes its `kind` and its explicitly set fields."""
    if isinstance(value, BaseModel):
        included_names = {*value.model_fields_set, "kind"}
        return {name: _convert_to_tree(item) for name, item in value if name in included_names}
    if isinstance(value, dict):
        return {UnquotedScalar(name): _convert_to_tree(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_tree(item) for item in value]
    return value


def _reject_unknown_keys(tree: dict[str, Any], section_classes: list[type[BaseModel]], key: str) -> None:
    fields = {name: field for section_class in section_classes for name, field in section_class.model_fields.items()}
    for name in (str(name) for name in tree if name not in fields):
        if "." in name:
            raise InputError(f"{join_key(key, name)} is not a setting; in a file, keys are nested and not dotted.")
        # A valid name may be one level too high, such as `steps` for `train.steps`.
        parents = [parent for parent, field in fields.items() if name in getattr(field.annotation, "model_fields", ())]
        may_be_base = not key and not isinstance(tree[name], dict) and name != "base"
        valid_names = [*fields, "base"] if may_be_base else list(fields)
        suggestion = join_key(parents[0], name) if parents else _suggest_name(name, valid_names)
        raise InputError(f"{join_key(key, name)} is not a setting; the nearest is {join_key(key, suggestion)}.")


def _suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return the valid name that `name` abbreviates (lr for learning_rate), or else the most similar one."""
    by_initials = {"".join(word[:1] for word in valid.split("_")): valid for valid in valid_names if "_" in valid}
    return by_initials.get(name.lower()) or get_close_matches(name.lower(), list(valid_names), n=1, cutoff=0)[0]
