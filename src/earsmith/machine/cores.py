"""The cores and memory that this process may use, within the limits of its job or container."""

import math
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """The least of the CPU affinity, the container's quota and the scheduler's grant."""
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    for folder in _cgroup_folders("cpu"):
        words = _read_words(folder / "cpu.max") or [
            *_read_words(folder / "cpu.cfs_quota_us"),
            *_read_words(folder / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():
            limits.append(max(1, math.floor(int(words[0]) / int(words[1]))))
    # Some sites grant cores without confining the job to them. earsmith's own job scripts state
    # the grant, and otherwise Slurm, OpenPBS or Torque does.
    scheduler_names = ("SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN")
    for name in ("EARSMITH_CORES",) if "EARSMITH_CORES" in os.environ else scheduler_names:
        if os.environ.get(name, "").isdigit():
            limits.append(max(1, int(os.environ[name])))
    return min(limits)


def usable_memory() -> int:
    """Bytes of memory: the machine's, or the limit of the job or container if that is less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for folder in _cgroup_folders("memory"):
        words = _read_words(folder / "memory.max") or _read_words(folder / "memory.limit_in_bytes")
        if words and words[0].isdigit():
            limits.append(int(words[0]))
    return min(limits)


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return f"{platform.machine()} CPU"


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's control group and all that enclose it, for cgroups v1 and v2."""
    for line in _read_words(OWN_CGROUPS):
        _, controllers, path = [*line.split(":", 2), "", ""][:3]
        if not controllers or controller in controllers.split(","):
            cgroup = Path(path.lstrip("/"))
            for folder in (cgroup, *cgroup.parents):
                yield CGROUP_ROOT / controllers / folder


def _read_words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
