"""When to stop and when to save. Each rank votes, and the votes travel with the gradients."""

import signal
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from earsmith.launch.stops import STOP_SIGNALS, StopRequests
from earsmith.runs.folder import Run
from earsmith.settings.run import Settings

REASONS = (*(number.name for number in STOP_SIGNALS), "the stop file", "the time limit")
VOTES = len(REASONS) + 2
# Until a save has been timed. A cluster's file system is often no faster.
ASSUMED_BYTES_A_SECOND = 100e6
_LOOK_SECONDS = 0.25


class Pacer:
    def __init__(
        self, run: Run, settings: Settings, stops: StopRequests, rank: int, job_started: float
    ) -> None:
        """`job_started` is by the wall clock: the time limit counts imports and set-up too."""
        self.reason: str | None = None
        self.save_seconds = 0.0
        self._run, self._stops, self._is_first = run, stops, rank == 0
        self._every = settings.checkpoint.every
        self._limit = settings.execution.time_limit
        self._started = time.monotonic() - (time.time() - job_started)
        self._counted = self._saved = self._marked = time.monotonic()
        self._looked, self._has_stop_file = 0.0, False
        self._recent_steps: deque[float] = deque(maxlen=50)

    def wants_stop(self) -> bool:
        return any(self._reasons())

    def votes(self) -> list[float]:
        """One for each reason to stop, one for a checkpoint, and the seconds since the last."""
        now = time.monotonic()
        seconds, self._counted = now - self._counted, now
        self._recent_steps.append(now - self._marked)
        self._marked = now
        clock = [float(now - self._saved >= self._every), seconds] if self._is_first else [0, 0]
        return [*map(float, self._reasons()), *clock]

    def count(self, sums: list[float]) -> tuple[bool, float]:
        """From the summed votes: whether to save, and the seconds that the step took."""
        *reasons, saves, seconds = sums
        self.reason = next((why for why, vote in zip(REASONS, reasons, strict=True) if vote), None)
        return bool(saves), seconds

    def stop_votes(self) -> list[float]:
        return [*map(float, self._reasons()), 0, 0]

    @contextmanager
    def aside(self, *, saving: bool = False) -> Iterator[None]:
        """Work that is no part of a step's time."""
        started = time.monotonic()
        yield
        self._marked = time.monotonic()
        if saving:
            self._saved, self.save_seconds = self._marked, self._marked - started

    def _reasons(self) -> list[bool]:
        now = time.monotonic()
        if self._is_first and now - self._looked > _LOOK_SECONDS:
            self._looked = now
            self._has_stop_file = any(path.exists() for path in self._run.stop_files)
        signalled: signal.Signals | None = self._stops.signal
        return [
            *(signalled == number for number in STOP_SIGNALS),
            self._has_stop_file,
            self._is_late(now),
        ]

    def _is_late(self, now: float) -> bool:
        """Every job takes at least one step, or a chain of jobs would never end."""
        if self._limit is None or not self._recent_steps or not self._is_first:
            return False
        spare = min(1.5 + 0.01 * self._limit, 120)
        needed = 2 * max(self._recent_steps) + 2 * self.save_seconds + spare
        return now - self._started + needed >= self._limit
