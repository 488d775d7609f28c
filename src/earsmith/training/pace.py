"""The pace of the latest steps, and the time that is left at that pace."""

from collections import deque
from typing import NamedTuple

from earsmith.training.callbacks.base import StepEvent
from earsmith.training.frozen_cache import FrozenCache
from earsmith.training.schedule import Schedule

RECENT_STEPS = 200


class Pace(NamedTuple):
    audio_seconds_a_second: float
    seconds_left: float


class PaceMeter:
    def __init__(self, schedule: Schedule, cache: FrozenCache | None) -> None:
        self._schedule, self._cache = schedule, cache
        self._steps: deque[StepEvent] = deque(maxlen=RECENT_STEPS)
        self._saved_seconds: deque[float] = deque(maxlen=RECENT_STEPS)

    def add(self, step: StepEvent) -> None:
        self._steps.append(step)
        self._saved_seconds.append(self._cache.seconds_saved if self._cache else 0.0)

    def pace(self) -> Pace | None:
        """None before the second step."""
        if len(self._steps) < 2:
            return None
        first, *later = self._steps
        seconds = max(later[-1].elapsed_seconds - first.elapsed_seconds, 1e-9)
        done = later[-1].fraction
        covered = max(done - first.fraction, 1e-12)
        left = seconds * (1 - done) / covered
        if not self._schedule.settings.length.budget:
            # Only the epochs that fill the cache run the frozen layers.
            epochs = self._cache.filling_epochs if self._cache else 1.0
            filled = epochs * done / max(self._schedule.progress.epochs_done, 1e-12)
            saved = self._saved_seconds[-1] - self._saved_seconds[0]
            left -= saved * max(1 - max(done, filled), 0) / covered
        return Pace(sum(step.audio_seconds for step in later) / seconds, max(left, 0))
