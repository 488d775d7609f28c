"""Keeps a process that has lost a folder's lock from changing anything in that folder.

A process can be suspended at any moment, and wake to find that the folder is another job's. So
the lock is checked at each change. An audit hook does that for all of Python's calls that take a
path, those of libraries included. A file that stays open needs `AppendedFile`.
"""

import errno
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from earsmith.errors import UserError

# For each audit event: where its arguments have the path that changes, and that path's `dir_fd`.
_CHANGES = {
    "os.chmod": (0, 2),
    "os.link": (1, 3),
    "os.mkdir": (0, 2),
    "os.remove": (0, 1),
    "os.rename": (1, 3),
    "os.symlink": (1, 2),
    "os.utime": (0, 3),
    "shutil.rmtree": (0, 1),
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_fences: list["Fence"] = []


class LockLostError(UserError, OSError):
    """It is an `OSError` too, so that code which can do without a write goes on in silence."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} was deleted, or taken over by another job, while this one worked in "
            "it. This job stops, and changes nothing there. If no other job uses the folder, run "
            "the same command again."
        )


class Fence:
    """Watches a lock file, from when it first sees one. `token` is the holder's mark in it."""

    def __init__(self, lock_file: Path, token: str = "", descriptor: int | None = None) -> None:
        self.folder, self.token = lock_file.parent, token
        self._file = lock_file.absolute()
        self._names = {Path(os.path.normpath(self._file.parent)), self.folder.resolve()}
        # While the file is open, no new one can get its inode number.
        self._descriptor = None if descriptor is None else os.dup(descriptor)
        self._is_lifted = False

    def covers(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self._names))

    def is_deleted(self) -> bool:
        try:
            if self._descriptor is None:
                self._descriptor = os.open(self._file, os.O_RDONLY)
            return not os.path.samestat(os.fstat(self._descriptor), self._file.stat())
        except OSError as error:  # Any other error may pass, and says nothing about the lock.
            is_gone = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE)
            return is_gone and self._descriptor is not None

    def is_lost(self) -> bool:
        has_token = True
        with suppress(OSError):
            has_token = self.token.encode() in self._file.read_bytes()
        # This is read last, since another thread may release the lock during the look at its file.
        return (not has_token or self.is_deleted()) and not self._is_lifted

    def lift(self) -> None:
        """Call this before releasing the lock, which would look like its loss."""
        self._is_lifted = True

    def close(self) -> None:
        self.lift()
        if self._descriptor is not None:
            os.close(self._descriptor)


@contextmanager
def fenced(fence: Fence) -> Iterator[Fence]:
    """Refuse changes once the lock is lost. If its folder is deleted, that explains any error."""
    _install_hooks()
    _fences.append(fence)
    try:
        fence.is_deleted()
        yield fence
    except Exception:
        if fence.is_deleted():
            raise LockLostError(fence.folder) from None
        raise
    finally:
        _fences.remove(fence)
        fence.close()


class AppendedFile(io.FileIO):
    """An unbuffered file to append to. Whoever takes over a lock opens the very same file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "a")

    def write(self, data: Any) -> int:
        _check(self.name)
        return super().write(data)

    def truncate(self, size: int | None = None) -> int:
        _check(self.name)
        return super().truncate(size)


def own_suffix() -> str:
    """The ending of this process's half-written files, which it may delete without the lock."""
    return f".{os.getpid()}.partial"


def _check(name: Any) -> None:
    if isinstance(name, int):
        return
    try:
        path = Path(os.path.normpath(Path(os.fsdecode(name)).absolute()))
    except FileNotFoundError:  # The working directory is deleted, and the write will fail.
        return
    for fence in tuple(_fences):
        if fence.covers(path) and fence.is_lost():
            raise LockLostError(fence.folder)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        if _fences and arguments[2] & _WRITING:
            _check(arguments[0])
    elif event in _CHANGES and _fences:
        name, directory = (arguments[index] for index in _CHANGES[event])
        is_own = event == "os.remove" and os.fsdecode(name).endswith(own_suffix())
        if directory in (None, -1) and not is_own:
            _check(name)


@cache
def _install_hooks() -> None:
    """A library's thread that is refused ends quietly, since the job gives the message itself."""
    show = threading.excepthook

    def show_unless_refused(failure: threading.ExceptHookArgs) -> None:
        if failure.exc_type is not LockLostError:
            show(failure)

    threading.excepthook = show_unless_refused
    sys.addaudithook(_audit)
