"""How the pods of a TrainJob agree to start their ranks again, without leaving their containers.

Kubernetes sums the restarts of all containers against one limit, and every rank ends when one is
lost. If each pod then exited, one fault would use up the limit of a job with six nodes.

So the ranks run in numbered rounds. A node joins a round by writing a file on the volume, and
starts its ranks when every node has. By then all ranks of the last round are gone, so none can
connect to that round's store.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from earsmith.console import duration, note
from earsmith.errors import JobError
from earsmith.files import write_text
from earsmith.launch.pausing import PATIENCE_SECONDS, NodesAbsentError
from earsmith.launch.topology import Node
from earsmith.lock import LOCK_FILE, LockedError, locked

# From SIGTERM to SIGKILL. Kubernetes' default of 30 s is too short for a large checkpoint.
TERMINATION_GRACE_SECONDS = 300
# A pod may need a new machine, and then its image.
JOIN_TIMEOUT_SECONDS = 3600.0
_NOTE_SECONDS = 60.0
_POLL_SECONDS = 0.5
_LOOK_SECONDS = 5.0


class Rounds:
    """One node's part in the rounds of the TrainJob whose folder is `folder`."""

    def __init__(self, folder: Path, node: Node) -> None:
        self._folder, self._node = folder / "rounds", node
        self._round = 0
        self._next_look, self._superseded_at = 0.0, float("inf")

    def join(self, ranks: int, pause_reason: Callable[[], str | None] = lambda: None) -> list[int]:
        """Wait until all nodes are in one round. Returns how many ranks each of them starts."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._superseded_at = float("inf")
        latest, members = self._latest()
        # If this node is in the latest round already, its ranks of that round have ended.
        self._enter(latest + (self._node.index in members), ranks)
        started = noted = time.monotonic()
        while True:
            latest, members = self._latest()
            if latest > self._round:
                self._enter(latest, ranks)
                continue
            if not (absent := sorted(set(range(self._node.count)) - members)):
                return [int(self._file(index).read_text()) for index in range(self._node.count)]
            now, names = time.monotonic(), ", ".join(map(str, absent))
            if now - started > PATIENCE_SECONDS and (reason := pause_reason()):
                raise NodesAbsentError(reason, f"Node {names} did not join.")
            if now - started > JOIN_TIMEOUT_SECONDS:
                raise JobError(
                    f"Node {names} did not join in {duration(JOIN_TIMEOUT_SECONDS)}. Every pod "
                    f"must start, and see the same {self._folder}: use a ReadWriteMany volume."
                )
            if now - noted > _NOTE_SECONDS:
                noted = now
                note(f"Waiting for node {names} to join, through {self._folder}.")
            time.sleep(_POLL_SECONDS)

    def is_left_behind(self) -> bool:
        """Whether this node's ranks should be killed, because a later round has waited long.

        Most ranks end by themselves when a peer is lost, but not those that only wait for a machine
        that has vanished. They are not killed at once: a pod's replacement starts while the old
        pod, and so this round, may still be saving its checkpoint.
        """
        now = time.monotonic()
        if now >= self._next_look:
            self._next_look = now + _LOOK_SECONDS
            with suppress(OSError):
                if self._latest()[0] > self._round:
                    self._superseded_at = min(self._superseded_at, now)
        return now - self._superseded_at >= TERMINATION_GRACE_SECONDS

    def _enter(self, number: int, ranks: int) -> None:
        self._round = number
        write_text(self._file(self._node.index), str(ranks))

    def _file(self, index: int) -> Path:
        return self._folder / f"{self._round}-{index}"

    def _latest(self) -> tuple[int, set[int]]:
        """The number of the latest round, and the nodes that have joined it."""
        names = (re.fullmatch(r"(\d+)-(\d+)", path.name) for path in self._folder.iterdir())
        joined = [(int(name[1]), int(name[2])) for name in names if name]
        latest = max((number for number, _ in joined), default=0)
        return latest, {index for number, index in joined if number == latest}


def wait_for_predecessor(run: Path) -> None:
    """An evicted or cancelled pod holds the run's lock until it has saved its checkpoint."""
    deadline = time.monotonic() + TERMINATION_GRACE_SECONDS
    while (run / LOCK_FILE).exists() and time.monotonic() < deadline:
        with suppress(LockedError), locked(run):
            return
        time.sleep(_POLL_SECONDS)
