"""How the nodes of a submitted job share the work, through files in the folder that all see.

The first node holds the folder's lock, and writes an `Assignment`. The others work only under that
very lock, mark when they are done, and wait until the first has ended the chain of jobs. They must
not leave sooner, since Slurm and Kubernetes then take the whole job for over.
"""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from earsmith.errors import JobError
from earsmith.fence import Fence
from earsmith.files import write_json
from earsmith.launch.nodes import NODES_SECONDS
from earsmith.launch.pausing import PATIENCE_SECONDS
from earsmith.launch.rejoining import JOIN_TIMEOUT_SECONDS
from earsmith.launch.topology import Node
from earsmith.lock import LOCK_FILE, live_holder
from earsmith.runs.job_folder import LabelFolder

POLL_SECONDS = 0.25
_FOLDER, _FILE, _DONE = "nodes", "assignment.json", "done"


@dataclass(frozen=True)
class Assignment:
    job: str
    token: str
    """That of the first node's lock."""
    recordings: list[str]
    """They are listed once, so that all workers divide the same files."""
    workers_per_node: int

    def write(self, folder: LabelFolder) -> None:
        """This also clears what the nodes of earlier jobs left."""
        shutil.rmtree(folder.records / _FOLDER, ignore_errors=True)
        self.scratch(folder).mkdir(parents=True)
        write_json(folder.records / _FOLDER / _FILE, asdict(self))

    @classmethod
    def current(cls, folder: LabelFolder, job: str) -> Self | None:
        """None unless this job's first node wrote it, under the lock that it holds now."""
        with suppress(OSError, ValueError, TypeError):
            found = cls(**json.loads((folder.records / _FOLDER / _FILE).read_bytes()))
            if found.job == job and found.is_in_force(folder):
                return found
        return None

    def fence(self, folder: LabelFolder) -> Fence:
        return Fence(folder.path / LOCK_FILE, self.token)

    def is_in_force(self, folder: LabelFolder) -> bool:
        with closing(self.fence(folder)) as fence:
            return not fence.is_lost()

    def scratch(self, folder: LabelFolder) -> Path:
        return folder.records / _FOLDER / self.token

    def node_folder(self, folder: LabelFolder, index: int) -> Path:
        """A node other than the first holds its lock, which shows that the node is alive."""
        return self.scratch(folder) / f"node-{index}"

    def done_file(self, folder: LabelFolder, index: int) -> Path:
        return self.node_folder(folder, index) / _DONE


def wait_for_node(
    node: Node,
    index: int,
    place: Path,
    *,
    until: Callable[[], bool],
    has_started: Callable[[], bool],
    poll: Callable[[], None],
) -> None:
    """Wait for as long as node `index` holds the lock of `place`, or may yet take it."""
    seen_at = time.monotonic()
    while not until():
        poll()
        # Kubernetes replaces a pod. Elsewhere, only the next job brings a node back.
        patience = PATIENCE_SECONDS if has_started() else NODES_SECONDS
        if live_holder(place):
            seen_at = time.monotonic()
        elif time.monotonic() - seen_at > (patience if node.job else JOIN_TIMEOUT_SECONDS):
            cause = "stopped" if has_started() else f"did not start, or does not see {place}"
            raise JobError(f"Node {index} of {node.count} {cause}. Its errors may be above.")
        time.sleep(POLL_SECONDS)
