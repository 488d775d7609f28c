"""Scratch folders for shipping. SIGTERM leaves none, and the next command clears a killed one's."""

import os
import re
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType

from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, remove
from earsmith.lock import LOCK_FILE, LockedError, locked


class _Terminated(BaseException):
    """No handler of errors catches it."""


@contextmanager
def cleaning_up_at_signals() -> Iterator[None]:
    """A signal that would end the process first unwinds the block, and ends it then."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    fatal = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if is_main_thread and signal.getsignal(number) is signal.SIG_DFL
    ]
    received: list[int] = []

    def unwind(number: int, _frame: FrameType | None) -> None:
        received.append(number)
        if len(received) == 1:  # Schedulers send a signal twice.
            raise _Terminated

    try:
        for number in fatal:
            signal.signal(number, unwind)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def scratch_for(place: Path) -> Iterator[Path]:
    """An empty folder on the file system of `place`. One process at a time has it."""
    is_walled_off = os.path.ismount(place) or not os.access(place.parent, os.W_OK)
    scratch = place.with_name(f".{place.name}{PARTIAL_SUFFIX}")
    if place.is_dir() and is_walled_off:
        scratch = place / PARTIAL_SUFFIX
    with ExitStack() as stack:
        try:
            scratch.mkdir(parents=True, exist_ok=True)
            stack.callback(_remove_if_free, scratch)
            stack.enter_context(locked(scratch))
        except LockedError as holder:
            stack.pop_all()
            raise UserError(
                f"{place} is being written by {holder}. Wait for it, or name another place."
            ) from None
        stack.callback(_empty, scratch)
        _empty(scratch)
        _remove_older_leftovers(place)
        yield scratch


def _empty(scratch: Path) -> None:
    for path in scratch.iterdir():
        if path.name != LOCK_FILE:
            _delete(path)


def _remove_if_free(scratch: Path) -> None:
    remove(scratch / LOCK_FILE)
    with suppress(OSError):
        scratch.rmdir()


def _remove_older_leftovers(place: Path) -> None:
    """An earlier release put its process id in the name."""
    name = re.compile(rf"\.{re.escape(place.name)}\.\d+{re.escape(PARTIAL_SUFFIX)}")
    for path in place.parent.glob(f".*{PARTIAL_SUFFIX}"):
        # The scratch folder of a place such as `model.2` has such a name too, and a lock.
        if name.fullmatch(path.name) and not (path / LOCK_FILE).exists():
            _delete(path)


def _delete(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else remove(path)
