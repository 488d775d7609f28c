"""`status`: a run's state, its jobs and its progress."""

from pathlib import Path

from earsmith.launch.status import RunStatus, check_figures, read_status, with_warnings
from earsmith.remote.places import run_path


def status(run: str | Path) -> RunStatus:
    """Return a run's state and how far it has come.

    `state` is `pending`, `running`, `paused`, `finished` or `failed`, and `reason` says why. `jobs`
    lists the scheduler's jobs. `step`, `loss` and the dev scores, such as `dev_wer`, appear once
    the run has produced them. `exit_status` is what `earsmith wait` exits with, or None while the
    run is pending or running.
    """
    path = run_path(run)
    found = read_status(path)
    check_figures(path, found)
    return with_warnings(path, found)
