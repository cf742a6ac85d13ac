"""The Typer application of both console commands. This module does not import torch, so `--help` is fast."""

import atexit
import gc
import logging
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from mink_core.errors import InputError

_FULL_COLLECTION_THRESHOLD = 300
"""The number of young garbage collections between two full collections."""


def create_app(description: str) -> typer.Typer:
    """Create an application that logs to stderr and reports InputError or OSError in one line, with exit code 1.

    Add commands with `@app.command()`. A script in tools/ runs one of them with `app(["train", *sys.argv[1:]])`.
    """
    app = typer.Typer(
        cls=_ErrorReportingGroup,
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_configure_process)
    return app


class _ErrorReportingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Typer exits without a message when a reader such as `head` closes the pipe.
        except (InputError, OSError) as error:
            typer.echo(f"Error: {_format_error(error)}", err=True)
            raise typer.Exit(1) from error


def _format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return " ".join(str(error).splitlines())


class _StderrHandler(logging.Handler):
    """Looks up sys.stderr for every record, because an active progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.capitalize()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr)


def _configure_process() -> None:
    # Full collections traverse every object of torch, Numba and scikit-learn, which takes seconds at import and exit.
    gc.set_threshold(*gc.get_threshold()[:2], _FULL_COLLECTION_THRESHOLD)
    atexit.register(gc.freeze)  # Finalizers may then not run at exit, so every file must be closed explicitly.
    logging.basicConfig(format="%(message)s", handlers=[_StderrHandler()])
    for package in ("mink_core", "mink_seg", "mink_flow"):
        logging.getLogger(package).setLevel(logging.INFO)
