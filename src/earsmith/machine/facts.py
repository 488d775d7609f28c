"""What is known about a machine, and what the rules make of it. Plain records, no probing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Level = Literal["ok", "note", "warning", "fatal"]
Container = Literal["apptainer", "kubernetes", "docker", "podman"]
Vendor = Literal["nvidia", "amd", "intel", "apple"]


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


@dataclass(frozen=True)
class Grant:
    """GPUs that the job was given on this node. `count` is None where only the fact is known."""

    count: int | None
    source: str


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int] | None = None
    memory_bytes: int = 0
    free_bytes: int | None = None  # Known only for a GPU that was tried.
    uuid: str = ""


@dataclass(frozen=True)
class Driver:
    """NVIDIA's driver, as far as it shows without PyTorch."""

    version: str = ""
    gpus: tuple[Gpu, ...] = ()
    reachable: bool = False  # Its library or nvidia-smi is here; a container may lack both.
    error: str = ""


@dataclass(frozen=True)
class Torch:
    version: str = ""  # Empty when PyTorch is absent, or cannot be imported.
    cuda: str = ""
    rocm: str = ""
    architectures: tuple[str, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    error: str = ""  # From the import, from starting CUDA, or from the first kernel.

    @property
    def has_working_gpu(self) -> bool:
        return bool(self.gpus) and not self.error


@dataclass(frozen=True)
class JobEnvironment:
    """Where this process runs, and what it was promised."""

    environment: Mapping[str, str] = field(default_factory=dict)
    grant: Grant | None = None
    container: Container | None = None
    vendors: frozenset[Vendor] = frozenset()  # Of the graphics hardware, whatever its driver.
    device_files: int = 0  # /dev/nvidia0 and its like
    local_rank: int = 0
    local_size: int = 1


@dataclass(frozen=True)
class Resources:
    cores: int
    machine_cores: int
    cpu_has_bf16: bool
    memory_bytes: int
    machine_memory_bytes: int
    address_space_bytes: int | None
    shared_memory_free_bytes: int | None
    folder: str
    folder_free_bytes: int
    folder_writable: bool


@dataclass(frozen=True)
class RankReport:
    """What one rank of a launched job tells the others."""

    rank: int
    host: str
    torch_version: str
    gpu: str | None  # The UUID of its working GPU.
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Reduction:
    backend: str
    byte_count: int = 0
    seconds: float = 0.0
    error: str = ""
