"""Checking the safetensors files that earsmith writes. It needs no PyTorch, and little memory.

The checksum is a CRC-32 of the metadata's text, and then of each tensor's description and bytes,
in the order of their names.
"""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from safetensors import SafetensorError, safe_open

from earsmith.errors import NewerFormatError

CHECKPOINT_VERSION = 1
MANIFEST = "manifest"
# One key, because the library writes several in any order, and equal models should be equal files.
METADATA_KEY = "earsmith"
_ENTRY = re.compile(r"\d+ (null|\{.*\})")
_CHUNK_BYTES = 1 << 20
# The checksum has PyTorch's names for the types.
_TYPES = {
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "BF16": "bfloat16",
    "BOOL": "bool",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


class DamagedError(Exception):
    """The file is cut short or changed."""


def tensor_description(name: str, dtype: object, shape: Sequence[int]) -> bytes:
    return f"{name} {dtype} {list(shape)}".encode()


def check_tensors(path: Path, *, may_be_foreign: bool = False) -> Any:
    """Return the file's metadata, or raise `DamagedError`.

    With `may_be_foreign`, a file from another tool passes if it can be parsed, and gives None.
    """
    try:
        with safe_open(path, "np") as parsed:
            entries = parsed.metadata() or {}
        if METADATA_KEY not in entries:
            # The form of the value tells a damaged key from one that was never there.
            if may_be_foreign and not any(map(_ENTRY.fullmatch, entries.values())):
                return None
            raise DamagedError("its checksum is lost")
        checksum, _, text = entries[METADATA_KEY].partition(" ")
        with path.open("rb") as file:
            if checksum != str(_checksum(file, text)):
                raise DamagedError("its checksum is wrong")
    except FileNotFoundError as error:
        raise DamagedError("it is missing") from error
    except SafetensorError as error:
        raise DamagedError(str(error)) from error
    return json.loads(text)


def check_checkpoint(path: Path) -> Any:
    """As `check_tensors`. A sharded one is a folder, whose manifest has each file's CRC-32."""
    metadata = check_tensors(path / MANIFEST if path.is_dir() else path)
    if metadata is None:  # It holds plain weights.
        raise DamagedError("it has no progress")
    if metadata["version"] > CHECKPOINT_VERSION:
        raise NewerFormatError(f"{path} was written by a newer earsmith. Upgrade earsmith.")
    try:
        found = {file.name: file_crc(file) for file in path.glob("*.safetensors")}
    except FileNotFoundError as error:  # A job has just deleted this checkpoint.
        raise DamagedError(str(error)) from error
    if changed := found.items() ^ metadata.get("files", {}).items():
        raise DamagedError(f"{min(changed)[0]} is lost or changed")
    return metadata


def file_crc(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
    return crc


def _checksum(file: IO[bytes], text: str) -> int:
    header_bytes = int.from_bytes(file.read(8), "little")
    tensors: Mapping[str, Any] = json.loads(file.read(header_bytes))
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors.keys() - {"__metadata__"}):
        dtype, (start, end) = _TYPES.get(tensors[name]["dtype"]), tensors[name]["data_offsets"]
        description = tensor_description(name, f"torch.{dtype}", tensors[name]["shape"])
        checksum = zlib.crc32(description, checksum)
        file.seek(8 + header_bytes + start)
        for position in range(start, end, _CHUNK_BYTES):
            checksum = zlib.crc32(file.read(min(_CHUNK_BYTES, end - position)), checksum)
    return checksum
