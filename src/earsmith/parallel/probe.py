"""Under a launcher: gather every rank's findings, and time an all-reduce between the ranks."""

import socket
import time
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

import torch
import torch.distributed

from earsmith.launch.topology import RankInfo
from earsmith.machine.facts import Finding, JobEnvironment, RankReport, Reduction, Torch
from earsmith.machine.grants import gpu_index
from earsmith.parallel.process_group import join_process_group

VALUE_COUNT = 8_000_000
REPEATS = 3
TIMEOUT = timedelta(seconds=60)


def probe_ranks(
    place: RankInfo, job: JobEnvironment, build: Torch, findings: list[Finding]
) -> tuple[list[RankReport], Reduction]:
    """Gather over gloo first, so that a rank with a broken GPU can report it and blocks no other.

    The all-reduce uses NCCL only if every rank has a working GPU of its own.
    """
    index = gpu_index(job, len(build.gpus)) if build.has_working_gpu else None
    gpu_uuid = None if index is None else build.gpus[index].uuid
    reports = [
        RankReport(place.rank, socket.gethostname(), build.version, gpu_uuid, tuple(findings))
    ]
    backend = "gloo"
    try:
        with join_process_group(place, Path.cwd()) as group:
            reports = [_report_from_json(fields) for fields in group.gather(asdict(reports[0]))]
            device = torch.device("cpu")
            if len({report.gpu_uuid for report in reports} - {None}) == len(reports):
                backend, device = "nccl", torch.device("cuda", index or 0)
            return reports, _time_all_reduce(device, backend, len(reports))
    except (RuntimeError, ValueError) as error:
        return reports, Reduction(backend, error=str(error).strip().partition("\n")[0])


def _report_from_json(fields: Any) -> RankReport:
    findings = tuple(Finding(**finding) for finding in fields["findings"])
    return RankReport(**{**fields, "findings": findings})


def _time_all_reduce(device: torch.device, backend: str, world_size: int) -> Reduction:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    group = (
        torch.distributed.new_group(backend=backend, timeout=TIMEOUT)
        if device.type == "cuda"
        else None
    )
    values = torch.empty(VALUE_COUNT, device=device)
    seconds, is_correct = [], True
    for _ in range(1 + REPEATS):  # The first one sets up the connections.
        values.fill_(1)
        started = time.perf_counter()
        torch.distributed.all_reduce(values, group=group, async_op=True).wait(TIMEOUT)
        values[0].item()  # Reading a value waits for the GPU to finish.
        seconds.append(time.perf_counter() - started)
        is_correct &= bool((values == world_size).all())
    error = "" if is_correct else "the sum came back wrong"
    return Reduction(backend, values.nbytes, median(seconds[1:]), error)
