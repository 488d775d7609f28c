"""Choosing the device, with the GPU checks of `doctor`, so that a fault shows before training."""

from typing import TYPE_CHECKING, Literal

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.machine.gpu_rules import judge_missing_gpu, judge_working_gpus
from earsmith.machine.grants import gpu_index
from earsmith.machine.probe import read_driver, read_job, read_shared_memory_free_bytes, read_torch
from earsmith.machine.resource_rules import judge_shared_memory

if TYPE_CHECKING:
    import torch


def choose_device(
    requested: Literal["auto", "cpu", "cuda"], local_rank: int = 0, local_size: int = 1
) -> "torch.device":
    """This rank's device. A job that was given a GPU fails rather than fall back to the CPU."""
    import torch

    if requested == "cpu":
        return torch.device("cpu")
    job = read_job(local_rank, local_size)
    build = read_torch(job)
    if build.has_working_gpu:
        shared_memory = judge_shared_memory(job, read_shared_memory_free_bytes(), local_size)
        findings = [*judge_working_gpus(job, build), shared_memory]
    else:
        cuda_requested = requested == "cuda"
        findings = [judge_missing_gpu(job, build, read_driver(), cuda_requested=cuda_requested)]
    for finding in findings:
        if finding.level == "fatal":
            raise UserError(f"{finding}\nTo train on the CPU instead, use --device cpu.")
        if finding.level == "warning" and (local_rank == 0 or finding.check == "gpu-memory"):
            on_cpu = "\nTRAINING ON THE CPU. --device cpu silences this warning."
            warn(f"{finding}{'' if build.has_working_gpu else on_cpu}")
    if not build.has_working_gpu:
        return torch.device("cpu")
    return torch.device("cuda", gpu_index(job, len(build.gpus)) or 0)
