"""How glibc treats the large tensors that each step on a CPU takes and frees."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_USUAL_MMAP_MAX = 65_536


@contextmanager
def keeping_memory() -> Iterator[None]:
    """Stop glibc from freeing them, only to fault them in again."""
    if not (libc := _glibc()):
        yield
        return
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


def return_freed_memory() -> None:
    """For the rest of `keeping_memory`, do the opposite, because memory is short.

    Sharding takes and frees each block's weights among longer-lived tensors. A heap that keeps the
    holes grows to the size of the whole model's state.
    """
    if libc := _glibc():
        libc.mallopt(_M_MMAP_MAX, _USUAL_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, 256 << 10)
        libc.mallopt(_M_TRIM_THRESHOLD, 16 << 20)
        libc.malloc_trim(0)


def trim_heaps() -> None:
    """Give back the freed pages that glibc keeps for each thread."""
    if libc := _glibc():
        libc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
