"""`wait`: follow a run across its jobs until it ends."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from earsmith.commands.status import ACTIVE, DIED, status
from earsmith.console import note, warn
from earsmith.errors import UserError

# A launcher that restarts its ranks leaves the folder unclaimed for a while.
RESTART_SECONDS = 20.0
OUTAGE_SECONDS = 600.0
SLOWEST_POLL_SECONDS = 15.0


def wait(run: str | Path) -> dict[str, Any]:
    """Return the run's `status` once it is finished, paused or failed, and no job is left."""
    told = None
    for found in watch(run):
        if found["state"] in ACTIVE and (news := (found["state"], found["reason"])) != told:
            note(": ".join(filter(None, told := news)))
    return found


def watch(run: str | Path) -> Iterator[dict[str, Any]]:
    """The run's status, again and again. The last is final."""
    found = status(run)
    started = active = answered = time.monotonic()
    while True:
        yield found
        # Gentle with a shared scheduler: the longer the wait has been, the less often it asks.
        time.sleep(min(0.5 + (time.monotonic() - started) / 100, SLOWEST_POLL_SECONDS))
        before = found
        try:
            found, answered = status(run), time.monotonic()
        except UserError as error:
            if time.monotonic() - answered > OUTAGE_SECONDS:
                raise
            warn(f"{error}\nTrying again.")
            continue
        if ACTIVE.count(before["state"]) + ACTIVE.count(found["state"]):
            active = time.monotonic()
        elif found["reason"] != DIED or time.monotonic() - active > RESTART_SECONDS:
            yield found
            return
