"""Loops that numba compiles once and keeps on disk."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

_P = ParamSpec("_P")
_R = TypeVar("_R")


def compiled(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    """Machine code that releases the GIL, so that plain threads use every core.

    numba keeps it beside the source, or else in the user's cache folder. It looks only at the date
    of the function's own file, so after editing a function, touch the files that call it.
    """
    try:
        return cast(Callable[_P, _R], numba.njit(function, nogil=True, cache=True, **options))
    except RuntimeError:  # Neither place can be written to: compile in each process.
        return cast(Callable[_P, _R], numba.njit(function, nogil=True, **options))


def vectorised(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """As `compiled`, and free to reorder sums, so that its inner loops use SIMD."""
    return compiled(function, fastmath=True, error_model="numpy")


def inlined(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """A small part of a compiled function."""
    return cast(Callable[_P, _R], numba.njit(function, forceinline=True))
