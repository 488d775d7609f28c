"""Loops that numba compiles once and keeps on disk."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

import numba

_P = ParamSpec("_P")
_R = TypeVar("_R")


def compiled(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    """Compile to machine code that releases the GIL, so that plain threads use every core.

    numba caches the code beside the source, or else in the user's cache folder. It checks only the
    date of a function's own file, so after editing a function, touch the files that call it.
    """
    try:
        return cast(Callable[_P, _R], numba.njit(function, nogil=True, cache=True, **options))
    except RuntimeError:  # Neither place can be written to: compile in each process.
        return cast(Callable[_P, _R], numba.njit(function, nogil=True, **options))


def vectorised(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `compiled`, but sums may be reordered, which lets inner loops use SIMD."""
    return compiled(function, fastmath=True, error_model="numpy")


def inlined(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a small helper that is inlined into the compiled functions that call it."""
    return cast(Callable[_P, _R], numba.njit(function, forceinline=True))
