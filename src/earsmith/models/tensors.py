"""Tensors in safetensors files, written whole and checked when read."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from earsmith.files import replacing
from earsmith.runs.tensor_files import METADATA_KEY, tensor_description
from earsmith.runs.tensor_files import DamagedError as DamagedError
from earsmith.runs.tensor_files import check_tensors as check_tensors

# A file is mapped anew after this many bytes, so that the pages that were read leave the process.
_REMAP_BYTES = 1 << 26

Layout = dict[str, tuple[torch.Size, torch.dtype]]


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Any = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(metadata)
    header = {METADATA_KEY: f"{_checksum(sorted(plain.items()), text)} {text}"}
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(_unshared(plain), partial, header)
        except SafetensorError as error:
            if not (found := re.search(r"(?:os error|code:) (\d+)", str(error))):
                raise
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        partial.chmod(mode)  # The library makes files that only their owner can read.


def read_tensors(path: Path, *, may_be_foreign: bool = True) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the metadata, once they have passed `check_tensors`."""
    metadata = check_tensors(path, may_be_foreign=may_be_foreign)
    return read_unchecked(path), metadata


def read_unchecked(path: Path) -> dict[str, Tensor]:
    with _opened(path) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def each_tensor(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Unchecked, and in the order of their names."""
    with _opened(path) as file:
        names = sorted(file.keys(), reverse=True)
    while names:
        with _opened(path) as file:
            read = 0
            while names and read < _REMAP_BYTES:
                tensor = file.get_tensor(name := names.pop())
                read += tensor.nbytes
                yield name, tensor


def read_layout(path: Path) -> Layout:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in each_tensor(path)}


def read_metadata(path: Path) -> Any:
    """The metadata alone, unchecked; None if they cannot be read."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()[METADATA_KEY].partition(" ")[2])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        return None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedError(str(error)) from error


def _checksum(in_order: Iterable[tuple[str, Tensor]], text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name, tensor in in_order:
        checksum = zlib.crc32(tensor_description(name, tensor.dtype, tensor.shape), checksum)
        checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _unshared(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tied weights, and views of one buffer."""
    seen: set[int] = set()
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        if address in seen or tensor.untyped_storage().nbytes() != tensor.nbytes:
            tensors[name] = tensor.clone()
        seen.add(address)
    return tensors
