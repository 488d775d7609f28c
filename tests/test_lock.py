import errno
import fcntl
import threading
import time

import pytest

from earsmith import lock
from earsmith.lock import LockedError, locked


@pytest.fixture(params=["with locks", "without locks"], autouse=True)
def file_system(request, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "STALE_SECONDS", 0.8)
    if request.param == "without locks":
        monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_held_lock_blocks_and_a_released_one_does_not(tmp_path):
    with locked(tmp_path), pytest.raises(LockedError, match="process"), locked(tmp_path):
        pass
    with locked(tmp_path):
        assert (tmp_path / ".claim").read_text()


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
