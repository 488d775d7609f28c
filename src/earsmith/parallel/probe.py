"""Under a launcher: gather every rank's findings, and time an all-reduce between the ranks."""

import socket
import time
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from statistics import median

import torch
import torch.distributed

from earsmith.launch.topology import RankInfo
from earsmith.machine.facts import Finding, JobEnvironment, RankReport, Reduction, Torch
from earsmith.machine.grants import gpu_index
from earsmith.parallel.process_group import join_process_group

VALUES = 8_000_000
REPEATS = 3
PATIENCE = timedelta(seconds=60)


def meet(
    place: RankInfo, job: JobEnvironment, build: Torch, findings: list[Finding]
) -> tuple[list[RankReport], Reduction]:
    """The ranks meet on the CPU first, so that one with a broken GPU is heard and hangs nobody."""
    index = gpu_index(job, len(build.gpus)) if build.has_working_gpu else None
    gpu = None if index is None else build.gpus[index].uuid
    ranks = [RankReport(place.rank, socket.gethostname(), build.version, gpu, tuple(findings))]
    backend = "gloo"
    try:
        with join_process_group(place, Path.cwd()) as group:
            ranks = [
                RankReport(
                    **{**told, "findings": tuple(Finding(**one) for one in told["findings"])}
                )
                for told in group.gather(asdict(ranks[0]))
            ]
            device = torch.device("cpu")
            if len({rank.gpu for rank in ranks} - {None}) == len(ranks):
                backend, device = "nccl", torch.device("cuda", index or 0)
            return ranks, _time_all_reduce(device, backend, len(ranks))
    except (RuntimeError, ValueError) as error:
        return ranks, Reduction(backend, error=str(error).strip().partition("\n")[0])


def _time_all_reduce(device: torch.device, backend: str, ranks: int) -> Reduction:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    group = (
        torch.distributed.new_group(backend=backend, timeout=PATIENCE)
        if device.type == "cuda"
        else None
    )
    values = torch.empty(VALUES, device=device)
    seconds, right = [], True
    for _ in range(1 + REPEATS):  # The first one sets up the connections.
        values.fill_(1)
        started = time.perf_counter()
        torch.distributed.all_reduce(values, group=group, async_op=True).wait(PATIENCE)
        values[0].item()  # Waits for the GPU.
        seconds.append(time.perf_counter() - started)
        right &= bool((values == ranks).all())
    error = "" if right else "the sum came back wrong"
    return Reduction(backend, values.nbytes, median(seconds[1:]), error)
