"""Gathers facts from PyTorch, which may be absent or broken. It judges nothing."""

import warnings
from dataclasses import replace
from importlib.util import find_spec

from earsmith.machine.facts import Gpu, JobEnvironment, Torch
from earsmith.machine.grants import gpu_index


def read_torch(job: JobEnvironment, *, try_all: bool = False) -> Torch:
    """List the GPUs, and run a kernel on this rank's, or on all.

    PyTorch calls a GPU available although its build has no code for it, or another process holds
    it alone. Only a kernel tells.
    """
    if find_spec("torch") is None:
        return Torch()
    try:
        import torch

        build = Torch(str(torch.__version__), torch.version.cuda or "", torch.version.hip or "")
    except Exception as error:  # A broken install raises anything from ImportError to ValueError.
        return Torch(error=_first_line(error))
    gpus: list[Gpu] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # A warning is how PyTorch says why CUDA did not start.
        try:
            if not torch.cuda.is_available():
                return replace(build, error=_first_line(caught[0].message) if caught else "")
            build = replace(build, architectures=tuple(torch.cuda.get_arch_list()))
            gpus = [_describe(index) for index in range(torch.cuda.device_count())]
            for index, gpu in enumerate(gpus):
                if try_all or index == gpu_index(job, len(gpus)):
                    gpus[index] = replace(gpu, free_bytes=_run_kernel(index))
        except Exception as error:
            build = replace(build, error=_first_line(error))
    return replace(build, gpus=tuple(gpus))


def _describe(index: int) -> Gpu:
    import torch

    found = torch.cuda.get_device_properties(index)
    return Gpu(found.name, (found.major, found.minor), found.total_memory, uuid=str(found.uuid))


def _run_kernel(index: int) -> int:
    """Compute on a GPU, and return its free bytes."""
    import torch

    torch.ones(8, device=torch.device("cuda", index)).sum().item()
    return torch.cuda.mem_get_info(index)[0]


def _first_line(error: object) -> str:
    line = str(error).strip().partition("\n")[0].partition(" (Triggered internally")[0]
    return line.rstrip(".") or type(error).__name__
