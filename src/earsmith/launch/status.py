"""A run's status: what its scheduler, its folder and its metrics say about it."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, cast

from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER, UserError
from earsmith.launch.scheduler import JobState, Scheduler, scheduler_named
from earsmith.lock import live_holder
from earsmith.runs.chain import MAX_TRIES
from earsmith.runs.folder import Run

ACTIVE_STATES = ("pending", "running")
DIED_REASON = (
    "its process died without a word. The same command continues from the last checkpoint."
)
_METRICS_TAIL_BYTES = 2_000_000
_LOG_TAIL_LINES = 200
_STEP_KEYS = ("step", "epoch", "loss", "elapsed_seconds", "fraction")
# Every evaluation records these beside its scores, whatever the model.
_NOT_SCORES = ("dev_loss", "dev_clips")


class JobStatus(TypedDict):
    id: str
    state: str
    reason: str


class RunStatus(TypedDict):
    """Once the run has been evaluated, there is also a `dev_NAME` key for each of its scores."""

    run: str
    state: str
    """pending, running, paused, finished or failed."""
    reason: str
    exit_status: int | None
    """What `earsmith wait` exits with; None while the run is pending or running."""
    scheduler: str
    jobs: list[JobStatus]
    step: NotRequired[int]
    epoch: NotRequired[int]
    loss: NotRequired[float | None]
    """Of the latest step; None if it was not finite."""
    elapsed_seconds: NotRequired[float]
    fraction: NotRequired[float]
    """How much of the run is done, from 0 to 1."""


class _RunState(NamedTuple):
    state: str
    reason: str
    exit_status: int | None = None


def open_run(path: str | Path) -> tuple[Run, Scheduler | None]:
    """The run, and the scheduler that its last job was submitted to, if any."""
    run = Run(Path(path))
    record = run.chain.record()
    if not record and not run.state():
        raise UserError(f"{path} is not a run. Name the folder that `earsmith train -o` was given.")
    return run, scheduler_named(record["scheduler"]) if record else None


def read_status(path: str | Path) -> RunStatus:
    run, scheduler = open_run(path)
    jobs = scheduler.jobs(run.chain) if scheduler else []
    remote_log = scheduler.remote_log(run.chain, _LOG_TAIL_LINES) if scheduler else None
    if remote_log is None:
        state = _state_from_folder(run, jobs, was_submitted=scheduler is not None)
        progress = _progress_from_metrics(run.metrics_file)
    else:
        log_lines = list(remote_log)
        state, progress = _state_from_pods(jobs, log_lines), _progress_from_log(log_lines)
    status = RunStatus(
        run=str(run.path),
        state=state.state,
        reason=state.reason,
        exit_status=state.exit_status,
        scheduler=run.chain.record().get("scheduler", "local"),
        jobs=[JobStatus(id=job.id, state=job.state, reason=job.reason) for job in jobs],
    )
    return cast(RunStatus, {**status, **progress})


def _state_from_folder(run: Run, jobs: list[JobState], *, was_submitted: bool) -> _RunState:
    """The lock and the scheduler come first, since a killed process cannot update `state.json`."""
    saved, chain = run.state(), run.chain
    if live_holder(run.path) or any(job.state == "running" for job in jobs):
        return _RunState("running", saved["reason"] if saved.get("state") == "running" else "")
    if jobs:
        return _RunState("pending", jobs[0].reason)
    if was_submitted and (ending := chain.ending()):
        return _RunState(ending["state"], ending["reason"], ending["exit_status"])
    if was_submitted and chain.tries() >= MAX_TRIES:
        last_error = f" {saved['reason']}" if saved.get("state") == "failed" else ""
        reason = f"{MAX_TRIES} jobs in a row made no progress: see {chain.log}.{last_error}"
        return _RunState("failed", reason, EXIT_BUG)
    if was_submitted and saved.get("state") in (None, "finished"):
        if chain.tries():
            reason = f"its job ended before it trained: see {chain.log}."
            return _RunState("failed", reason, EXIT_BUG)
        if not saved:
            return _RunState("paused", "its job left the queue before it started", EXIT_PAUSED)
    if saved["state"] == "running":
        return _RunState("failed", DIED_REASON, EXIT_BUG)
    statuses = {"finished": 0, "paused": EXIT_PAUSED, "failed": saved.get("exit_status", EXIT_BUG)}
    return _RunState(saved["state"], saved["reason"], statuses[saved["state"]])


def _state_from_pods(jobs: list[JobState], log_lines: list[str]) -> _RunState:
    if not jobs:
        return _RunState("paused", "its TrainJob was deleted", EXIT_PAUSED)
    job = jobs[-1]
    if job.state != "failed":
        return _RunState(job.state, job.reason, 0 if job.state == "finished" else None)
    errors = [line.removeprefix("error: ") for line in log_lines if line.startswith("error: ")]
    if not errors:
        return _RunState("failed", job.reason, EXIT_BUG)
    # The message of a crash or a hang begins by naming the rank. Any other is a `UserError`.
    is_crash = errors[-1].startswith("Rank ")
    return _RunState("failed", errors[-1], EXIT_BUG if is_crash else EXIT_USER)


def _progress_from_metrics(path: Path) -> dict[str, float | None]:
    """The figures of the latest step, and the scores of the latest evaluation."""
    latest: dict[str, float | None] = {}
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _METRICS_TAIL_BYTES, 0))
        for line in reversed(file.readlines()):
            if "loss" not in latest or b'"dev_' in line:
                with suppress(ValueError):  # The first and the last line may be cut short.
                    latest = json.loads(line) | latest
            if "loss" in latest and any(key.startswith("dev_") for key in latest):
                break
    scores = [key for key in latest if key.startswith("dev_") and key not in _NOT_SCORES]
    return {key: latest[key] for key in (*_STEP_KEYS, *scores) if key in latest}


def _progress_from_log(log_lines: list[str]) -> dict[str, float | None]:
    """Parse progress lines such as `step 1,200  epoch 2.5  loss 0.812  dev WER 25.0%`."""
    progress: dict[str, float | None] = {}
    for line in log_lines:
        if step := re.match(r"step (\d[\d,]*)", line):
            progress["step"] = int(step[1].replace(",", ""))
            if loss := re.search(r"  loss ([\d.]+)", line):
                progress["loss"] = float(loss[1])
            for name, percent in re.findall(r"dev (\w+) ([\d.]+)%", line):
                progress[f"dev_{name.lower()}"] = float(percent) / 100
    return progress
