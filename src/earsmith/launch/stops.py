"""A signal only requests a stop. The training loop honours it when the ranks agree."""

import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from earsmith.launch.hangup import discard_dead_output, is_hangup_ignored

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT, signal.SIGHUP)


class Interrupted(BaseException):
    """Raised at a stop signal during work that can resume without a checkpoint."""


class StopRequests:
    """A signal handler that records the first stop signal."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._should_raise = False

    def __call__(self, number: int, _frame: FrameType | None) -> None:
        self.signal = self.signal or signal.Signals(number)
        discard_dead_output()
        if self._should_raise:
            self._should_raise = False
            raise Interrupted

    def request(self, number: signal.Signals) -> None:
        """From any thread, act as if this signal had come."""
        self.signal = self.signal or number
        if signal.getsignal(number) is self:
            signal.raise_signal(number)

    @contextmanager
    def while_blocked(self) -> Iterator[Callable[[], None]]:
        """Yield a function with which another thread brings `signal` up to date.

        Python runs a handler only in the main thread, which may be blocked in a library.
        """
        with ExitStack() as stack:
            reader, writer = map(stack.enter_context, socket.socketpair())
            reader.setblocking(False)
            writer.setblocking(False)
            if threading.current_thread() is threading.main_thread():
                stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))

            def read_signals() -> None:
                with suppress(BlockingIOError):
                    for number in reader.recv(4096):
                        if isinstance(signal.getsignal(number), StopRequests):
                            self.signal = self.signal or signal.Signals(number)

            yield read_signals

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
    caught = [one for one in STOP_SIGNALS if one != signal.SIGHUP or not is_hangup_ignored()]
    previous_handlers = {one: signal.signal(one, requests) for one in caught if is_main_thread}
    if is_main_thread:
        # earsmith's launcher blocks these signals in a child until it has a handler.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    try:
        yield requests
    finally:
        if requests.signal:  # The reader of a pipe, such as tee, may have ended after the signal.
            discard_dead_output()
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_IGN if then_ignore else handler or signal.SIG_DFL)
