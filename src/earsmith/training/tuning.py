"""Threads, precision and the allocator, set from the hardware that this process really has."""

import ctypes
import os
import platform
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from earsmith.errors import UserError
from earsmith.machine.cores import usable_cores
from earsmith.machine.probe import cpu_has_bf16
from earsmith.settings.run import Settings

# On a CPU, the smallest models gain nothing from bf16. Small ones take it only under a budget:
# with a fixed number of steps they stay in fp32, which gives the same result on any ranks.
CPU_BF16_PARAMETERS, BUDGETED_BF16_PARAMETERS = 3_000_000, 500_000
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def own_cores() -> dict[str, Any]:
    """What `share_of_cores` needs to know of each rank."""
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
    host = socket.gethostname()
    machine = BOOT_ID.read_text() if BOOT_ID.exists() else host
    return {"host": host, "machine": machine, "allowed": allowed, "usable": usable_cores()}


def share_of_cores(own: dict[str, Any], ranks: list[dict[str, Any]]) -> float:
    """Ranks share the cores that they may all run on, and those of one host share its grant.

    Containers on one machine have host names and grants of their own, but not cores.
    """
    rivals = [
        other
        for other in ranks
        if other["machine"] == own["machine"]
        and not set(other["allowed"]).isdisjoint(own["allowed"])
    ]
    on_host = sum(other["host"] == own["host"] for other in rivals)
    return float(
        min(own["usable"] / on_host, max(len(own["allowed"]), own["usable"]) / len(rivals))
    )


@contextmanager
def tuned(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_flush_denormal(True)  # First, since new threads inherit it.
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), _keeping_memory():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@contextmanager
def _keeping_memory() -> Iterator[None]:
    """glibc gives each step's large tensors back to the kernel, which must fault them in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, 65_536)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


def choose_precision(settings: Settings, device: torch.device, parameters: int) -> torch.dtype:
    asked = settings.execution.precision
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if asked == "bf16" and not has_bf16:
            raise UserError("This GPU has no bf16. Set execution.precision to auto, fp16 or fp32.")
        has_fp16 = torch.cuda.get_device_capability(device) >= (7, 0)
        auto = "bf16" if has_bf16 else "fp16" if has_fp16 else "fp32"
    else:
        least = BUDGETED_BF16_PARAMETERS if settings.length.budget else CPU_BF16_PARAMETERS
        auto = "bf16" if parameters >= least and cpu_has_bf16() else "fp32"
    kinds = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
    return kinds[auto if asked == "auto" else asked]
