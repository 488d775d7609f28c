"""Tensors in safetensors files, written whole and checked when read."""

import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from earsmith.files import replacing

# One key, because the library writes several in any order, and equal models should be equal files.
_KEY = "earsmith"


class DamagedError(Exception):
    """The file is cut short or changed."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: Any = None) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(metadata)
    header = {_KEY: f"{_checksum(plain, text)} {text}"}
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
    try:
        with safe_open(path, "pt") as file:
            entry = (file.metadata() or {}).get(_KEY)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, FileNotFoundError) as error:
        raise DamagedError(str(error)) from error
    if entry is None:
        return tensors, None
    checksum, _, text = entry.partition(" ")
    if checksum != str(_checksum(tensors, text)):
        raise DamagedError("its checksum is wrong")
    return tensors, json.loads(text)


def read_metadata(path: Path) -> Any:
    """The metadata alone, unchecked; None if they cannot be read."""
    try:
        with safe_open(path, "pt") as file:
            return json.loads(file.metadata()[_KEY].partition(" ")[2])
    except (SafetensorError, OSError, KeyError, TypeError, ValueError):
        return None


def _checksum(tensors: Mapping[str, Tensor], text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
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
