"""Option groups: a dataclass declares options once, and any command takes them as one parameter."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of `command` to Typer as one parameter per field.

    Fields are annotated like Typer parameters. Their names must be unique within the command.
    """
    parameters: list[inspect.Parameter] = []
    groups = {}
    for parameter in inspect.signature(command).parameters.values():
        members = [parameter]
        if is_dataclass(parameter.annotation):
            members = list(inspect.signature(parameter.annotation).parameters.values())  # type: ignore[arg-type]
            groups[parameter.name] = parameter, [member.name for member in members]
        parameters += [member.replace(kind=inspect.Parameter.KEYWORD_ONLY) for member in members]

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        instances = {
            name: group.annotation(**{field_name: values.pop(field_name) for field_name in field_names})
            for name, (group, field_names) in groups.items()
        }
        command(**values, **instances)

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
