"""Gathers facts from the environment, /proc, /sys, /dev and nvidia-smi. It judges nothing."""

import ctypes
import os
import platform
import re
import resource
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from earsmith.machine.cores import usable_cores, usable_memory
from earsmith.machine.facts import Container, Driver, Gpu, JobEnvironment, Resources, Vendor
from earsmith.machine.grants import read_grant

ROOT = Path("/")
SMI_SECONDS = 10.0
_PCI_VENDORS: dict[str, Vendor] = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}
_PCI_DISPLAY, _PCI_ACCELERATOR = "0x03", "0x12"


def read_job(local_rank: int = 0, local_size: int = 1) -> JobEnvironment:
    environment = dict(os.environ)
    device_files = len(list((ROOT / "dev").glob("nvidia[0-9]*")))
    return JobEnvironment(
        environment=environment,
        grant=read_grant(environment, device_files),
        container=_container(environment),
        vendors=_vendors(),
        device_files=device_files,
        local_rank=local_rank,
        local_size=local_size,
    )


def _container(environment: Mapping[str, str]) -> Container | None:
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


def _vendors() -> frozenset[Vendor]:
    if (platform.system(), platform.machine()) == ("Darwin", "arm64"):
        return frozenset({"apple"})
    found: set[Vendor] = set()
    for device in (ROOT / "sys/bus/pci/devices").glob("*"):
        vendor, kind = _PCI_VENDORS.get(_read(device / "vendor")), _read(device / "class")[:4]
        if vendor and (kind == _PCI_DISPLAY or (kind, vendor) == (_PCI_ACCELERATOR, "amd")):
            found.add(vendor)
    return frozenset(found)


def read_driver() -> Driver:
    # The kernel's module shows in /proc even in a container that was given none of its libraries.
    loaded = re.search(r"\s(\d{3,}\.[\d.]+)\s", _read(ROOT / "proc/driver/nvidia/version"))
    version = loaded[1] if loaded else ""
    program = shutil.which("nvidia-smi")
    if program is None:
        return Driver(version, reachable=_has_cuda_library())
    fields = ["name", "driver_version", "memory.total", "compute_cap"]
    output, error = _query(program, fields)
    if "compute_cap" in error:  # Older drivers do not know this field.
        output, error = _query(program, fields[:-1])
    gpus = []
    for line in filter(str.strip, output.splitlines()):
        name, driver, mebibytes, capability = [*map(str.strip, line.split(",")), "", "", ""][:4]
        parts = re.fullmatch(r"(\d+)\.(\d+)", capability)
        memory_bytes = int(mebibytes) * 2**20 if mebibytes.isdecimal() else 0
        gpus.append(Gpu(name, (int(parts[1]), int(parts[2])) if parts else None, memory_bytes))
        version = driver if re.fullmatch(r"\d+\.[\d.]+", driver) else version
    return Driver(version, tuple(gpus), reachable=True, error=error)


def _query(program: str, fields: list[str]) -> tuple[str, str]:
    """The output of nvidia-smi, or else why there is none."""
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
        output, complaint = process.communicate(timeout=SMI_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()  # And no wait: a process that is stuck in the driver does not die.
        return "", f"no answer in {SMI_SECONDS:g} s"
    if process.returncode:
        said = f"{output}\n{complaint}".strip().partition("\n")[0]
        return "", said or f"exit status {process.returncode}"
    return output, ""


def _has_cuda_library() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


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
    return bool(re.search(r"\b(amx_|avx512_)?bf16\b", _read(ROOT / "proc/cpuinfo")))


def read_shared_memory_free_bytes() -> int | None:
    try:
        return shutil.disk_usage(ROOT / "dev/shm").free
    except OSError:
        return None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
