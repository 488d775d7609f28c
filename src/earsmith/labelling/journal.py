"""The journals, which hold every transcript that a worker has made, whether it is kept or not.

Each worker appends to a file of its own, and all of them read all. A transcript is found by the
content of its model and of its audio, so a line never goes out of date: it only goes unused.
"""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from earsmith.checksums import checked_record, file_checksum, with_checksum
from earsmith.fence import AppendedFile


class Candidate(NamedTuple):
    """A clip with what one model wrote for it. Times are in seconds."""

    offset: float
    duration: float
    speech_seconds: float
    text: str
    confidence: float
    has_looped: bool
    reference: str = ""
    """The true text of a dev clip."""


class SectionEntry(TypedDict):
    kind: Literal["section"]
    model: str
    """The `Teacher.key`."""
    audio: str
    """The checksum of the recording, or the digest of the dev clips."""
    number: int
    is_last: bool
    seconds: float
    candidates: list[Candidate]


class FileEntry(TypedDict):
    """It saves reading a file for its checksum again."""

    kind: Literal["file"]
    path: str
    stamp: list[int]
    audio: str


class FailureEntry(TypedDict):
    kind: Literal["failure"]
    audio: str
    error: str


Entry = SectionEntry | FileEntry | FailureEntry


class Journals:
    """What all the journals in a folder held when they were read."""

    def __init__(self, folder: Path) -> None:
        self._sections = defaultdict[tuple[str, str], dict[int, SectionEntry]](dict)
        self._files = dict[tuple[str, *tuple[int, ...]], str]()
        self.failures = dict[str, str]()
        for entry in _entries(folder):
            if entry["kind"] == "section":
                entry["candidates"] = [Candidate(*fields) for fields in entry["candidates"]]
                self._sections[entry["model"], entry["audio"]].setdefault(entry["number"], entry)
            elif entry["kind"] == "file":
                self._files[entry["path"], *entry["stamp"]] = entry["audio"]
            else:
                self.failures[entry["audio"]] = entry["error"]

    def sections(self, model: str, audio: str) -> dict[int, SectionEntry]:
        return self._sections.get((model, audio), {})

    def section_count(self, model: str, audio: str) -> int | None:
        """None until the last section is done."""
        sections = self.sections(model, audio)
        return next((number + 1 for number, entry in sections.items() if entry["is_last"]), None)

    def is_complete(self, model: str, audio: str) -> bool:
        return len(self.sections(model, audio)) == self.section_count(model, audio)

    def candidates(self, model: str, audio: str) -> list[Candidate]:
        sections = self.sections(model, audio)
        return [one for number in sorted(sections) for one in sections[number]["candidates"]]

    def identify(self, path: Path) -> FileEntry:
        """The time of the last change is in the stamp, since no program can set it back."""
        status = path.stat()
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        checksum = self._files.get((str(path), *stamp)) or file_checksum(path)
        return FileEntry(kind="file", path=str(path), stamp=stamp, audio=checksum)

    def has(self, file: FileEntry) -> bool:
        return (file["path"], *file["stamp"]) in self._files


def append(folder: Path, rank: int, entries: Iterable[Entry]) -> None:
    """Each line begins with its line break, which ends a line that a kill has cut short."""
    data = "".join(f"\n{json.dumps(with_checksum(entry))}" for entry in entries).encode()
    with AppendedFile(folder / f"worker-{rank}.journal") as file:
        while data:
            data = data[file.write(data) :]
        os.fsync(file.fileno())


def _entries(folder: Path) -> Iterator[Entry]:
    """A line that is cut short or damaged is skipped, and so its work is done again."""
    for path in sorted(folder.glob("worker-*.journal")):
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError, AttributeError):
                    yield checked_record(json.loads(line))  # type: ignore[misc]
