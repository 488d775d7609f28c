"""MLflow and Weights & Biases, each fed from `metrics.jsonl` by a process of its own.

A client can then neither hold up a step nor touch this process's signals, output or exit status.
The file is the queue, so what a failed client has missed is sent by the next one.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from earsmith.console import warn
from earsmith.launch.stops import STOP_SIGNALS
from earsmith.launch.trackers import TRACKERS, trackers_of
from earsmith.runs.folder import Run
from earsmith.training.callbacks.base import StepEvent, TrainerCallback
from earsmith.training.job import Job
from earsmith.training.schedule import Schedule

SENDER_MODULE = "earsmith.training.callbacks.tracker_sender"
RETRY_SECONDS = 300.0
# How long the end of a job waits for its trackers. No later job sends a finished run's last steps.
PAUSE_WAIT_SECONDS, FINISH_WAIT_SECONDS = 5.0, 20.0
_POLL_SECONDS = 0.02
_NO_ANSWER = "no answer in time"
_ADVICE = {
    "mlflow": "Check MLFLOW_TRACKING_URI and its credentials.",
    "wandb": "Check the network and `wandb login`, or set WANDB_MODE=offline.",
}


class Trackers(TrainerCallback):
    def __init__(self, job: Job, schedule: Schedule) -> None:
        self._stops, self._schedule = job.stops, schedule
        names = [] if job.request.trial else trackers_of(job.request.settings.execution)
        self._senders = [
            job.cleanup.enter_context(closing(_SenderProcess(name, job.run))) for name in names
        ]
        job.cleanup.callback(self._wait)

    def on_step(self, event: StepEvent) -> None:
        for sender in self._senders:
            sender.keep_running()

    def _wait(self) -> None:
        for sender in self._senders:
            sender.ask_to_finish()
        started = time.monotonic()
        while any(sender.is_running() for sender in self._senders):
            is_patient = self._schedule.is_over and not self._stops.signal
            limit = FINISH_WAIT_SECONDS if is_patient else PAUSE_WAIT_SECONDS
            if time.monotonic() - started > limit:
                return
            time.sleep(_POLL_SECONDS)


class _SenderProcess:
    """It finishes when its input closes, so it does not outlive a trainer that was killed."""

    def __init__(self, name: str, run: Run) -> None:
        self._name, self._run = name, run
        self._process: subprocess.Popen[bytes] | None = None
        self._retry_at, self._has_warned = 0.0, False
        self.keep_running()

    def keep_running(self) -> None:
        if not self.is_running() and time.monotonic() >= self._retry_at:
            try:
                self._process = self._start()
            except OSError as error:
                self._fail(str(error.strerror))

    def is_running(self) -> bool:
        """This also reports a process that has failed."""
        if self._process and (status := self._process.poll()) is not None:
            with self._process as ended:
                cause = ended.stdout.read().decode() if ended.stdout else ""
            self._process = None
            if status:
                self._fail(_NO_ANSWER if status == -signal.SIGALRM else cause or f"status {status}")
        return self._process is not None

    def ask_to_finish(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()

    def close(self) -> None:
        if self.is_running() and self._process:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # One that is stuck on a disk does not die.
                self._process.wait(1)
            self._fail(_NO_ANSWER)

    def _start(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(path or str(Path.cwd()) for path in sys.path)
        # A scheduler signals every process of a job. The sender keeps this mask, and so lives on
        # to send the last steps.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return subprocess.Popen(
                [sys.executable, "-P", "-m", SENDER_MODULE, self._name, self._run.path.absolute()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Without a terminal, no client can prompt for a login.
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _fail(self, cause: str) -> None:
        self._retry_at = time.monotonic() + RETRY_SECONDS
        if not self._has_warned:
            self._has_warned = True
            warn(
                f"{TRACKERS[self._name]} is not up to date ({cause}). The run is not affected, and "
                f"what is missing is sent if it works later in the run. {_ADVICE[self._name]}"
            )
