"""Outliving a terminal that was closed. Each write to it then fails."""

import errno
import os
import select
import signal
from collections.abc import Callable
from types import FrameType
from typing import Any

from earsmith.errors import EXIT_PAUSED

_discarded: set[int] = set()


def is_hangup_ignored() -> bool:
    """As under `nohup`. Child processes inherit that, as long as nobody sets a handler."""
    return signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


def discard_dead_output() -> None:
    """Send to /dev/null any output whose terminal or pipe is gone.

    A failed flush at exit would otherwise turn the exit status into 120.
    """
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLOUT)
    for descriptor, events in outputs.poll(0):
        if events & (select.POLLHUP | select.POLLERR):
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(null, descriptor)
            os.close(null)
            _discarded.add(descriptor)


def despite_dead_output(on_event: Callable[[str, Any], bool], method: str, fields: Any) -> bool:
    """Call a user's callbacks, whose `print` can fail before the hangup's signal has arrived."""
    try:
        return on_event(method, fields)
    except OSError as error:
        discard_dead_output()
        if not _discarded or error.errno not in (errno.EIO, errno.EPIPE):
            raise
        return False


def exit_on_hangup() -> None:
    """Make a hangup unwind a command, which then records its progress and leaves no half file."""

    def leave(_number: int, _frame: FrameType | None) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The shell and the kernel each send one.
        discard_dead_output()
        raise SystemExit(EXIT_PAUSED)

    if not is_hangup_ignored():
        signal.signal(signal.SIGHUP, leave)
