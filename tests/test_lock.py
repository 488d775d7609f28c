import errno
import fcntl
import os
import socket
import subprocess
import threading
import time

import pytest

from earsmith import lock
from earsmith.lock import LockedError, live_holder, locked


@pytest.fixture(params=["with locks", "without locks"], autouse=True)
def file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "STALE_SECONDS", 0.8)
    if request.param == "without locks":
        monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_write_just_as_the_lock_is_released_is_not_refused(tmp_path, monkeypatch):
    """Another thread may write at that moment."""
    truncate = os.ftruncate

    def truncate_and_write(descriptor, length):
        truncate(descriptor, length)
        (tmp_path / "late").write_text("x")

    monkeypatch.setattr(os, "ftruncate", truncate_and_write)
    with locked(tmp_path):
        pass
    assert (tmp_path / "late").read_text() == "x"


def test_a_held_lock_blocks_and_a_released_one_does_not(tmp_path):
    with locked(tmp_path), pytest.raises(LockedError, match="process"), locked(tmp_path):
        pass
    assert live_holder(tmp_path) is None
    with locked(tmp_path):
        assert str(os.getpid()) in live_holder(tmp_path)


def test_another_node_blocks_only_while_it_lives(tmp_path):
    def beat(number):
        (tmp_path / ".claim").write_text(f"elsewhere 1 {number}")

    beat(0)
    threading.Timer(0.1, beat, [1]).start()
    with pytest.raises(LockedError, match="elsewhere"), locked(tmp_path):
        pass
    time.sleep(0.1)
    with locked(tmp_path):
        assert "elsewhere" not in (tmp_path / ".claim").read_text()


def test_a_dead_holder_on_this_machine_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "STALE_SECONDS", 30)
    with subprocess.Popen(["true"]) as dead:
        (tmp_path / ".claim").write_text(f"{socket.gethostname()} {dead.pid} 0")
    started = time.monotonic()
    with locked(tmp_path):
        assert time.monotonic() - started < 15
