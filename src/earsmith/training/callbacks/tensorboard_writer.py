"""TensorBoard's events. `SummaryWriter` would block the loop on a slow disk, so it is not used."""

import os
import threading
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue

from earsmith.console import warn
from earsmith.training.callbacks.base import EvaluationEvent, StepEvent, TrainerCallback
from earsmith.training.callbacks.tracker_clients import curves_of
from earsmith.training.job import Job
from earsmith.training.progress import Progress

CLOSE_WAIT_SECONDS = 3.0


class TensorBoardWriter(TrainerCallback):
    """Writes from a thread, so that a disk that fails or hangs costs only a warning."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder, self._first_step = folder, first_step
        self._queue: SimpleQueue[tuple[float, int, Mapping[str, float]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def on_step(self, event: StepEvent) -> None:
        if event.step <= 100 or event.step % 10 == 0:
            curves = {
                "train/loss": event.loss,
                "train/learning_rate": event.learning_rate,
                "train/gradient_norm": event.gradient_norm,
            }
            self._plot(event.step, curves)

    def on_evaluation(self, event: EvaluationEvent) -> None:
        if not event.averaged_steps:
            self._plot(event.step, curves_of(event.figures, "dev"))

    def close(self) -> None:
        self._queue.put(None)
        self._thread.join(CLOSE_WAIT_SECONDS)
        if self._thread.is_alive():
            self._warn("no answer in time")

    def _plot(self, step: int, curves: Mapping[str, float]) -> None:
        if self._thread.is_alive():
            self._queue.put((time.time(), step, curves))

    def _run(self) -> None:
        try:
            self._write_events()
        except Exception as error:  # A broken install can raise anything as it is imported.
            self._warn(getattr(error, "strerror", None) or type(error).__name__)

    def _write_events(self) -> None:
        from tensorboard.compat.proto.event_pb2 import Event, SessionLog
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._folder.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
        with (self._folder / name).open("wb", buffering=0) as file:
            records = RecordWriter(file)

            def write(event: Event) -> None:
                records.write(event.SerializeToString())

            write(Event(wall_time=time.time(), file_version="brain.Event:2"))
            # This hides what a killed job wrote of the steps that are now taken again.
            start = SessionLog(status=SessionLog.START)
            write(Event(wall_time=time.time(), step=self._first_step, session_log=start))
            for wall_time, step, curves in iter(self._queue.get, None):
                values = [{"tag": tag, "simple_value": value} for tag, value in curves.items()]
                write(Event(wall_time=wall_time, step=step, summary={"value": values}))

    def _warn(self, cause: str) -> None:
        warn(
            f"TensorBoard's events are not written to {self._folder} ({cause}). The run is not "
            "affected. Check that folder, or --set execution.tensorboard=false."
        )


def tensorboard_for(job: Job, progress: Progress) -> list[TrainerCallback]:
    """Empty if it is turned off, or not installed."""
    if not (job.request.settings.execution.tensorboard and find_spec("tensorboard")):
        return []
    writer = TensorBoardWriter(job.run.logs / "tensorboard", progress.step + 1)
    job.cleanup.callback(writer.close)
    return [writer]
