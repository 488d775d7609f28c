"""A new run that is refused before its first step leaves no folder behind."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.fence import LockLostError
from earsmith.files import remove
from earsmith.lock import LOCK_FILE, LockedError, locked
from earsmith.runs.folder import Run

# A corpus that may have taken this long to prepare is worth keeping. So is any download.
KEEP_AFTER_SECONDS = 120
_BATCH_VARIABLES = ("SLURM_JOB", "SLURM_GPUS", "PBS_JOBID")


@contextmanager
def removed_if_refused(run: Run) -> Iterator[None]:
    """A folder that held anything is left alone. So is a batch job's, whose only trace it is."""
    is_batch = any(name.startswith(_BATCH_VARIABLES) for name in os.environ)
    is_new, started = not any(run.path.glob("*")), time.monotonic()
    made = [folder for folder in (run.path, *run.path.parents) if not folder.exists()]
    try:
        yield
    except LockLostError:  # The folder is another job's now.
        raise
    except UserError:
        if is_new and not is_batch and run.state_file.exists():
            is_costly = time.monotonic() - started > KEEP_AFTER_SECONDS
            # Another job may have taken the folder meanwhile.
            with suppress(OSError, LockedError, UserError):
                _remove(run, made, [run.downloads, *[run.data] * is_costly])
        raise


def _remove(run: Run, made: list[Path], kept: list[Path]) -> None:
    with locked(run.path):
        has_steps = run.metrics_file.exists() and run.metrics_file.stat().st_size
        if has_steps or run.state()["state"] != "failed":
            return
        for path in set(run.path.iterdir()) - {*kept, run.path / LOCK_FILE}:
            shutil.rmtree(path) if path.is_dir() else remove(path)
    remove(run.path / LOCK_FILE)
    if any(path.exists() for path in kept):
        note(f"{run.path} keeps the corpus, so that the corrected command need not read it again.")
        return
    for folder in made:
        folder.rmdir()
