"""One live process at a time in a folder. A dead process's claim never blocks for long.

A lock settles it on one machine. Cluster file systems may have no locks, or locks that other nodes
do not see, so the holder also writes its name in the file and rewrites it every few seconds.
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

LOCK_FILE = ".claim"
BEAT_SECONDS = 3.0
SILENT_SECONDS = 20.0
_RECORD_BYTES = 320


class LockedError(Exception):
    """Another live process holds the folder. The message names it."""


@contextmanager
def locked(folder: Path, name: str = LOCK_FILE) -> Iterator[None]:
    path = folder / name
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        has_flock = _lock(descriptor, path)
        _check_holder_is_gone(path, has_flock)
        _beat(descriptor)
        if not has_flock:  # Of two that start together, the later writer wins.
            time.sleep(0.2)
            if _holder(path)[:2] != [socket.gethostname(), str(os.getpid())]:
                raise LockedError(_name(_holder(path)))
        released = threading.Event()
        heart = threading.Thread(target=_keep_beating, args=(descriptor, released), daemon=True)
        heart.start()
        try:
            yield
        finally:
            released.set()
            heart.join()
            with suppress(OSError):
                os.ftruncate(descriptor, 0)
    finally:
        os.close(descriptor)


def live_holder(folder: Path) -> str | None:
    """Who holds the folder, if anyone seems to. This takes no lock, and so disturbs no one."""
    path = folder / LOCK_FILE
    with suppress(OSError):
        holder, age = _holder(path), time.time() - path.stat().st_mtime
        is_here = holder[:1] == [socket.gethostname()]
        if len(holder) == 3 and (_is_running(holder[1]) if is_here else age < SILENT_SECONDS):
            return _name(holder)
    return None


def signal_holder(folder: Path) -> None:
    """Ask a holder on this machine to stop. Its beat must be fresh: process ids are reused."""
    path = folder / LOCK_FILE
    with suppress(OSError, ValueError):
        host, pid, _ = _holder(path)
        if host == socket.gethostname() and time.time() - path.stat().st_mtime < SILENT_SECONDS:
            os.kill(int(pid), signal.SIGUSR1)


def _lock(descriptor: int, path: Path) -> bool:
    """False if the file system has no locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise LockedError(_name(_holder(path))) from None
    except OSError:
        return False
    return True


def _check_holder_is_gone(path: Path, has_flock: bool) -> None:
    holder = _holder(path)
    if len(holder) != 3:
        return
    if holder[0] == socket.gethostname() and (has_flock or not _is_running(holder[1])):
        return
    # The file's age only shortens the wait, since the two machines' clocks may differ.
    if time.time() - path.stat().st_mtime > 10 * SILENT_SECONDS:
        return
    deadline = time.monotonic() + SILENT_SECONDS
    while time.monotonic() < deadline and (now := _holder(path)):
        if now != holder:
            raise LockedError(_name(now))
        time.sleep(0.25)


def _is_running(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (ProcessLookupError, ValueError):
        return False
    except PermissionError:
        pass
    with suppress(OSError):  # A killed process stays a zombie until its parent asks after it.
        return not Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    return True


def _holder(path: Path) -> list[str]:
    """Host, process and beat. Opening the file anew makes NFS fetch it anew."""
    return path.read_text(errors="replace").split()


def _name(holder: list[str]) -> str:
    return f"process {holder[1]} on {holder[0]}" if len(holder) == 3 else "another process"


def _beat(descriptor: int) -> None:
    record = f"{socket.gethostname()} {os.getpid()} {time.time_ns()}".ljust(_RECORD_BYTES)
    with suppress(OSError):
        os.pwrite(descriptor, record.encode(), 0)
        os.fsync(descriptor)


def _keep_beating(descriptor: int, released: threading.Event) -> None:
    while not released.wait(BEAT_SECONDS):
        _beat(descriptor)
