"""Waiting for a run, following its log and cancelling it, wherever it trains."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from earsmith.console import note, warn
from earsmith.errors import EXIT_PAUSED, UserError
from earsmith.files import remove
from earsmith.launch.progress import RECORD_PREFIX
from earsmith.launch.rejoining import TERMINATION_GRACE_SECONDS
from earsmith.launch.scheduler import Scheduler
from earsmith.launch.status import ACTIVE_STATES, DIED_REASON, RunStatus, open_run, read_status
from earsmith.lock import live_holder, signal_holder
from earsmith.runs.chain import JobChain
from earsmith.runs.folder import Run

# While a launcher restarts its ranks nobody holds the lock, and the run only seems to have died.
RESTART_GRACE_SECONDS = 20.0
MAX_OUTAGE_SECONDS = 600.0
MAX_POLL_SECONDS = 15.0
CHECKPOINT_TIMEOUT_SECONDS = 300.0
REMOVAL_TIMEOUT_SECONDS = 60.0


def wait_for_run(path: str | Path) -> RunStatus:
    """Note each change of state on standard error, and return the final status."""
    last_message = None
    for status in poll_status(path):
        message = ": ".join(filter(None, (status["state"], status["reason"])))
        if status["state"] in ACTIVE_STATES and message != last_message:
            note(message)
            last_message = message
    return status


def poll_status(path: str | Path) -> Iterator[RunStatus]:
    """Yield the status until two polls in a row find that the run has ended.

    One poll is not enough, since it may fall between two jobs of a chain.
    """
    status = read_status(path)
    started = last_active = last_answered = time.monotonic()
    while True:
        yield status
        # The scheduler is shared, so a long wait polls it less and less often.
        time.sleep(min(0.5 + (time.monotonic() - started) / 100, MAX_POLL_SECONDS))
        previous = status
        try:
            status, last_answered = read_status(path), time.monotonic()
        except UserError as error:
            if time.monotonic() - last_answered > MAX_OUTAGE_SECONDS:
                raise
            warn(f"{error}\nTrying again.")
            continue
        if previous["state"] in ACTIVE_STATES or status["state"] in ACTIVE_STATES:
            last_active = time.monotonic()
            continue
        if (
            not status["reason"].startswith(DIED_REASON)
            or time.monotonic() - last_active > RESTART_GRACE_SECONDS
        ):
            yield status
            return


def read_log(path: str | Path, *, follow: bool) -> Iterator[str]:
    """Yield each whole line once. With `follow`, look for more after every poll of the status."""
    run, scheduler = open_run(path)
    log_file = run.chain.log if scheduler else run.log_file
    offset_bytes, seen = 0, list[str]()
    for _ in poll_status(path) if follow else [None]:
        remote_log = scheduler.remote_log(run.chain, None) if scheduler else None
        if remote_log is not None:
            lines = [line for line in remote_log if not line.startswith(RECORD_PREFIX)]
            is_same_log = lines[: len(seen)] == seen  # The kubelet rotates a long log.
            yield from lines[len(seen) :] if is_same_log else lines
            seen = lines
            continue
        with suppress(FileNotFoundError), log_file.open("rb") as file:
            file.seek(offset_bytes)
            for line in file:
                if line.endswith(b"\n"):
                    offset_bytes += len(line)
                    yield line[:-1].decode(errors="replace")
    if remote_log is not None and not seen:
        note(f"No pod has a log. To learn why, run: earsmith status {path}")


def cancel_run(path: str | Path) -> RunStatus:
    """End the chain of jobs, wait for the checkpoint, and only then remove the jobs."""
    run, scheduler = open_run(path)
    if (status := read_status(path))["state"] not in ACTIVE_STATES:
        if scheduler and status["jobs"] and status["state"] != "finished":
            # Kubernetes restarts the pods of a failed run for some minutes, and they keep GPUs.
            scheduler.remove(run.chain, [job["id"] for job in status["jobs"]])
            return read_status(path)
        return status
    if scheduler:
        run.chain.end("paused", "it was cancelled", EXIT_PAUSED)
    if live_holder(run.path):
        note(f"Waiting for the {run.saved_work}.")
        run.stop_files[0].touch()
        # A run that is still preparing its corpus does not read the stop file, so it is also
        # sent a signal: through the pause file if it runs on another machine.
        if scheduler:
            run.chain.pause_file.touch()
        elif isinstance(run, Run) and not run.config_file.exists():
            signal_holder(run.path)
        if not _wait_until(lambda: not live_holder(run.path), CHECKPOINT_TIMEOUT_SECONDS):
            warn(f"The run has not stopped in {CHECKPOINT_TIMEOUT_SECONDS:.0f} s.")
    if scheduler:
        # A pod's lock cannot be seen from here, and it saves only when it is removed.
        grace_seconds = TERMINATION_GRACE_SECONDS if status["scheduler"] == "kubeflow" else 0
        _remove_jobs(scheduler, run.chain, REMOVAL_TIMEOUT_SECONDS + grace_seconds)
    if not live_holder(run.path):
        remove(run.stop_files[0])
    return read_status(path)


def _remove_jobs(scheduler: Scheduler, chain: JobChain, timeout_seconds: float) -> None:
    """Repeat until the queue shows none, since a job may have just submitted its successor."""

    def all_gone() -> bool:
        if ids := [job.id for job in scheduler.jobs(chain)]:
            scheduler.remove(chain, ids)
        return not ids

    _wait_until(all_gone, timeout_seconds)


def _wait_until(condition: Callable[[], bool], timeout_seconds: float) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not (is_met := condition()) and time.monotonic() < deadline:
        time.sleep(1)
    return is_met
