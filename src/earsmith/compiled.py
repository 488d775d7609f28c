"""Loops that numba compiles once and keeps on disk, in a cache that is never trusted blindly."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import caching, event

from earsmith.checksums import bytes_checksum
from earsmith.console import note

_P = ParamSpec("_P")
_R = TypeVar("_R")

_CHECKSUM_BYTES = 8


def compiled(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    """Compile to machine code that releases the GIL, so that plain threads use every core.

    numba caches the code beside the source, or else in the user's cache folder. It checks only the
    date of a function's own file, so after editing a function, touch the files that call it.
    """
    dispatcher: Any = numba.njit(function, nogil=True, no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # Neither place can be written to: compile in each process.
        dispatcher._cache = _CheckedCache(function)
    return cast(Callable[_P, _R], dispatcher)


def in_place(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `compiled`, for a loop that makes no arrays. It is quicker to compile and to run."""
    return compiled(function, _nrt=False)


def vectorised(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Like `compiled`, but sums may be reordered, which lets inner loops use SIMD.

    Only Python may call it. A compiled caller would get one copy of it when just compiled, and
    another from the cache, and the two may add in different orders. Inline such a helper instead.
    """
    return compiled(function, fastmath=True, error_model="numpy")


def internal(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    """For a function that only compiled code may call: a call from Python crashes the process.

    It has no wrapper that unpacks Python's objects, which takes longer to compile than most loops.
    It counts no references either, so it can neither make nor return an array.
    """
    dispatcher = numba.njit(
        function, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **options
    )
    return cast(Callable[_P, _R], dispatcher)


def inlined(function: Callable[_P, _R], **options: object) -> Callable[_P, _R]:
    """Like `internal`, for a small helper that is inlined into the functions that call it."""
    return internal(function, forceinline=True, **options)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """numba's index and data files, each followed by a checksum, which pickle does not read."""

    def load(self, key: object) -> Any:
        # After a lost index or a failed write, a name may still hold the code of another key.
        saved_key, code = super().load(key) or (None, None)
        return code if saved_key == key else None

    def save(self, key: object, code: object) -> None:
        super().save(key, (key, code))

    def _load_index(self) -> Any:
        return super()._load_index() if self._is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if self._is_whole(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, path: str) -> Iterator[BytesIO]:
        yield (content := BytesIO())
        with super()._open_for_write(path) as file:
            file.write(content.getvalue() + self._checksum(content.getvalue()))

    def _is_whole(self, path: str) -> bool:
        try:
            data = Path(path).read_bytes()
        except OSError:
            return False
        return data[-_CHECKSUM_BYTES:] == self._checksum(data[:-_CHECKSUM_BYTES])

    def _checksum(self, content: bytes) -> bytes:
        """It also fails for a whole file that came from another source or another numba."""
        origin = repr((self._source_stamp, numba.__version__)).encode()
        return bytes_checksum(origin + content).to_bytes(_CHECKSUM_BYTES)


class _CheckedCache(caching.FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, signature: object, code: object) -> None:
        with suppress(OSError):  # The code is in memory, and the next process compiles it again.
            super().save_overload(signature, code)


class _CompileListener(event.Listener):  # type: ignore[misc]
    """Says what the user is waiting for. Code that comes from the cache raises no event."""

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("earsmith."):
            _note_once("decoding" if module.startswith("earsmith.decoding") else "training")

    def on_end(self, ended: Any) -> None:
        pass


@cache
def _note_once(purpose: str) -> None:
    note(f"Compiling the loops for {purpose}. This takes some seconds, and is kept for next time.")


event.register("numba:compile", _CompileListener())
