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

# One key, because the library writes several in any order, and equal models should be equal files.
_KEY = "earsmith"
# A file is mapped anew after this many bytes, so that the pages that were read leave the process.
_REMAP_BYTES = 1 << 26

Layout = dict[str, tuple[torch.Size, torch.dtype]]


class DamagedError(Exception):
    """The file is cut short or changed."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Any = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(metadata)
    header = {_KEY: f"{_checksum(sorted(plain.items()), text)} {text}"}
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


def read_tensors(path: Path) -> tuple[dict[str, Tensor], Any]:
    """The tensors and the metadata, which is None in a file from another tool."""
    with _opened(path) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return tensors, _checked_metadata(path, sorted(tensors.items()))


def check_tensors(path: Path) -> Any:
    """As `read_tensors`, for the metadata alone. It needs no memory for the whole file."""
    return _checked_metadata(path, each_tensor(path))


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
            return json.loads(file.metadata()[_KEY].partition(" ")[2])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        return None


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedError(str(error)) from error


def _checked_metadata(path: Path, in_order: Iterable[tuple[str, Tensor]]) -> Any:
    with _opened(path) as file:
        entry = (file.metadata() or {}).get(_KEY)
    if entry is None:
        return None
    checksum, _, text = entry.partition(" ")
    if checksum != str(_checksum(in_order, text)):
        raise DamagedError("its checksum is wrong")
    return json.loads(text)


def _checksum(in_order: Iterable[tuple[str, Tensor]], text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name, tensor in in_order:
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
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
