"""`wait`: follow a run across its jobs until it ends."""

from pathlib import Path

from earsmith.launch.control import wait_for_run
from earsmith.launch.status import RunStatus, with_warnings
from earsmith.remote.places import run_path


def wait(run: str | Path) -> RunStatus:
    """Wait until a run is finished, paused or failed and has no job left, and return its status."""
    path = run_path(run)
    return with_warnings(path, wait_for_run(path))
