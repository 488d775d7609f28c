"""How the nodes of a submitted job share the work, through files in the folder that all see.

The first node holds the folder's lock, and writes an `Assignment`. The others work only under that
very lock, mark when they are done, and wait until the first has ended the chain of jobs. They must
not leave sooner, since Slurm and Kubernetes then take the whole job for over.
"""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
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
            if found.job == job and not found.fence(folder).is_lost():
                return found
        return None

    def fence(self, folder: LabelFolder) -> Fence:
        return Fence(folder.path / LOCK_FILE, self.token)

    def scratch(self, folder: LabelFolder) -> Path:
        return folder.records / _FOLDER / self.token

    def node_folder(self, folder: LabelFolder, index: int) -> Path:
        """A node other than the first holds its lock, which shows that the node is alive."""
        return self.scratch(folder) / f"node-{index}"

    def done_file(self, folder: LabelFolder, index: int) -> Path:
        return self.node_folder(folder, index) / _DONE


def wait_for_node(
    node: Node, index: int, place: Path, is_over: Callable[[], object], poll: Callable[[], None]
) -> None:
    """Wait until `is_over`, for as long as node `index` holds the lock of `place`, or may yet."""
    seen_at, was_seen = time.monotonic(), False
    while not is_over():
        poll()
        if live_holder(place):
            seen_at, was_seen = time.monotonic(), True
        # Kubernetes replaces a pod. Elsewhere, only the next job brings a node back.
        patience = PATIENCE_SECONDS if was_seen else NODES_SECONDS
        if time.monotonic() - seen_at > (patience if node.job else JOIN_TIMEOUT_SECONDS):
            cause = "stopped" if was_seen else f"did not start, or does not see {place}"
            raise JobError(f"Node {index} of {node.count} {cause}. Its errors may be above.")
        time.sleep(POLL_SECONDS)
