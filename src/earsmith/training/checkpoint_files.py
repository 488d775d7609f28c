"""Checkpoints on disk. Each takes its name only when whole, and any number of ranks can read it.

A replicated run writes one safetensors file. A sharded run writes a folder of them, through
`torch.distributed.checkpoint`, and a manifest with their checksums. Neither holds a pickle.
"""

import re
import shutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, JsonObject, remove
from earsmith.models.tensors import (
    DamagedError,
    Layout,
    each_tensor,
    read_layout,
    read_metadata,
    write_tensors,
)
from earsmith.parallel.shards import local, own_rows
from earsmith.runs.folder import Run
from earsmith.runs.tensor_files import CHECKPOINT_VERSION, MANIFEST, check_checkpoint, file_crc

SHARDED_SUFFIX = ".sharded"
_NAME = re.compile(r"step-(\d+)\.(?:safetensors|sharded)")
# PyTorch builds each file in memory before it writes it.
_SHARD_FILE_BYTES = 1 << 26


def step_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.safetensors"


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def saved_steps(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted((path for path in folder.glob("*") if _NAME.fullmatch(path.name)), key=step_of)


def delete(path: Path) -> None:
    """A folder loses its name first, so that no checkpoint is ever half deleted."""
    if not path.is_dir():
        remove(path)
    else:
        doomed = path.with_name(f".{path.name}.old{PARTIAL_SUFFIX}")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.replace(doomed), ignore_errors=True)


def prune(folder: Path, step: int, keep: int) -> None:
    """Keep the checkpoint of `step`, and sound ones before it up to `keep` in all."""
    older = [path for path in saved_steps(folder) if step_of(path) < step]
    room = keep - 1
    while len(older) > room > 0:
        try:
            check_checkpoint(path := older.pop())
            room -= 1
        except DamagedError as error:
            warn(f"{path} is damaged ({error}), and is deleted.")
            delete(path)
    for path in [] if room else older:
        delete(path)


def newest_sound(run: Run, *, is_needed: bool) -> Path | None:
    """Damaged newer ones are dropped. None if there is none at all, unless one `is_needed`."""
    damaged: dict[Path, DamagedError] = {}
    for path in reversed(saved_steps(run.checkpoints)):
        try:
            check_checkpoint(path)
        except DamagedError as error:
            damaged[path] = error
            continue
        for lost, cause in damaged.items():
            step = step_of(path)
            warn(f"{lost} is damaged ({cause}), so the run goes back to step {step:,}.")
            delete(lost)
        if not damaged and (step := run.state_if_sound().get("step", 0)) > step_of(path):
            warn(f"The checkpoint of step {step:,} is missing, so the run goes back to {path}.")
        return path
    if damaged or is_needed:
        causes = "".join(f" {path.name} is damaged ({cause})." for path, cause in damaged.items())
        raise UserError(
            f"{run.checkpoints} holds no sound checkpoint.{causes} Restore one from a copy, or "
            f"{run.start_anew}."
        )
    return None


def write_whole(
    folder: Path, step: int, tensors: Mapping[str, Tensor], records: JsonObject
) -> Path:
    """`records` go into its metadata."""
    folder.mkdir(exist_ok=True)
    metadata = {"version": CHECKPOINT_VERSION, **records}
    write_tensors(path := step_file(folder, step), tensors, metadata)
    delete(path.with_suffix(SHARDED_SUFFIX))
    return path


def write_sharded(
    folder: Path, step: int, tensors: Mapping[str, Tensor], records: JsonObject, group: Any
) -> Path:
    """Every rank must call this, with a gloo `group` that nothing else uses meanwhile."""
    from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageWriter
    from torch.distributed.checkpoint.state_dict_saver import save

    path, rank = step_file(folder, step).with_suffix(SHARDED_SUFFIX), group.rank()
    partial = path.with_name(f".{path.name}{PARTIAL_SUFFIX}")
    files, total = {}, 0
    for name, tensor in tensors.items():
        files[name], total = 1 + total // _SHARD_FILE_BYTES, total + local(tensor).nbytes
    writer = HuggingFaceStorageWriter(str(partial), files, save_distributed=True)
    with _plain_errors(path):
        save(dict(tensors), storage_writer=writer, process_group=group)
    own = {file.name: file_crc(file) for file in partial.glob(f"shard-{rank + 1:05d}-*")}
    by_rank: list[Any] = [None] * group.size()
    distributed.all_gather_object(by_rank, own, group)
    if rank == 0:
        checksums = {name: crc for files in by_rank for name, crc in files.items()}
        metadata = {"version": CHECKPOINT_VERSION, **records, "files": checksums}
        write_tensors(partial / MANIFEST, {}, metadata)
        delete(path)
        partial.replace(path)
        delete(step_file(folder, step))
    return path


def metadata_of(path: Path) -> Any:
    """Unchecked; None if they cannot be read."""
    return read_metadata(path / MANIFEST if path.is_dir() else path)


def layout_of(path: Path) -> Layout:
    if not path.is_dir():
        return read_layout(path)
    from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageReader

    described: Any = HuggingFaceStorageReader(str(path)).read_metadata().state_dict_metadata
    return {name: (one.size, one.properties.dtype) for name, one in described.items()}


@torch.no_grad()
def read_into(path: Path, tensors: Mapping[str, Tensor]) -> None:
    """Fill this rank's rows of the tensors from a checkpoint, or from a file of weights."""
    if not path.is_dir():
        for name, values in each_tensor(path):
            if name in tensors:
                local(tensors[name]).copy_(own_rows(values, tensors[name]))
        return
    from torch.distributed.checkpoint.hf_storage import HuggingFaceStorageReader
    from torch.distributed.checkpoint.state_dict_loader import load

    reader = HuggingFaceStorageReader(str(path))
    with _plain_errors(path), warnings.catch_warnings(action="ignore"):  # That no_dist is meant.
        load(dict(tensors), storage_reader=reader, no_dist=True)


@contextmanager
def _plain_errors(path: Path) -> Iterator[None]:
    """PyTorch wraps a rank's error, such as a full disk, in one that is no `Exception`."""
    from torch.distributed.checkpoint.api import CheckpointException

    try:
        yield
    except CheckpointException as failure:
        error, _ = next(iter(failure.failures.values()))
        if isinstance(error, OSError):
            error.filename = path
        raise error from None
