"""`cancel`: save a checkpoint, and stop a run's whole chain of jobs."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from earsmith.commands.status import ACTIVE, opened, status
from earsmith.console import note, warn
from earsmith.errors import EXIT_PAUSED
from earsmith.files import remove
from earsmith.lock import live_holder, signal_holder

CHECKPOINT_SECONDS, LEAVING_SECONDS = 300.0, 60.0


def cancel(run: str | Path) -> dict[str, Any]:
    """Returns the run's `status`. The `train` command that began the run continues it."""
    folder, scheduler = opened(run)
    if (found := status(run))["state"] not in ACTIVE:
        return found
    if scheduler:
        folder.chain.end("paused", "it was cancelled", EXIT_PAUSED)
    if live_holder(folder.path):
        note("Waiting for the checkpoint.")
        folder.stop_files[0].touch()
        # Preparing a corpus looks at no stop file.
        if scheduler:
            folder.chain.pause_file.touch()
        elif not folder.config_file.exists():
            signal_holder(folder.path)
        if not _until(lambda: not live_holder(folder.path), CHECKPOINT_SECONDS):
            warn(f"The run has not stopped in {CHECKPOINT_SECONDS:.0f} s.")
    if scheduler:

        def all_gone() -> bool:
            if ids := [job.id for job in scheduler.jobs(folder.chain)]:
                scheduler.remove(folder.chain, ids)
            return not ids

        _until(all_gone, LEAVING_SECONDS)
    if not live_holder(folder.path):
        remove(folder.stop_files[0])
    return status(run)


def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(1)
    return met
