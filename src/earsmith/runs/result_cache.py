"""Results that are measured on a model after training, and kept so that nobody measures twice.

Each file names the digest of the model that gave its entries. They can be measured again, so a
damaged file counts as empty, with a warning, and one that cannot be written is no error.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypedDict, TypeVar

from earsmith.checksums import with_checksum
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import JsonObject, write_json
from earsmith.runs.model import ModelHeader
from earsmith.runs.model_files import present_header
from earsmith.runs.records import read_record

SCORES, DEV_HYPOTHESES = "scores.json", "dev-heard.json"

Entry = TypeVar("Entry")


class DevClip(TypedDict):
    """One clip of `dev-heard.json`, which lets the report show errors without PyTorch."""

    row: int
    """Its row in the store's index."""
    path: str
    raw_text: str
    said: str
    """The reference."""
    heard: str
    """The hypothesis."""


class _CacheFile(TypedDict):
    """What every release has written."""

    steps: list[int]
    entries: JsonObject


@dataclass(frozen=True)
class ResultCache(Generic[Entry]):
    """Entries by key, of the one model that `header` describes."""

    path: Path
    header: ModelHeader

    def read(self) -> dict[str, Entry]:
        try:
            return dict(self._own_record()["entries"])
        except UserError as error:
            warn(f"{error} What it held is left out.")
            return {}

    def unproven_keys(self) -> set[str]:
        """Those that an earlier release recorded, under the steps of the model that it found last.

        If the run was training meanwhile, other weights may have given them.
        """
        with suppress(UserError):
            return set(self._own_record()["unproven"])
        return set()

    def add(self, key: str, entry: Entry, model: Path | None = None) -> bool:
        """False if it cannot be written, or if the folder `model` holds other weights by now."""
        with suppress(OSError, UserError), _taking_turns(self.path.parent):
            if model and present_header(model).digest != self.header.digest:
                return False
            entries: dict[str, Entry] = {}
            with suppress(UserError):
                entries = self._own_record()["entries"]
            record = {
                "steps": self.header.steps,
                "model": self.header.digest,
                "entries": {**entries, key: entry},
                "unproven": sorted(self.unproven_keys() - {key}),
            }
            write_json(self.path, with_checksum(record))
            return True
        return False

    def _own_record(self) -> JsonObject:
        saved = read_cache_file(self.path)
        if saved.get("model") == self.header.digest:
            return saved
        is_older = self.header.predates_checksums and "model" not in saved
        entries = saved["entries"] if is_older and saved["steps"] == self.header.steps else {}
        return {"entries": entries, "unproven": list(entries)}


def check_result_caches(run: Path) -> None:
    """Refuse a run whose card or report would lack what a damaged cache held."""
    for name in (SCORES, DEV_HYPOTHESES):
        read_cache_file(run / name)


def read_cache_file(path: Path) -> JsonObject:
    """Whichever model it is of. A damaged file is refused, and a missing one is empty."""
    if not path.exists():
        return {"steps": [], "entries": {}}
    try:
        return read_record(path, _CacheFile)
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} is damaged ({error}). Restore it from a copy, or delete it."
        ) from error


@contextmanager
def _taking_turns(folder: Path) -> Iterator[None]:
    """Where the file system has no such lock, two writers may lose an entry, but never mix two."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
