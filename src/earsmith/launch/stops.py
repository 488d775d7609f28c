"""A signal only requests a stop. The training loop honours it when the ranks agree."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Interrupted(BaseException):
    """Raised at a stop signal during work that can resume without a checkpoint."""


class StopRequests:
    """A signal handler that records the first stop signal."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._should_raise = False

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        self.signal = self.signal or signal.Signals(number)
        if self._should_raise:
            self._should_raise = False
            raise Interrupted

    @contextmanager
    def interrupting(self) -> Iterator[None]:
        """Within this block, a stop request raises `Interrupted` at once."""
        self._should_raise = True
        try:
            if self.signal:
                raise Interrupted
            yield
        finally:
            self._should_raise = False


@contextmanager
def stop_requests(*, then_ignore: bool = False) -> Iterator[StopRequests]:
    """Catch the stop signals. Nested uses share one `StopRequests`.

    `then_ignore` is for a process that is about to exit: schedulers send a signal twice, and the
    second must not change its exit status.
    """
    current = signal.getsignal(STOP_SIGNALS[0])
    if isinstance(current, StopRequests):
        yield current
        return
    requests = StopRequests()
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, requests) for number in STOP_SIGNALS if is_main_thread
    }
    if is_main_thread:
        # earsmith's launcher blocks these signals in a child until it has a handler.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        yield requests
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_IGN if then_ignore else handler or signal.SIG_DFL)
