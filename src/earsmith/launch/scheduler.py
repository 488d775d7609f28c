"""What earsmith asks of a scheduler. A new one is one module, and one line in `_MODULES`."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from earsmith.errors import UserError
from earsmith.runs.chain import JobChain

if TYPE_CHECKING:
    from earsmith.settings.cluster import Cluster

_MODULES = {
    "slurm": "slurm",
    **dict.fromkeys(("pbs", "openpbs", "torque"), "pbs"),
    "kubeflow": "kubeflow",
}
COMMAND_SECONDS = 120
PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Submission:
    cluster: "Cluster"
    run: Path
    arguments: list[str]
    """What follows `earsmith` on each node."""
    time_limit: float | None
    chained: bool
    """Whether further jobs follow until the run is done. A trial is one job."""
    folders: list[Path] = field(default_factory=list)
    """What a container must see."""
    environment: dict[str, str] = field(default_factory=dict)
    needs_transformers: bool = False


@dataclass(frozen=True)
class JobState:
    id: str
    state: str
    """pending or running. Where the run folder is out of sight, also finished or failed."""
    reason: str = ""


class Scheduler(Protocol):
    def render(self, submission: Submission) -> str:
        """The script or manifest. This changes nothing."""

    def submit(self, submission: Submission, chain: JobChain) -> str:
        """Begin the chain, and return the id of its first job."""

    def jobs(self, chain: JobChain) -> list[JobState]:
        """The chain's jobs that are waiting or running."""

    def remove(self, chain: JobChain, ids: Sequence[str]) -> None: ...

    def remote_log(self, chain: JobChain, last: int | None) -> Iterator[str] | None:
        """The lines of the log, or the `last` few; None where the run folder has them."""


def scheduler_named(name: str) -> Scheduler:
    module: Any = import_module(f"earsmith.launch.{_MODULES[name]}")
    scheduler: Scheduler = module
    return scheduler


def ask(
    command: Sequence[str], fix: str, *, cwd: Path | None = None, harmless: Sequence[str] = ()
) -> str:
    """Run a scheduler's client. A refusal is shown in its own words, unless they are `harmless`."""
    if shutil.which(command[0]) is None:
        raise UserError(
            f"{command[0]} is not on the PATH. Run this on the cluster's login node, after loading "
            "the scheduler's module if the site has one. --dry-run prints the script anywhere."
        )
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        raise UserError(
            f"{command[0]} gave no answer in {COMMAND_SECONDS} s. Try again later."
        ) from None
    complaint = done.stderr.strip() or done.stdout.strip() or f"exit status {done.returncode}"
    if done.returncode and not any(words in complaint.lower() for words in harmless):
        raise UserError(
            f"{command[0]} failed:\n  {complaint.replace(chr(10), chr(10) + '  ')}\n{fix}"
        )
    return done.stdout.strip()
