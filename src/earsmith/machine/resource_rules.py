"""Pure rules about cores, threads, precision, memory and disk."""

from collections.abc import Iterator

from earsmith.console import size
from earsmith.machine.facts import Finding, JobEnvironment, Resources, Torch
from earsmith.machine.grants import is_scheduled

MIN_CORES_PER_GPU = 4
MIN_BYTES_PER_PROCESS = 1_500_000_000
MIN_SHARED_MEMORY_BYTES = 500_000_000
MIN_DISK_BYTES = 5_000_000_000
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def judge_resources(job: JobEnvironment, torch: Torch, resources: Resources) -> Iterator[Finding]:
    gpus = max(len(torch.gpus), job.local_size) if torch.has_working_gpu else 0
    yield judge_cores(job, resources, gpus)
    yield from judge_threads(job, resources)
    yield judge_precision(torch, resources)
    yield from judge_memory(job, resources, gpus)
    yield judge_shared_memory(job, resources.shared_memory_free_bytes, gpus)
    yield judge_disk(resources)


def judge_cores(job: JobEnvironment, resources: Resources, gpus: int) -> Finding:
    cores = resources.cores
    message = f"{cores} of the machine's {resources.machine_cores} cores can be used"
    fix = "Raise the container's CPU limit, or loosen taskset or mpirun's binding (--bind-to none)."
    if is_scheduled(job):
        fix = "Ask for more: --cpus-per-node in earsmith, --cpus-per-task in Slurm, ncpus in PBS."
    elif cores == resources.machine_cores:
        fix = "Use fewer processes, or a machine with more cores."
    processes = _processes_sharing_cores(job, resources)
    if cores < processes:
        return Finding("cores", "warning", f"{message}, for {processes} processes.", fix)
    if cores < MIN_CORES_PER_GPU * min(gpus, gpus if job.local_size == 1 else processes):
        message += f". With fewer than {MIN_CORES_PER_GPU} each, a GPU may wait for its audio."
        return Finding("cores", "warning", message, fix)
    if cores == 1 < resources.machine_cores and job.local_size == 1:
        return Finding("cores", "warning", f"{message}.", fix)
    return Finding("cores", "ok", f"{message}.")


def _processes_sharing_cores(job: JobEnvironment, resources: Resources) -> int:
    """If a launcher binds each rank to its own cores, those are all that the rank can see."""
    return job.local_size if resources.cores == resources.machine_cores else 1


def judge_threads(job: JobEnvironment, resources: Resources) -> Iterator[Finding]:
    share = max(resources.cores // _processes_sharing_cores(job, resources), 1)
    for name in THREAD_VARIABLES:
        value = job.environment.get(name, "").partition(",")[0].strip()  # OpenMP allows a list.
        if value and not (value.isdecimal() and 0 < int(value) <= share):
            message = f"{name}={value} does not suit the {share} core(s) that a process has."
            yield Finding("threads", "warning", message, f"Run: unset {name}")


def judge_precision(torch: Torch, resources: Resources) -> Finding:
    if not torch.has_working_gpu:
        has = "has" if resources.cpu_has_bf16 else "has no"
        return Finding("bf16", "ok", f"The CPU {has} bf16 instructions.")
    without_bf16 = [gpu for gpu in torch.gpus if gpu.capability and gpu.capability < (8, 0)]
    if without_bf16 and not torch.rocm:
        message = f"The {without_bf16[0].name} has no bf16, and fp16 overflows more easily."
        return Finding("bf16", "note", message, "If many steps are skipped, train in fp32.")
    return Finding("bf16", "ok", "The GPU has bf16.")


def judge_memory(job: JobEnvironment, resources: Resources, gpus: int) -> Iterator[Finding]:
    message = f"{size(resources.memory_bytes)} of memory can be used"
    fix = "Use fewer processes, or a machine with more memory."
    if resources.memory_bytes < resources.machine_memory_bytes:
        message += f", of the machine's {size(resources.machine_memory_bytes)}"
        fix = "Raise the limit: --memory with `earsmith train --on` or Docker, --mem in Slurm."
    processes = max(job.local_size, gpus)
    if resources.memory_bytes < processes * MIN_BYTES_PER_PROCESS:
        message += f". Allow {size(MIN_BYTES_PER_PROCESS)} for each of {processes} process(es)."
        yield Finding("memory", "warning", message, fix)
    else:
        yield Finding("memory", "ok", f"{message}.")
    if resources.address_space_bytes is not None:
        message = (
            f"Address space is limited to {size(resources.address_space_bytes)}. PyTorch and CUDA "
            "reserve far more than they use, and may fail while memory is free."
        )
        fix = "Run `ulimit -v unlimited`; in PBS, ask for mem and leave out vmem."
        yield Finding("memory", "warning", message, fix)


def judge_shared_memory(job: JobEnvironment, free_bytes: int | None, gpus: int) -> Finding:
    """Only NCCL uses /dev/shm, between the GPUs of one node: audio is loaded by threads."""
    state = "is absent" if free_bytes is None else f"has {size(free_bytes)} free"
    if (free_bytes or 0) >= MIN_SHARED_MEMORY_BYTES:
        return Finding("shared-memory", "ok", f"/dev/shm {state}.")
    if gpus < 2 or job.environment.get("NCCL_SHM_DISABLE") == "1":
        return Finding("shared-memory", "ok", f"/dev/shm {state}; training here does not use it.")
    fixes = {
        "kubernetes": "Mount an emptyDir with `medium: Memory` at /dev/shm",
        "docker": "Start the container with --shm-size=1g",
        "podman": "Start the container with --shm-size=1g",
    }
    fix = fixes.get(job.container or "", "Clear or enlarge /dev/shm")
    message = f"/dev/shm {state}. NCCL may need more to join {gpus} GPUs, and fail."
    return Finding("shared-memory", "warning", message, f"{fix}, or set NCCL_SHM_DISABLE=1.")


def judge_disk(resources: Resources) -> Finding:
    fix = "Give -o a folder on another disk, such as the cluster's scratch space."
    if not resources.folder_writable:
        return Finding("disk", "warning", f"{resources.folder} cannot be written to.", fix)
    message = f"{size(resources.folder_free_bytes)} free in {resources.folder}."
    if resources.folder_free_bytes < MIN_DISK_BYTES:
        message += " A store is about as large as its compressed corpus, and checkpoints add to it."
        return Finding("disk", "warning", message, fix)
    return Finding("disk", "ok", message)
