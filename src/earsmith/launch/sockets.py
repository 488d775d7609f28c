"""Ranks on a CPU node: one per socket, pinned to that socket's cores so that memory is local."""

import math
import os
from pathlib import Path

from earsmith.machine.cores import usable_cores

TOPOLOGY = Path("/sys/devices/system/cpu")


def cores_of_ranks(procs: int | None) -> list[list[int]]:
    """The CPUs for each rank. A list is empty where the rank must not be pinned."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return divide_cores(allowed, usable_cores(), procs)


def divide_cores(allowed: list[int], granted: int, procs: int | None) -> list[list[int]]:
    """Divide the `allowed` CPUs among the ranks. `granted` is how many the job may keep busy.

    Without `procs` there is one rank per socket, or a single rank if the sockets differ in size.
    """
    sockets: dict[str, dict[str, int]] = {}
    # Only one hardware thread per core is used, since a second competes for the same vector units.
    for cpu in allowed:
        socket = sockets.setdefault(_read_topology(cpu, "physical_package_id"), {})
        socket.setdefault(_read_topology(cpu, "core_id") or str(cpu), cpu)
    cores_by_socket = [list(socket.values()) for socket in sockets.values()]
    if granted < len(allowed) or not allowed:
        # The job is not confined to its cores, so pinning might pick those that other jobs use.
        granted_sockets = math.ceil(len(cores_by_socket) * granted / max(len(allowed), 1))
        return [[]] * (procs or max(granted_sockets, 1))
    if procs is None and max(map(len, cores_by_socket)) <= 1.25 * min(map(len, cores_by_socket)):
        return cores_by_socket
    cores, procs = [cpu for socket in cores_by_socket for cpu in socket], procs or 1
    per_rank = len(cores) // procs
    return [cores[rank * per_rank : (rank + 1) * per_rank] for rank in range(procs)]


def _read_topology(cpu: int, name: str) -> str:
    try:
        return (TOPOLOGY / f"cpu{cpu}" / "topology" / name).read_text()
    except OSError:
        return ""
