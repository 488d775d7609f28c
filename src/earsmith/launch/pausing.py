"""Pausing a job whose ranks cannot agree on a step, because one of them does not answer."""

import time

from earsmith.files import remove
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.stops import StopRequests
from earsmith.runs.folder import Run

# Once a job should pause, a rank that has been silent for this long is no longer waited for.
PATIENCE_SECONDS = 6.0


class NodesAbsentError(Exception):
    """The job should pause, and some of its nodes have not started."""

    def __init__(self, pause_reason: str, cause: str) -> None:
        self.pause_reason, self.cause = pause_reason, cause


def margin_seconds(time_limit: float) -> float:
    """How long before its time limit a job should have ended."""
    return min(1.5 + 0.01 * time_limit, 120)


def reason_to_pause(request: TrainRequest, stops: StopRequests) -> str | None:
    if stops.signal:
        return stops.signal.name
    if any(path.exists() for path in request.run.stop_files):
        return "the stop file"
    limit = request.settings.execution.time_limit
    if limit and time.time() - request.started >= limit - margin_seconds(limit):
        return "the time limit"
    return None


def pause_message(reason: str, cause: str) -> str:
    return f"{cause} Paused by {reason}. The same command continues."


def paused_result(run: Run, reason: str) -> TrainResult:
    return {"state": "paused", "reason": reason, "run": str(run.path)}


def record_pause(run: Run, reason: str) -> None:
    """The caller must hold the run's lock."""
    for path in run.stop_files:
        remove(path)
    if run.state_if_sound().get("state") == "running":
        run.record("paused", reason)
