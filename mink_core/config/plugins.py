"""Plug-ins: classes or functions of other packages that a configuration names by import path.

Validating, saving and comparing configurations imports nothing. Only `Plugin.create` does, so code that takes a
configuration from a stored file, and not from the user, must call `require_allowed_plugins` first.
"""

import importlib
import inspect
import re
import shlex
import sys
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Tag, create_model, field_validator
from pydantic_core import to_jsonable_python

from mink_core.config.base import Settings
from mink_core.config.loading import build_config
from mink_core.config.tree import PLUGIN_KEY
from mink_core.errors import InputError

Instance = TypeVar("Instance")
Builtin = TypeVar("Builtin")

_IMPORT_PATH_PATTERN = re.compile(r"(?!\d)\w+(\.(?!\d)\w+)*:(?!\d)\w+(\.(?!\d)\w+)*")


class Plugin(Settings):
    plugin: str
    """The import path of a class or a factory function: `package.module:Name`."""
    options: Annotated[dict[str, Any], AfterValidator(to_jsonable_python)] = {}  # noqa: RUF012 (pydantic copies it)
    """Its keyword arguments. They are validated against its signature and type annotations."""

    @field_validator("plugin")
    @classmethod
    def _validate_import_path(cls, import_path: str) -> str:
        if not _IMPORT_PATH_PATTERN.fullmatch(import_path):
            raise ValueError(f"{import_path!r} is not an import path of the form package.module:Name")
        return import_path

    def create(self, expected_type: type[Instance], *arguments: Any) -> Instance:
        """Import the plug-in, call it with the positional `arguments` and its options, and check the result's type."""
        factory = _import_object(self.plugin)
        type_name = f"{expected_type.__module__}.{expected_type.__qualname__}"
        if not (issubclass(factory, expected_type) if isinstance(factory, type) else inspect.isfunction(factory)):
            raise InputError(
                f"The plug-in {self.plugin} must be a subclass of {type_name}, or a function that returns an instance."
            )
        if missing_methods := sorted(getattr(factory, "__abstractmethods__", ())):
            raise InputError(f"The plug-in {self.plugin} does not implement {', '.join(missing_methods)}.")
        instance = factory(*arguments, **self._validate_options(factory, arguments))
        if not isinstance(instance, expected_type):
            raise InputError(f"The plug-in {self.plugin} returned the type {type(instance).__name__}, not {type_name}.")
        return instance

    def _validate_options(self, factory: Callable[..., Any], arguments: tuple[Any, ...]) -> dict[str, Any]:
        """Return the options, converted to the annotated types of the parameters of `factory`."""
        signature = inspect.signature(factory)
        try:
            signature.bind(*arguments, **self.options)
        except TypeError as error:
            raise InputError(
                f"The plug-in {self.plugin}{signature} cannot be called with {len(arguments)} positional arguments "
                f"and the options [{', '.join(self.options)}]: {error}."
            ) from None
        fields: dict[str, Any] = {
            name: (parameter.annotation, ...)
            for name, parameter in signature.parameters.items()
            if name in self.options and parameter.annotation is not parameter.empty
        }
        options_class = create_model("Options", __base__=_Options, __module__=factory.__module__, **fields)
        annotated_options = {name: self.options[name] for name in fields}
        return self.options | dict(build_config(options_class, annotated_options, f"the options of {self.plugin}"))


class _Options(Settings):
    model_config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())


def is_plugin(section: Any) -> bool:
    """Return whether a section, validated or not, names a plug-in."""
    return isinstance(section, Plugin) or (isinstance(section, dict) and PLUGIN_KEY in section)


Pluggable = Annotated[
    Annotated[Builtin, Tag("builtin")] | Annotated[Plugin, Tag("imported")],
    Discriminator(lambda section: "imported" if is_plugin(section) else "builtin"),
]
"""`Pluggable[X]` is the type of a setting that is either an X or a `Plugin`."""


def find_import_paths(tree: Any) -> set[str]:
    """Return the import paths of all plug-ins in a configuration or an unvalidated tree, also inside options."""
    if isinstance(tree, BaseModel):
        tree = dict(tree)
    if isinstance(tree, dict):
        return find_import_paths(list(tree.values())) | ({str(tree[PLUGIN_KEY])} if PLUGIN_KEY in tree else set())
    return set().union(*map(find_import_paths, tree)) if isinstance(tree, list | tuple) else set()


def require_allowed_plugins(import_paths: set[str], path: Path, allowed_paths: set[str]) -> None:
    """Raise InputError unless `allowed_paths`, which the user named, has all `import_paths` of the file `path`."""
    if refused_paths := sorted(import_paths - allowed_paths):
        options = " ".join(f"--allow-plugin {shlex.quote(import_path)}" for import_path in refused_paths)
        raise InputError(
            f"{path} refers to plug-in code that you did not name, so nothing was imported. If you trust that code, "
            f"pass {options} to predict, eval, view or demo, pass allow_plugins={refused_paths} to load(), or add "
            f"`allow_plugins: {refused_paths}` to your configuration file."
        )


def _import_object(import_path: str) -> Any:
    # The directory stays in sys.path, which spawned data loader workers inherit. It is last, so it shadows no package.
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)
    module_name, _, attribute_path = import_path.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"The plug-in {import_path} cannot be imported: {error}. Install the package, or run the command in the "
            f"directory that contains it; the working directory is {working_directory}."
        ) from error
    try:
        return attrgetter(attribute_path)(module)
    except AttributeError as error:
        raise InputError(f"The plug-in {import_path} does not exist: {error}.") from error
