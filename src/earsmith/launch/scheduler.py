"""The interface to a scheduler. Each is a module with the functions of `Scheduler`.

docs/architecture.md lists what else a new one needs.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from earsmith.errors import UserError
from earsmith.runs.chain import JobChain
from earsmith.runs.job_folder import JobFolder

if TYPE_CHECKING:
    from earsmith.settings.cluster import Cluster

_MODULES = {
    "slurm": "slurm",
    **dict.fromkeys(("pbs", "openpbs", "torque"), "pbs"),
    "kubeflow": "kubeflow",
}
CLIENT_TIMEOUT_SECONDS = 120
PACKAGE_FOLDER = Path(__file__).parents[1]
# A user's defaults for these clients would hide jobs and nodes, or make scancel ask first.
_CLIENT_DEFAULTS = re.compile("(SQUEUE|SINFO|SCANCEL)_")
# What describes a Slurm allocation, as opposed to how the controller is reached. sbatch would hand
# it to the new job, whose srun would take it for options.
_ALLOCATION = re.compile(
    "SLURMD?_(?!CONF|JWT|SACK_|CLUSTERS$)|SRUN_"
    "|(CUDA|ROCR)_VISIBLE_DEVICES$|GPU_DEVICE_ORDINAL$|ZE_AFFINITY_MASK$"
)


@dataclass(frozen=True)
class Submission:
    cluster: "Cluster"
    run: JobFolder
    """With an absolute path."""
    arguments: list[str]
    """The arguments of the `earsmith` command that each node runs."""
    time_limit: float | None
    """Seconds per job."""
    chained: bool
    """Whether further jobs follow until the run is done. A trial is one job."""
    folders: list[Path] = field(default_factory=list)
    """The folders to bind into a container."""
    environment: dict[str, str] = field(default_factory=dict)
    extras: list[str] = field(default_factory=list)
    """The extras of earsmith that a pod needs, beside `train`."""


@dataclass(frozen=True)
class JobState:
    id: str
    state: str
    """pending or running. A scheduler with a `remote_log` also gives finished, paused or failed."""
    reason: str = ""


class Scheduler(Protocol):
    def render(self, submission: Submission) -> str:
        """Return the job script or manifest, without writing or submitting anything."""

    def submit(self, submission: Submission, chain: JobChain) -> str:
        """Begin the chain, and return the id of its first job."""

    def jobs(self, chain: JobChain) -> list[JobState]:
        """The chain's jobs that are waiting or running."""

    def remove(self, chain: JobChain, ids: Sequence[str]) -> None:
        """Cancel these jobs. One that has already ended is not an error."""

    def remote_log(self, chain: JobChain, last: int | None) -> Iterator[str] | None:
        """The log's lines, or its `last` lines. None if the log is in the run folder."""


def scheduler_named(name: str) -> Scheduler:
    module: Any = import_module(f"earsmith.launch.{_MODULES[name]}")
    scheduler: Scheduler = module
    return scheduler


def run_client(
    command: Sequence[str],
    fix: str,
    *,
    cwd: Path | None = None,
    harmless: Sequence[str] = (),
    unset: Collection[str] = (),
) -> str:
    """Run a scheduler's command, without the variables in `unset`, and return its output.

    A failure raises a `UserError` with the command's own message and then `fix`, unless that
    message contains one of the lower-case phrases in `harmless`.
    """
    if shutil.which(command[0]) is None:
        raise UserError(
            f"{command[0]} is not on the PATH. Run this on the cluster's login node, after loading "
            "the scheduler's module if the site has one. --dry-run prints the script anywhere."
        )
    is_in_allocation = "SLURM_JOB_ID" in os.environ
    environment = {
        name: value
        for name, value in os.environ.items()
        if name not in unset
        and not _CLIENT_DEFAULTS.match(name)
        and not (is_in_allocation and _ALLOCATION.match(name))
    }
    try:
        process = subprocess.run(
            command,
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=CLIENT_TIMEOUT_SECONDS,
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        raise UserError(
            f"{command[0]} gave no answer in {CLIENT_TIMEOUT_SECONDS} s. Try again later."
        ) from None
    message = (
        process.stderr.strip() or process.stdout.strip() or f"exit status {process.returncode}"
    )
    if process.returncode and not any(phrase in message.lower() for phrase in harmless):
        raise UserError(
            f"{command[0]} failed:\n  {message.replace(chr(10), chr(10) + '  ')}\n{fix}"
        )
    return process.stdout.strip()
