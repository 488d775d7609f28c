"""Gathers facts from the environment, /proc, /sys, /dev, nvidia-smi and PyTorch.

Any of them may be absent or broken. The `*_rules` modules judge what is found.
"""

import ctypes
import os
import platform
import re
import resource
import shutil
import subprocess
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from earsmith.machine.cores import usable_cores, usable_memory
from earsmith.machine.facts import Container, Driver, Gpu, JobEnvironment, Resources, Torch, Vendor
from earsmith.machine.grants import gpu_index, read_grant

ROOT = Path("/")
SMI_TIMEOUT_SECONDS = 10.0
_PCI_VENDORS: dict[str, Vendor] = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}
_PCI_DISPLAY, _PCI_ACCELERATOR = "0x03", "0x12"


def read_job(local_rank: int = 0, local_size: int = 1) -> JobEnvironment:
    environment = dict(os.environ)
    device_files = len(list((ROOT / "dev").glob("nvidia[0-9]*")))
    return JobEnvironment(
        environment=environment,
        grant=read_grant(environment, device_files),
        container=_detect_container(environment),
        vendors=_graphics_vendors(),
        device_files=device_files,
        local_rank=local_rank,
        local_size=local_size,
    )


def _detect_container(environment: Mapping[str, str]) -> Container | None:
    # Apptainer comes first: an image converted from Docker may still hold /.dockerenv.
    if environment.keys() & {"APPTAINER_CONTAINER", "SINGULARITY_CONTAINER"}:
        return "apptainer"
    if (ROOT / ".singularity.d").exists():
        return "apptainer"
    if "KUBERNETES_SERVICE_HOST" in environment:
        return "kubernetes"
    if (ROOT / "run/.containerenv").exists():
        return "podman"
    return "docker" if (ROOT / ".dockerenv").exists() else None


def _graphics_vendors() -> frozenset[Vendor]:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return frozenset({"apple"})
    vendors: set[Vendor] = set()
    for device in (ROOT / "sys/bus/pci/devices").glob("*"):
        vendor = _PCI_VENDORS.get(_read_or_empty(device / "vendor"))
        pci_class = _read_or_empty(device / "class")[:4]
        if vendor and (
            pci_class == _PCI_DISPLAY or (pci_class, vendor) == (_PCI_ACCELERATOR, "amd")
        ):
            vendors.add(vendor)
    return frozenset(vendors)


def read_driver() -> Driver:
    # The kernel module shows in /proc even in a container that lacks the driver's libraries.
    loaded = re.search(r"\s(\d{3,}\.[\d.]+)\s", _read_or_empty(ROOT / "proc/driver/nvidia/version"))
    version = loaded[1] if loaded else ""
    program = shutil.which("nvidia-smi")
    if program is None:
        return Driver(version, reachable=_has_cuda_library())
    fields = ["name", "driver_version", "memory.total", "compute_cap"]
    output, error = _query_smi(program, fields)
    if "compute_cap" in error:  # Older drivers do not know this field.
        output, error = _query_smi(program, fields[:-1])
    gpus = []
    for line in filter(str.strip, output.splitlines()):
        name, driver, mebibytes, capability = [*map(str.strip, line.split(",")), "", "", ""][:4]
        parts = re.fullmatch(r"(\d+)\.(\d+)", capability)
        memory_bytes = int(mebibytes) * 2**20 if mebibytes.isdecimal() else 0
        gpus.append(Gpu(name, (int(parts[1]), int(parts[2])) if parts else None, memory_bytes))
        version = driver if re.fullmatch(r"\d+\.[\d.]+", driver) else version
    return Driver(version, tuple(gpus), reachable=True, error=error)


def _query_smi(program: str, fields: list[str]) -> tuple[str, str]:
    """Return (output, error), of which one is empty."""
    command = [program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except OSError as error:
        return "", str(error)
    try:
        output, stderr = process.communicate(timeout=SMI_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()  # Do not wait for it: a process that is stuck in the driver never dies.
        return "", f"no answer in {SMI_TIMEOUT_SECONDS:g} s"
    if process.returncode:
        first_line = f"{output}\n{stderr}".strip().partition("\n")[0]
        return "", first_line or f"exit status {process.returncode}"
    return output, ""


def _has_cuda_library() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def read_torch(job: JobEnvironment, *, try_all_gpus: bool = False) -> Torch:
    """Describe the build, list its GPUs, and run a kernel on this rank's GPU or on all of them.

    PyTorch calls a GPU available even if the build has no code for it, or if another process has
    exclusive use of it. Only running a kernel shows whether it works.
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
            gpus = [_describe_gpu(index) for index in range(torch.cuda.device_count())]
            for index, gpu in enumerate(gpus):
                if try_all_gpus or index == gpu_index(job, len(gpus)):
                    gpus[index] = replace(gpu, free_bytes=_run_kernel(index))
        except Exception as error:
            build = replace(build, error=_first_line(error))
    return replace(build, gpus=tuple(gpus))


def _describe_gpu(index: int) -> Gpu:
    import torch

    gpu = torch.cuda.get_device_properties(index)
    return Gpu(gpu.name, (gpu.major, gpu.minor), gpu.total_memory, uuid=str(gpu.uuid))


def _run_kernel(index: int) -> int:
    """Compute on a GPU, and return its free bytes."""
    import torch

    torch.ones(8, device=torch.device("cuda", index)).sum().item()
    return torch.cuda.mem_get_info(index)[0]


def _first_line(error: object) -> str:
    line = str(error).strip().partition("\n")[0].partition(" (Triggered internally")[0]
    return line.rstrip(".") or type(error).__name__


def read_resources(folder: Path) -> Resources:
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    return Resources(
        cores=usable_cores(),
        machine_cores=os.cpu_count() or 1,
        cpu_has_bf16=cpu_has_bf16(),
        memory_bytes=usable_memory(),
        machine_memory_bytes=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        address_space_bytes=None if address_space == resource.RLIM_INFINITY else address_space,
        shared_memory_free_bytes=read_shared_memory_free_bytes(),
        folder=str(folder),
        folder_free_bytes=shutil.disk_usage(folder).free,
        folder_writable=os.access(folder, os.W_OK),
    )


def cpu_has_bf16() -> bool:
    return bool(re.search(r"\b(amx_|avx512_)?bf16\b", _read_or_empty(ROOT / "proc/cpuinfo")))


def read_shared_memory_free_bytes() -> int | None:
    try:
        return shutil.disk_usage(ROOT / "dev/shm").free
    except OSError:
        return None


def _read_or_empty(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
