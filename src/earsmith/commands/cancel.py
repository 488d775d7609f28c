"""`cancel`: save a checkpoint, and stop a run's whole chain of jobs."""

from pathlib import Path

from earsmith.launch.control import cancel_run
from earsmith.launch.status import RunStatus, with_warnings
from earsmith.remote.places import run_path


def cancel(run: str | Path) -> RunStatus:
    """Pause a run and return its status. To continue it, repeat the `train` call that began it."""
    path = run_path(run)
    return with_warnings(path, cancel_run(path))
