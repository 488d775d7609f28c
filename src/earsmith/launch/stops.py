"""A signal only requests a stop. The training loop honours it when the ranks agree."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Interrupted(BaseException):
    """Raised in work that continues by itself, and so needs no checkpoint."""


class StopRequests:
    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._raising = False

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        self.signal = self.signal or signal.Signals(number)
        if self._raising:
            self._raising = False
            raise Interrupted

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Within this, a request raises `Interrupted`."""
        self._raising = True
        try:
            if self.signal:
                raise Interrupted
            yield
        finally:
            self._raising = False


@contextmanager
def stop_requests(*, then_ignore: bool = False) -> Iterator[StopRequests]:
    """Catch the stop signals. Nested uses share one record.

    `then_ignore` is for a process that is about to exit: schedulers send a signal twice, and the
    second must not change its status.
    """
    current = signal.getsignal(STOP_SIGNALS[0])
    if isinstance(current, StopRequests):
        yield current
        return
    requests = StopRequests()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, requests) for number in STOP_SIGNALS if is_main}
    if is_main:  # A launcher blocks them in its children, until they have come this far.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if then_ignore else handler or signal.SIG_DFL)
