"""`wait`: follow a run across its jobs until it ends."""

from pathlib import Path

from earsmith.launch.control import wait_for_run
from earsmith.launch.status import RunStatus, with_warnings
from earsmith.remote.places import run_path


def wait(run: str | Path) -> RunStatus:
    """Return the run's `status` once it is finished, paused or failed, and no job is left."""
    path = run_path(run)
    return with_warnings(path, wait_for_run(path))
