"""The records that `probe` gathers about a machine, and the findings that the rules return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Level = Literal["ok", "note", "warning", "fatal"]
Container = Literal["apptainer", "kubernetes", "docker", "podman"]
Vendor = Literal["nvidia", "amd", "intel", "apple"]


@dataclass(frozen=True)
class Finding:
    """The result of one check. `fix` is empty if there is nothing to do."""

    check: str
    level: Level
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".strip()


@dataclass(frozen=True)
class Grant:
    """GPUs that the job was given on this node. `count` is None if the number is unknown."""

    count: int | None
    source: str  # The evidence to show the user, such as SLURM_GPUS_ON_NODE=2.


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int] | None = None
    memory_bytes: int = 0
    free_bytes: int | None = None  # Known only for a GPU that has run a test kernel.
    uuid: str = ""


@dataclass(frozen=True)
class Driver:
    """NVIDIA's driver, as /proc and nvidia-smi describe it."""

    version: str = ""
    gpus: tuple[Gpu, ...] = ()
    reachable: bool = False  # libcuda or nvidia-smi is present. A container may lack both.
    error: str = ""


@dataclass(frozen=True)
class Torch:
    """The installed build of PyTorch, and the GPUs that it sees."""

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
    """Where this process runs, and which GPUs its scheduler granted it."""

    environment: Mapping[str, str] = field(default_factory=dict)
    grant: Grant | None = None
    container: Container | None = None
    vendors: frozenset[Vendor] = frozenset()  # Of the graphics hardware, even without a driver.
    device_files: int = 0  # How many /dev/nvidiaN files exist.
    local_rank: int = 0
    local_size: int = 1


@dataclass(frozen=True)
class Resources:
    """`cores` and `memory_bytes` are this process's limits, and `machine_*` the totals."""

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
    gpu_uuid: str | None  # None if the rank has no working GPU.
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Reduction:
    """The size and duration of a timed all-reduce, or why it failed."""

    backend: str
    byte_count: int = 0
    seconds: float = 0.0
    error: str = ""
