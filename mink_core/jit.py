"""Numba compilation of single-threaded host functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba

# Every fast-math flag except the two that assume finite values.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def jit_serial(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, for one thread and without the GIL."""
    return compile_cached(numba.njit, function, nogil=True, fastmath=_FAST_MATH, error_model="numpy")


def compile_cached(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Apply a Numba `decorator` with an on-disk cache: beside the source, or else in the user's cache directory.

    If neither is writable, `function` is compiled again in each process.
    """
    try:
        return decorator(cache=True, **options)(function)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        return decorator(**options)(function)


def jit_cached(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that applies `numba.njit` with exactly these `options`, cached as in `compile_cached`."""
    return partial(compile_cached, numba.njit, **options)
