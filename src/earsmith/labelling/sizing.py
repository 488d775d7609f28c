"""How many workers a machine runs, and which cores or GPU each of them gets."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from earsmith.audio.ffmpeg import stated_seconds
from earsmith.hub import is_cached
from earsmith.inference.loading import ModelSource, load_model
from earsmith.machine.cores import usable_cores, usable_memory
from earsmith.runs.model import is_export
from earsmith.settings.run import ExecutionSettings

# With less audio than this, a worker takes longer to load its model than it saves.
LEAST_WORKER_SECONDS = 240
# A worker's memory: its libraries and a batch, and then a multiple of its models' files.
WORKER_BYTES, BYTES_PER_WEIGHT_BYTE = 1_200_000_000, 3
_MEMORY_SHARE = 0.8
# Workers never wait for each other, but the threads of one do. So n threads count as n ** this.
_THREAD_EXPONENT = 0.7
_SAMPLED_RECORDINGS = 64
_PCM_BYTES_PER_SECOND = 32_000


def estimated_seconds(recordings: Sequence[Path]) -> float:
    """The length of all of them, from their sizes and the headers of a sample."""
    sizes = sorted((byte_count(path), path) for path in recordings)
    sample = sizes[:: -max(len(sizes) // _SAMPLED_RECORDINGS, 1)]
    known = {path: (size, seconds) for size, path in sample if (seconds := stated_seconds(path))}
    seconds = sum(seconds for _, seconds in known.values())
    rate = sum(size for size, _ in known.values()) / seconds if known else _PCM_BYTES_PER_SECOND
    return sum(size for size, _ in sizes) / rate


def byte_count(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def cpu_workers(cores: int, memory_bytes: int, weight_bytes: int, most: int) -> int:
    """One for each core. If fewer fit in memory, a number that leaves few cores without work."""
    fitting = _MEMORY_SHARE * memory_bytes // (WORKER_BYTES + BYTES_PER_WEIGHT_BYTE * weight_bytes)
    counts = range(1, max(min(cores, int(fitting), most), 1) + 1)
    return max(counts, key=lambda count: count * (cores // count) ** _THREAD_EXPONENT)


@dataclass(frozen=True)
class Machine:
    models: list[ModelSource]
    execution: ExecutionSettings

    def count_workers(self, seconds: float) -> int:
        """For this machine's part of the audio."""
        if self.execution.procs:
            return self.execution.procs
        if (most := int(seconds // LEAST_WORKER_SECONDS)) <= 1:
            return 1
        if gpus := self.gpus():
            return min(len(gpus), most)
        weight_bytes = sum(map(_weight_bytes, self.models))
        return cpu_workers(usable_cores(), usable_memory(), weight_bytes, most)

    def gpus(self) -> list[str]:
        """As CUDA_VISIBLE_DEVICES names them. A submitted job uses only those that it asked for."""
        only_exports = all(model.folder and is_export(model.folder) for model in self.models)
        if self.execution.device == "cpu" or only_exports or not find_spec("torch"):
            return []
        if "EARSMITH_GPUS" in os.environ:
            count = int(os.environ["EARSMITH_GPUS"])
        else:
            import torch

            count = torch.cuda.device_count()
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        return list(map(str, range(count))) if listed is None else listed.split(",")[:count]

    def environments(self, workers: int) -> list[dict[str, str]]:
        """The variables with which each worker takes its part of the machine for the whole."""
        cores, gpus = usable_cores(), self.gpus()
        environments = []
        for index in range(workers):
            own_cores = max(cores // workers + (index < cores % workers), 1)
            environment = {"EARSMITH_CORES": str(own_cores), "OMP_NUM_THREADS": str(own_cores)}
            if gpus:
                gpu = gpus[index % len(gpus)].strip()
                environment |= {"CUDA_VISIBLE_DEVICES": gpu, "EARSMITH_GPUS": "1"}
            environments.append(environment)
        return environments


def _weight_bytes(model: ModelSource) -> int:
    """A model of the Hub is fetched for this. A folder may hold its weights in two formats."""
    folder = model.folder or Path(model.name)
    if not folder.is_dir():
        from huggingface_hub import try_to_load_from_cache

        if not is_cached(model.name):
            load_model(model, "cpu")
        folder = Path(str(try_to_load_from_cache(model.name, "config.json"))).parent
    patterns = ("*.safetensors", "*.bin", "*.onnx*")
    return max(sum(map(byte_count, folder.glob(pattern))) for pattern in patterns)
