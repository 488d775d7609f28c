"""Clips that wait for the model at the same time go through it together.

No clip waits for others to arrive: a batch is whatever has queued while the last one ran.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from earsmith.families.batching import batches_by_length
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.recogniser import Audio, Recogniser

MOST_CLIPS, MOST_PADDED_SECONDS = 16, 240.0


@dataclass(eq=False)
class _Job:
    recogniser: Recogniser
    clip: Audio
    needs_times: bool
    result: Future[Hypothesis] = field(default_factory=Future)


class Batcher:
    def __init__(self, workers: int, on_batch: Callable[[int], None]) -> None:
        """Several workers take one clip each, for a model that gains nothing from a batch."""
        self._waiting, self._changed, self._is_closed = list[_Job](), threading.Condition(), False
        self._most_clips, self._on_batch = MOST_CLIPS if workers == 1 else 1, on_batch
        for _ in range(workers):
            threading.Thread(target=self._work, name="batcher", daemon=True).start()

    def submit(self, recogniser: Recogniser, clip: Audio, needs_times: bool) -> Future[Hypothesis]:
        """A clip whose future is cancelled before its turn is skipped."""
        with self._changed:
            self._waiting.append(job := _Job(recogniser, clip, needs_times))
            self._changed.notify()
        return job.result

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _work(self) -> None:
        while jobs := self._take():
            if jobs := [job for job in jobs if job.result.set_running_or_notify_cancel()]:
                self._run_by_length(jobs)

    def _take(self) -> list[_Job]:
        """The oldest job, and those that are decoded as it is. None are left once it is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            alike = [job for job in self._waiting if job.recogniser is self._waiting[0].recogniser]
            taken = alike[: self._most_clips]
            self._waiting = [job for job in self._waiting if job not in taken]
            return taken

    def _run_by_length(self, jobs: list[_Job]) -> None:
        recogniser = jobs[0].recogniser
        samples = np.array([len(job.clip) for job in jobs])
        if recogniser.pads_to_window:
            samples[:] = recogniser.whole_samples
        for rows in batches_by_length(
            samples, MOST_PADDED_SECONDS, packed=recogniser.packs_batches
        ):
            self._run([jobs[row] for row in rows])

    def _run(self, jobs: list[_Job]) -> None:
        recogniser, clips = jobs[0].recogniser, [job.clip for job in jobs]
        is_timed = any(job.needs_times for job in jobs)
        try:
            found = recogniser.recognise(clips) if is_timed else recogniser.recognise_untimed(clips)
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].result.set_exception(error)
            else:  # One clip's fault must not fail the others.
                for job in jobs:
                    self._run([job])
            return
        self._on_batch(len(jobs))
        for job, hypothesis in zip(jobs, found, strict=True):
            job.result.set_result(hypothesis)
