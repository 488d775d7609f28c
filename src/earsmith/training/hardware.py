"""Each rank's device, threads, precision and allocator, from the hardware that it really has."""

import math
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

import torch

from earsmith.errors import EXIT_USER, UserError
from earsmith.launch.topology import with_layout
from earsmith.machine.allocator import keeping_memory
from earsmith.machine.cores import usable_cores, usable_memory
from earsmith.machine.device import choose_device
from earsmith.machine.facts import RankReport
from earsmith.machine.network_rules import judge_ranks
from earsmith.machine.probe import cpu_has_bf16
from earsmith.settings.run import ExecutionSettings
from earsmith.training.job import Job

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# On a CPU, a smaller model gains nothing from bf16.
CPU_BF16_PARAMETERS = 500_000
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    """The device of this rank."""
    gpus: int
    """Counted over all nodes."""
    cores: int
    """Counted over all nodes."""
    ranks: int = 1
    memory_bytes: float = math.inf
    """Of the rank's GPU, or its share of the machine's."""


class RankCores(TypedDict):
    host: str
    machine: str
    """The same for all containers on one machine."""
    allowed: list[int]
    """The CPUs that the rank may run on."""
    usable: int
    """How many of them its host was granted."""


def set_up_hardware(job: Job) -> Hardware:
    """Choose this rank's device and threads. A fault on any rank stops them all."""
    execution, group = job.request.settings.execution, job.group
    group.info = with_layout(group.info, group.gather)
    try:
        device = _agree_on_device(job)
    except UserError as error:
        if group.is_first and not job.run.state_if_sound():  # A batch job may leave no other trace.
            job.run.path.mkdir(parents=True, exist_ok=True)
            job.run.record("failed", str(error), exit_status=EXIT_USER)
        raise
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ranks: list[RankCores] = group.gather(_own_cores())
    shares = [share_of_cores(rank, ranks) for rank in ranks]
    job.cleanup.enter_context(
        training_process(execution.threads or max(int(shares[group.rank]), 1))
    )
    gpus = group.size * (device.type == "cuda")
    memory = usable_memory() / group.info.local_size
    memory = torch.cuda.get_device_properties(device).total_memory if gpus else memory
    return Hardware(device, gpus, max(round(sum(shares)), 1), group.size, memory)


def _agree_on_device(job: Job) -> torch.device:
    group, device, fault = job.group, torch.device("cpu"), None
    try:
        requested = job.request.settings.execution.device
        device = choose_device(requested, group.info.local_rank, group.info.local_size)
    except UserError as error:
        fault = str(error) if group.size == 1 else f"{job.rank_name}: {error}"
    host, gpu = socket.gethostname(), None
    if device.type == "cuda":  # Host and index tell GPUs apart even if a driver repeats a UUID.
        gpu = f"{host}/{device.index}/{torch.cuda.get_device_properties(device).uuid}"
    answers = group.gather([fault, host, str(torch.__version__), gpu])
    if fault := next((answer[0] for answer in answers if answer[0]), None):
        raise UserError(fault)
    reports = [RankReport(rank, *answer[1:]) for rank, answer in enumerate(answers)]
    for finding in judge_ranks(reports):
        if finding.level == "fatal":
            raise UserError(str(finding))
    return device


def _own_cores() -> RankCores:
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else [0]
    host = socket.gethostname()
    machine = BOOT_ID.read_text() if BOOT_ID.exists() else host
    return {"host": host, "machine": machine, "allowed": allowed, "usable": usable_cores()}


def share_of_cores(own: RankCores, ranks: list[RankCores]) -> float:
    """Ranks share the cores that they may all run on, and those of one host share its grant.

    Containers on one machine have host names and grants of their own, but not cores.
    """
    sharers = [
        other
        for other in ranks
        if other["machine"] == own["machine"]
        and not set(other["allowed"]).isdisjoint(own["allowed"])
    ]
    on_host = sum(other["host"] == own["host"] for other in sharers)
    return float(
        min(own["usable"] / on_host, max(len(own["allowed"]), own["usable"]) / len(sharers))
    )


@contextmanager
def training_process(threads: int) -> Iterator[None]:
    """Set the process up for training, and put back what the caller had afterwards."""
    before = torch.get_num_threads()
    torch.set_flush_denormal(True)  # First, since new threads inherit it.
    torch.set_num_threads(threads)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), keeping_memory():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


def choose_precision(execution: ExecutionSettings, device: torch.device, parameters: int) -> str:
    """A key of `PRECISIONS`."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        if execution.precision == "bf16" and not has_bf16:
            raise UserError("This GPU has no bf16. Set execution.precision to auto, fp16 or fp32.")
        has_fp16 = torch.cuda.get_device_capability(device) >= (7, 0)
        fastest = "bf16" if has_bf16 else "fp16" if has_fp16 else "fp32"
    else:
        fastest = "bf16" if parameters >= CPU_BF16_PARAMETERS and cpu_has_bf16() else "fp32"
    return fastest if execution.precision == "auto" else execution.precision
