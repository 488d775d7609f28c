"""A rank that hangs says where, and leaves, so that the job ends with the right rank's error."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.5


class Watchdog:
    """It counts its own ticks and not the clock, so a job that was suspended has not hung."""

    def __init__(self) -> None:
        self._idle_seconds, self._resting = 0.0, False
        self._stopped = threading.Event()

    def start(self, limit_seconds: float, on_hang: Callable[[str], None]) -> None:
        watched = threading.get_ident()

        def watch() -> None:
            while not self._stopped.wait(TICK_SECONDS):
                self._idle_seconds += 0 if self._resting else TICK_SECONDS
                if self._idle_seconds > limit_seconds:
                    stack = traceback.format_stack(sys._current_frames()[watched], limit=8)
                    on_hang(f"did nothing for {limit_seconds:g} s, at:\n{''.join(stack).rstrip()}")
                    return

        threading.Thread(target=watch, daemon=True).start()

    def feed(self) -> None:
        self._idle_seconds = 0.0

    @contextmanager
    def resting(self) -> Iterator[None]:
        """Waiting for other ranks is no fault of this one."""
        self._resting = True
        try:
            yield
        finally:
            self._idle_seconds, self._resting = 0.0, False

    def stop(self) -> None:
        self._stopped.set()
