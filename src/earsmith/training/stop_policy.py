"""When to pause and when to save. Each rank votes, and the votes are summed with the gradients."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from earsmith.launch.pausing import margin_seconds
from earsmith.launch.stops import STOP_SIGNALS
from earsmith.settings.run import Settings
from earsmith.training.job import Job

REASONS = (
    *(number.name for number in STOP_SIGNALS),
    "the stop file",
    "the time limit",
    "a callback",
)
# One for each reason to pause, one for a checkpoint, and the step's seconds.
VOTES = len(REASONS) + 2
# Until a save has been timed: three fp32 values per parameter, at a cluster file system's speed.
_CHECKPOINT_BYTES_PER_PARAMETER, _ASSUMED_BYTES_PER_SECOND = 12, 100e6
_STOP_FILE_POLL_SECONDS = 0.25


class StopPolicy:
    """Only rank 0 reads the clock and the stop file, so that all ranks go by the same time."""

    def __init__(
        self, job: Job, settings: Settings, parameters: int, *, takes_requests: bool
    ) -> None:
        """`takes_requests` says whether any rank may call `request_pause`."""
        self.reason: str | None = None
        """Why the run pauses, once the ranks have agreed that it does."""
        self.is_time_to_save = False
        self._takes_requests = takes_requests
        self._run, self._stops, self._group = job.run, job.stops, job.group
        self._save_every_seconds = settings.checkpoint.every
        self._time_limit = settings.execution.time_limit
        self._save_seconds = (
            _CHECKPOINT_BYTES_PER_PARAMETER * parameters / _ASSUMED_BYTES_PER_SECOND
        )
        now = time.monotonic()
        self._job_started = now - (time.time() - job.request.started)
        self._last_vote = self._last_save = self._step_started = now
        self._stop_file_checked, self._has_stop_file, self._is_requested = 0.0, False, False
        self._recent_step_seconds: deque[float] = deque(maxlen=50)

    def request_pause(self) -> None:
        self._is_requested = True

    def poll_for_request(self) -> bool:
        """Whether any rank has called `request_pause`. Every rank must call this."""
        if self._takes_requests and self._group.sum(self._is_requested)[0]:
            self.reason = REASONS[-1]
        return self.reason is not None

    def votes(self) -> list[float]:
        """This rank's `VOTES` for a step. Its seconds include any evaluation or save before it."""
        now = time.monotonic()
        seconds, self._last_vote = now - self._last_vote, now
        self._recent_step_seconds.append(now - self._step_started)
        self._step_started = now
        wants_save = now - self._last_save >= self._save_every_seconds
        clock = [float(wants_save), seconds] if self._group.is_first else [0, 0]
        return [*map(float, self._own_reasons()), *clock]

    def count_votes(self, sums: list[float]) -> float:
        """Take in the votes that were summed over the ranks. Returns the step's seconds."""
        *reasons, saves, seconds = sums
        self._agree(reasons)
        self.is_time_to_save = bool(saves)
        return seconds

    def poll(self) -> None:
        """Agree on `reason` outside a step. Every rank must call this."""
        with self.outside_steps():
            self._agree(self._group.sum(*self._own_reasons()))

    @contextmanager
    def outside_steps(self, *, saving: bool = False) -> Iterator[None]:
        """Keep this work out of the estimate of how long a step takes."""
        yield
        self._step_started = time.monotonic()
        if saving:
            self._last_save = self._step_started

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Keep this part of a step out of its seconds, and so out of a budget."""
        started = time.monotonic()
        yield
        self._last_vote += time.monotonic() - started

    @contextmanager
    def timing_write(self) -> Iterator[None]:
        """Around the writing of a checkpoint, in any thread."""
        started = time.monotonic()
        yield
        self._save_seconds = time.monotonic() - started

    def _agree(self, sums: list[float]) -> None:
        self.reason = next((why for why, votes in zip(REASONS, sums, strict=True) if votes), None)

    def _own_reasons(self) -> list[bool]:
        now = time.monotonic()
        if self._group.is_first and now - self._stop_file_checked > _STOP_FILE_POLL_SECONDS:
            self._stop_file_checked = now
            self._has_stop_file = any(path.exists() for path in self._run.stop_files)
        return [
            *(self._stops.signal == number for number in STOP_SIGNALS),
            self._has_stop_file,
            self._is_out_of_time(now),
            self._is_requested,
        ]

    def _is_out_of_time(self, now: float) -> bool:
        """Every job takes at least one step, or a chain of jobs would never end."""
        if self._time_limit is None or not self._recent_step_seconds or not self._group.is_first:
            return False
        margin = margin_seconds(self._time_limit)
        needed = 2 * max(self._recent_step_seconds) + 2 * self._save_seconds + margin
        return now - self._job_started + needed >= self._time_limit
