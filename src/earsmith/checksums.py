"""Checksums against damage on a disk or in a copy. They are no defence against a forger.

They are XXH3 of 64 bits, which is several times quicker than decoding even uncompressed audio.
`xxhsum -H3` gives a file's.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from earsmith.errors import UserError

_KEY, _PREFIX = "checksum", "xxh3:"


def bytes_checksum(data: bytes) -> int:
    import xxhash  # A pod's first process imports this module, and has only the standard library.

    return xxhash.xxh3_64_intdigest(data)


def file_checksum(path: Path) -> str:
    import xxhash

    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def with_checksum(record: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON object with a checksum of its values, which holds however the file is laid out."""
    return {**record, _KEY: f"{_PREFIX}{bytes_checksum(json.dumps(record).encode()):016x}"}


def checked_record(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `with_checksum`, or raise `ValueError`. An earlier release's record has no checksum."""
    record = {key: value for key, value in saved.items() if key != _KEY}
    # The prefix tells a checksum whose key is damaged from one that was never there.
    is_expected = _KEY in saved or any(
        isinstance(value, str) and value.startswith(_PREFIX) for value in saved.values()
    )
    if is_expected and saved.get(_KEY) != with_checksum(record)[_KEY]:
        raise ValueError("its checksum is wrong")
    return record


@dataclass
class Verification:
    """What `verify` has found so far. It goes on after a fault, so as to name them all."""

    checked: list[Path | str] = field(default_factory=list)
    unchecked: list[Path | str] = field(default_factory=list)
    """Files that could be read, but have no checksum, as in an earlier release."""
    faults: list[str] = field(default_factory=list)
    """A message for each: the file, the cause and the fix."""

    @contextmanager
    def checking(self, path: Path | str, *, has_checksum: bool = True) -> Iterator[None]:
        """Run the check of one file. A `UserError` from it is a fault, and ends only the block."""
        try:
            yield
        except UserError as error:
            self.faults.append(str(error))
        else:
            (self.checked if has_checksum else self.unchecked).append(path)
