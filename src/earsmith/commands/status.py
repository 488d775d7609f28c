"""`status`: the scheduler's view of a run, joined with its progress."""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER, UserError
from earsmith.launch.scheduler import JobState, Scheduler, scheduler_named
from earsmith.lock import live_holder
from earsmith.runs.chain import MAX_TRIES
from earsmith.runs.folder import Run

ACTIVE = ("pending", "running")
DIED = "its process died without a word. The same command continues from the last checkpoint."
_TAIL_BYTES = 2_000_000
_FIGURES = (
    "step",
    "epoch",
    "loss",
    "elapsed_seconds",
    "fraction",
    "dev_wer",
    "dev_cer",
    "dev_accuracy",
)
_IN_LOG = {
    "step": r"^step ([\d,]+)",
    "loss": r"  loss ([\d.]+)",
    "dev_wer": r"dev WER ([\d.]+)%",
    "dev_accuracy": r"dev accuracy ([\d.]+)%",
}


def status(run: str | Path) -> dict[str, Any]:
    """`state` is pending, running, paused, finished or failed, and `reason` says why.

    `jobs` lists the scheduler's jobs. `step`, `loss` and the dev figures come once there are any.
    `exit_status` is what `wait` exits with; None while the run is pending or running.
    """
    folder, scheduler = opened(run)
    jobs = scheduler.jobs(folder.chain) if scheduler else []
    lines = scheduler.remote_log(folder.chain, 200) if scheduler else None
    if lines is not None:
        tail = list(lines)
        verdict, progress = _of_pods(jobs, tail), _progress_in_log(tail)
    else:
        verdict, progress = _of_folder(folder, jobs, scheduler is not None), _progress(folder)
    state, reason, exit_status = verdict
    return {
        "run": str(folder.path),
        "state": state,
        "reason": reason,
        "exit_status": exit_status,
        "scheduler": folder.chain.record().get("scheduler", "local"),
        "jobs": [asdict(job) for job in jobs],
        **progress,
    }


def opened(run: str | Path) -> tuple[Run, Scheduler | None]:
    folder = Run(Path(run))
    record = folder.chain.record()
    if not record and not folder.state():
        raise UserError(f"{run} is not a run. Name the folder that `earsmith train -o` was given.")
    return folder, scheduler_named(record["scheduler"]) if record else None


def _of_folder(run: Run, jobs: list[JobState], was_submitted: bool) -> tuple[str, str, int | None]:
    state, chain = run.state(), run.chain
    if live_holder(run.path) or any(job.state == "running" for job in jobs):
        return "running", state["reason"] if state.get("state") == "running" else "", None
    if jobs:
        return "pending", jobs[0].reason, None
    if was_submitted and (ending := chain.ending()):
        return ending["state"], ending["reason"], ending["exit_status"]
    if was_submitted and chain.tries() >= MAX_TRIES:
        last = f" {state['reason']}" if state.get("state") == "failed" else ""
        return (
            "failed",
            f"{MAX_TRIES} jobs in a row made no progress: see {chain.log}.{last}",
            EXIT_BUG,
        )
    if was_submitted and state.get("state") in (None, "finished"):
        if chain.tries():
            return "failed", f"its job ended before it trained: see {chain.log}.", EXIT_BUG
        if not state:
            return "paused", "its job left the queue before it started", EXIT_PAUSED
    if state["state"] == "running":
        return "failed", DIED, EXIT_BUG
    statuses = {"finished": 0, "paused": EXIT_PAUSED, "failed": state.get("exit_status", EXIT_BUG)}
    return state["state"], state["reason"], statuses[state["state"]]


def _of_pods(jobs: list[JobState], tail: list[str]) -> tuple[str, str, int | None]:
    if not jobs:
        return "paused", "its TrainJob was deleted", EXIT_PAUSED
    job = jobs[-1]
    errors = [line.removeprefix("error: ") for line in tail if line.startswith("error: ")]
    if job.state == "failed":
        is_users = errors and not errors[-1].startswith("Rank ")
        return "failed", errors[-1] if errors else job.reason, EXIT_USER if is_users else EXIT_BUG
    return job.state, job.reason, 0 if job.state == "finished" else None


def _progress(run: Run) -> dict[str, Any]:
    found: dict[str, Any] = {}
    with suppress(FileNotFoundError), run.metrics_file.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        for line in reversed(file.readlines()):
            if "loss" not in found or b'"dev_' in line:
                with suppress(ValueError):
                    found = json.loads(line) | found
            if "loss" in found and "dev_clips" in found:
                break
    return {key: found[key] for key in _FIGURES if key in found}


def _progress_in_log(tail: list[str]) -> dict[str, Any]:
    text, progress = "\n".join(line for line in tail if line.startswith("step ")), {}
    for key, pattern in _IN_LOG.items():
        if found := re.findall(pattern, text, re.MULTILINE):
            number = float(found[-1].replace(",", ""))
            progress[key] = (
                int(number) if key == "step" else number / (100 if "%" in pattern else 1)
            )
    return progress
