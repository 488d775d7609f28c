"""When a job should pause, and pausing one whose ranks cannot agree on a step."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from earsmith.console import note
from earsmith.files import remove
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.stops import StopRequests
from earsmith.runs.chain import JobChain
from earsmith.runs.job_folder import JobFolder

# Once a job should pause, a rank that has been silent for this long is no longer waited for.
PATIENCE_SECONDS = 6.0


class NodesAbsentError(Exception):
    """The job should pause, and some of its nodes have not started."""

    def __init__(self, pause_reason: str, cause: str) -> None:
        self.pause_reason, self.cause = pause_reason, cause


def margin_seconds(time_limit: float) -> float:
    """How long before its time limit a job should have ended."""
    return min(1.5 + 0.01 * time_limit, 120)


def granted_time(started: float, time_limit: float | None) -> tuple[float, float | None]:
    """When the scheduler started this job, and a time limit that ends no later than the job."""
    began, ends = (os.environ.get(f"EARSMITH_{name}", "") for name in ("STARTED", "ENDS"))
    started = float(began) if began.isdecimal() else started
    granted = max(float(ends) - started, 1) if ends.isdecimal() else None
    return started, min(filter(None, [time_limit, granted]), default=None)


@contextmanager
def watching_for_pause(chain: JobChain, stops: StopRequests) -> Iterator[None]:
    """Take the pause file of a job script for a signal."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            if chain.pause_file.exists():
                note("The scheduler asks this job to end.")
                stops.signal = stops.signal or signal.SIGUSR1
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def reason_to_pause(request: TrainRequest, stops: StopRequests) -> str | None:
    limit = request.settings.execution.time_limit
    return reason_to_pause_job(request.run, stops, request.started, limit)


def reason_to_pause_job(
    run: JobFolder, stops: StopRequests, started: float, limit: float | None
) -> str | None:
    if stops.signal:
        return stops.signal.name
    if any(path.exists() for path in run.stop_files):
        return "the stop file"
    if limit and time.time() - started >= limit - margin_seconds(limit):
        return "the time limit"
    return None


def pause_message(reason: str, cause: str) -> str:
    return f"{cause} Paused by {reason}. The same command continues."


def paused_result(run: JobFolder, reason: str) -> TrainResult:
    return {"state": "paused", "reason": reason, "run": str(run.path)}


def record_pause(run: JobFolder, reason: str) -> None:
    """The caller must hold the run's lock."""
    for path in run.stop_files:
        remove(path)
    if run.state_if_sound().get("state") == "running":
        run.record("paused", reason)
