"""Ranks for a CPU node: one a socket, pinned to its cores, so that its memory is near."""

import math
import os
from pathlib import Path

from earsmith.machine.cores import usable_cores

TOPOLOGY = Path("/sys/devices/system/cpu")


def cores_of_ranks(procs: int | None) -> list[list[int]]:
    """The CPUs for each rank. A list is empty where the rank must not be pinned."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return divide(allowed, usable_cores(), procs)


def divide(allowed: list[int], granted: int, procs: int | None) -> list[list[int]]:
    sockets: dict[str, dict[str, int]] = {}
    for cpu in allowed:  # One thread a core: a second only competes for the same vector units.
        sockets.setdefault(_read(cpu, "physical_package_id"), {}).setdefault(
            _read(cpu, "core_id") or str(cpu), cpu
        )
    cores = [list(socket.values()) for socket in sockets.values()]
    if granted < len(allowed) or not allowed:
        # The job is not confined, so which cores other jobs use is unknown.
        return [[]] * (procs or max(math.ceil(len(cores) * granted / max(len(allowed), 1)), 1))
    if procs is None and max(map(len, cores)) <= 1.25 * min(map(len, cores)):
        return cores
    flat, procs = [cpu for socket in cores for cpu in socket], procs or 1
    share = len(flat) // procs
    return [flat[rank * share : (rank + 1) * share] for rank in range(procs)]


def _read(cpu: int, name: str) -> str:
    try:
        return (TOPOLOGY / f"cpu{cpu}" / "topology" / name).read_text()
    except OSError:
        return ""
