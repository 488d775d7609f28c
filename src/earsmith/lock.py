"""A lock that lets one live process at a time work in a folder, and that a dead one cannot keep.

On one machine `flock` is enough. A cluster's file system may lack it, or hide it from other nodes,
so the holder also writes a heartbeat to the lock file: its host, its process id and the time.
A holder whose folder is deleted, or whose lock is taken over, is stopped by `fence`.

`filelock` has each half but not both: FileLock trusts a node-local `flock`, and its lease does not
read the heartbeat of a job that an earlier earsmith is still running.
"""

import fcntl
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from earsmith.fence import Fence, LockLostError, fenced

LOCK_FILE = ".claim"
HEARTBEAT_SECONDS = 3.0
# A holder on another machine is taken for dead once its heartbeat has stopped for this long.
STALE_SECONDS = 20.0
# A heartbeat rewrites only the time, which ends the record, so it never takes a lost lock back.
_RECORD_BYTES, _TIME_BYTES = 320, 20


class LockedError(Exception):
    """Another live process holds the folder. The message names it."""


class _Heartbeat(NamedTuple):
    """The three words of the lock file, as they were read."""

    host: str
    pid: str
    stamp: str
    """A token for this one holding of the lock, a dash, and the time."""

    @property
    def is_local(self) -> bool:
        return self.host == socket.gethostname()


@contextmanager
def locked(folder: Path, name: str = LOCK_FILE) -> Iterator[None]:
    """Hold the folder's lock, or raise `LockedError`. Losing it raises `LockLostError`."""
    path = folder / name
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        has_flock = _try_flock(descriptor, path)
        _check_holder_is_gone(path, has_flock)
        token = _write_record(descriptor, path)
        if not has_flock:  # If two processes start together, the later writer gets the lock.
            time.sleep(0.2)
            winner = _read_heartbeat(path)
            if not (winner and winner.is_local and winner.pid == str(os.getpid())):
                raise LockedError(_holder_name(winner))
        with fenced(Fence(path, token, descriptor)) as fence, _holding(descriptor, fence):
            yield
    finally:
        os.close(descriptor)


def holder_token(folder: Path) -> str:
    """What the lock's holder gives to the processes that write in the folder on its behalf."""
    holder = _read_heartbeat(folder / LOCK_FILE)
    if not holder or not holder.is_local or holder.pid != str(os.getpid()):
        raise LockLostError(folder)
    return holder.stamp.partition("-")[0]


def live_holder(folder: Path) -> str | None:
    """Name the process that seems to hold the lock, without trying to take it."""
    path = folder / LOCK_FILE
    with suppress(OSError):
        holder = _read_heartbeat(path)
        if holder and (
            _is_running(holder.pid) if holder.is_local else _age_seconds(path) < STALE_SECONDS
        ):
            return _holder_name(holder)
    return None


def signal_holder(folder: Path) -> None:
    """Ask a holder on this machine to stop. Ids are reused, so its heartbeat must be recent."""
    path = folder / LOCK_FILE
    with suppress(OSError, ValueError):
        holder = _read_heartbeat(path)
        if holder and holder.is_local and _age_seconds(path) < STALE_SECONDS:
            os.kill(int(holder.pid), signal.SIGUSR1)


def process_state(pid: int) -> str | None:
    """The letter that `ps` shows, such as T for a stopped process. Only Linux tells it."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][:1]
    return None


def _try_flock(descriptor: int, path: Path) -> bool:
    """Take the `flock`, or return False if the file system has none."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LockedError(_holder_name(_read_heartbeat(path))) from None
    except OSError:
        return False
    return True


def _check_holder_is_gone(path: Path, has_flock: bool) -> None:
    """Watch the last holder's heartbeat if need be, and raise `LockedError` if it goes on."""
    holder = _read_heartbeat(path)
    if not holder:
        return
    if holder.is_local and (has_flock or not _is_running(holder.pid)):
        return
    # The two machines' clocks may differ, so only a very old file is trusted without watching.
    if _age_seconds(path) > 10 * STALE_SECONDS:
        return
    deadline = time.monotonic() + STALE_SECONDS
    while time.monotonic() < deadline and (words := _read_words(path)):
        if words != list(holder):
            raise LockedError(_holder_name(_read_heartbeat(path)))
        time.sleep(0.25)


def _is_running(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (ProcessLookupError, ValueError):
        return False
    except PermissionError:
        pass
    return process_state(int(pid)) != "Z"  # A killed process is a zombie until it is reaped.


def _read_words(path: Path) -> list[str]:
    """The file is opened for each read, since that makes NFS fetch its current content."""
    return path.read_text(errors="replace").split()


def _read_heartbeat(path: Path) -> _Heartbeat | None:
    """None if the lock was released, or its file is damaged."""
    words = _read_words(path)
    return _Heartbeat(*words) if len(words) == 3 else None


def _age_seconds(path: Path) -> float:
    return time.time() - path.stat().st_mtime


def _holder_name(holder: _Heartbeat | None) -> str:
    return f"process {holder.pid} on {holder.host}" if holder else "another process"


def _write_record(descriptor: int, path: Path) -> str:
    """Returns the new holder's token."""
    token = os.urandom(8).hex()
    holder, stamp = f"{socket.gethostname()} {os.getpid()} ".encode(), f"{token}-{_now()}".encode()
    try:
        os.pwrite(descriptor, holder.ljust(_RECORD_BYTES - len(stamp)) + stamp, 0)
        os.fsync(descriptor)
    except OSError as error:
        error.filename = path
        raise
    return token


def _now() -> str:
    return f"{time.time_ns():0{_TIME_BYTES}}"


@contextmanager
def _holding(descriptor: int, fence: Fence) -> Iterator[None]:
    """Keep up the heartbeat, and release the lock at the end, unless it is another's by then."""
    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS) and not fence.is_lost():
            with suppress(OSError):
                os.pwrite(descriptor, _now().encode(), _RECORD_BYTES - _TIME_BYTES)
                os.fsync(descriptor)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        released.set()
        thread.join()
        if fence.is_lost():  # This is also the cause of any other error.
            raise LockLostError(fence.folder) from None
        fence.lift()
        with suppress(OSError):
            os.ftruncate(descriptor, 0)
