"""A run's status: what its scheduler, its folder and its metrics say about it."""

from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, cast

from earsmith.errors import EXIT_BUG, EXIT_PAUSED, UserError
from earsmith.launch.progress import progress_in_log, progress_in_metrics, with_model_figures
from earsmith.launch.scheduler import JobState, Scheduler, scheduler_named
from earsmith.lock import live_holder
from earsmith.runs.chain import MAX_TRIES, JobChain
from earsmith.runs.folder import Run
from earsmith.runs.job_folder import JobFolder, LabelFolder
from earsmith.runs.metrics_faults import check_metrics, lacks_end, warn_of_damaged_metrics
from earsmith.runs.model_files import header_of_run

ACTIVE_STATES = ("pending", "running")
DIED_REASON = "its process died without a word."
_LOG_TAIL_LINES = 200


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


def _folder_at(path: Path) -> JobFolder:
    return labels if (labels := LabelFolder(path)).records.is_dir() else Run(path)


def open_run(path: str | Path) -> tuple[JobFolder, Scheduler | None]:
    """The run, and the scheduler that its last job was submitted to, if any."""
    run = _folder_at(Path(path))
    record = run.chain.record()
    if not record and not live_holder(run.path) and not run.state():
        raise UserError(f"{path} is not a run. Name the folder that `earsmith train -o` was given.")
    return run, scheduler_named(record["scheduler"]) if record else None


def read_status(path: str | Path) -> RunStatus:
    run, scheduler = open_run(path)
    jobs = scheduler.jobs(run.chain) if scheduler else []
    remote_log = scheduler.remote_log(run.chain, _LOG_TAIL_LINES) if scheduler else None
    if remote_log is None:
        state = _state_from_folder(run, jobs, was_submitted=scheduler is not None)
        progress = progress_in_metrics(run.metrics_file)
        if state.state == "finished" and isinstance(run, Run) and (header := header_of_run(run)):
            progress = with_model_figures(progress, header.dev_figures)
    else:
        state, progress = _state_from_pods(run.chain, jobs), progress_in_log(list(remote_log))
    status = RunStatus(
        run=str(run.path),
        state=state.state,
        reason=state.reason,
        exit_status=state.exit_status,
        scheduler=run.chain.record().get("scheduler", "local"),
        jobs=[JobStatus(id=job.id, state=job.state, reason=job.reason) for job in jobs],
    )
    return cast(RunStatus, {**status, **progress})


def check_figures(path: Path, status: RunStatus) -> None:
    """Refuse a stopped run whose last figures are damaged, since earlier ones would stand in."""
    run = _folder_at(path)
    if status["state"] not in ("paused", "finished") or not isinstance(run, Run):
        return
    state = run.state_if_sound()
    if lacks_end(run, state) or status.get("step", 0) < state.get("step", 0):
        try:
            check_metrics(run, only_tail=True)
        except UserError as error:
            raise UserError(f"{path} is {status['state']}. {error}") from error


def with_warnings(path: Path, status: RunStatus) -> RunStatus:
    """Warn of damage that its figures pass over. A poll does not, or it would repeat itself."""
    if isinstance(run := _folder_at(path), Run):
        warn_of_damaged_metrics(run, only_tail=True)
    return status


def _state_from_folder(run: JobFolder, jobs: list[JobState], *, was_submitted: bool) -> _RunState:
    """The lock and the scheduler come first, since a killed process cannot update `state.json`."""
    saved, chain = run.state_if_sound(), run.chain
    if live_holder(run.path) or any(job.state == "running" for job in jobs):
        return _RunState("running", saved["reason"] if saved.get("state") == "running" else "")
    if jobs:
        return _RunState("pending", jobs[0].reason)
    saved = run.state()
    if was_submitted and (ending := chain.checked_ending()):
        return _RunState(ending["state"], ending["reason"], ending["exit_status"])
    if was_submitted and chain.tries() >= MAX_TRIES:
        last_error = f" {saved['reason']}" if saved.get("state") == "failed" else ""
        reason = f"{MAX_TRIES} jobs in a row made no progress: see {chain.log}.{last_error}"
        return _RunState("failed", reason, EXIT_BUG)
    if was_submitted and saved.get("state") in (None, "finished"):
        if chain.tries():
            reason = f"its job ended before it {run.worked}: see {chain.log}."
            return _RunState("failed", reason, EXIT_BUG)
        if not saved:
            return _RunState("paused", "its job left the queue before it started", EXIT_PAUSED)
    if saved.get("state", "running") == "running":
        reason = f"{DIED_REASON} The same command continues from the last {run.saved_work}."
        return _RunState("failed", reason, EXIT_BUG)
    statuses = {"finished": 0, "paused": EXIT_PAUSED, "failed": saved.get("exit_status", EXIT_BUG)}
    return _RunState(saved["state"], saved["reason"], statuses[saved["state"]])


def _state_from_pods(chain: JobChain, jobs: list[JobState]) -> _RunState:
    if jobs and jobs[-1].state in ACTIVE_STATES:
        return _RunState(jobs[-1].state, jobs[-1].reason)
    if ending := chain.checked_ending():
        return _RunState(ending["state"], ending["reason"], ending["exit_status"])
    if not jobs:
        return _RunState("paused", "its TrainJob was deleted", EXIT_PAUSED)
    statuses = {"finished": 0, "paused": EXIT_PAUSED, "failed": EXIT_BUG}
    return _RunState(jobs[-1].state, jobs[-1].reason, statuses[jobs[-1].state])
