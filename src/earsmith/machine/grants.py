"""Whether a job was given GPUs, read from what each scheduler leaves in the environment."""

import re
import socket
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from earsmith.machine.facts import Grant, JobEnvironment

_DEVICE = re.compile(r"\d+(:\d+)?|(GPU|MIG)-.+")
# Where srun, Open MPI, MPICH and a wrapper script put the place of a process on its node.
_LOCAL_RANKS = (
    "SLURM_LOCALID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "PALS_LOCAL_RANKID",
    "CUDA_VISIBLE_DEVICES",
)


def read_grant(environment: Mapping[str, str], device_files: int = 0) -> Grant | None:
    def named(name: str, count: int | None) -> Grant:
        return Grant(count, f"{name}={environment[name]}")

    for name in ("EARSMITH_GPUS", "SLURM_GPUS_ON_NODE", "PBS_NGPUS"):
        value = environment.get(name, "").strip()
        if value.isdecimal() and int(value):
            return named(name, int(value))
    for name in ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS"):
        if count := count_devices(environment.get(name, "")):
            return named(name, count)
    if "SLURM_JOB_ID" in environment:  # Outside a job these are only a user's defaults for srun.
        for name in ("SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK", "SLURM_GPUS"):
            if re.search(r"(^|:)[1-9]\d*$", environment.get(name, "")):
                return named(name, None)
    if count := _count_torque_gpus(environment.get("PBS_GPUFILE", "")):
        return named("PBS_GPUFILE", count)
    # CUDA images set NVIDIA_VISIBLE_DEVICES=all, GPU or no GPU, so only a list counts.
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"):
        if count := count_devices(environment.get(name, "")):
            return named(name, count)
    if device_files and "KUBERNETES_SERVICE_HOST" in environment:
        return Grant(device_files, "the pod has NVIDIA device files")
    return None


def count_devices(listed: str) -> int:
    """CUDA reads a list up to its first invalid entry: "-1" and "NoDevFiles" mean none."""
    return len(list(takewhile(_DEVICE.fullmatch, map(str.strip, listed.split(",")))))


def _count_torque_gpus(gpu_file: str) -> int:
    """Torque lists the GPUs of every node of the job, as HOST-gpuN."""
    try:
        lines = Path(gpu_file).read_text(errors="replace").split() if gpu_file else []
    except OSError:
        return 0
    hosts = [line.rpartition("-gpu")[0].partition(".")[0] for line in lines]
    # The scheduler may know this node by another name; then take the nodes to be alike.
    own = hosts.count(socket.gethostname().partition(".")[0])
    return own or len(hosts) // max(len(set(hosts)), 1)


def hides_gpus(job: JobEnvironment) -> bool:
    listed = job.environment.get("CUDA_VISIBLE_DEVICES")
    return listed is not None and not count_devices(listed)


def is_scheduled(job: JobEnvironment) -> bool:
    return "SLURM_JOB_ID" in job.environment or "PBS_JOBID" in job.environment


def gpu_index(job: JobEnvironment, visible: int) -> int | None:
    """Which visible GPU is this rank's, or None if the node's ranks would have to share."""
    if visible >= job.local_size:
        return job.local_rank
    # A rank that sees one GPU has it to itself only if something set its environment apart from
    # its siblings'. Children of torchrun inherit one value, which is wrong for all but one.
    apart = any(job.environment.get(name) == str(job.local_rank) for name in _LOCAL_RANKS)
    return 0 if visible == 1 and apart else None
