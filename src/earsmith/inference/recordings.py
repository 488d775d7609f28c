"""From what the user names to a list of recordings."""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from earsmith.audio.decode import holds_sound
from earsmith.audio.inputs import Source, name_of
from earsmith.checksums import file_checksum
from earsmith.console import note
from earsmith.corpora.trees import Folder, is_audio
from earsmith.errors import UserError
from earsmith.remote.places import local_name

STANDARD_INPUT = "-"
# These are the suffixes of TypeScript as well as of video.
_AMBIGUOUS_SUFFIXES = (".ts", ".mts")


@dataclass(eq=False)
class Recording:
    source: Source
    path: str
    """What its result and messages call it: for a file, the path as the user would write it."""
    name: Path
    """What its transcript is named after: for a file in a folder, its path below that folder."""

    @property
    def file(self) -> Path | None:
        """None for a pipe and for audio in memory, which cannot be found again."""
        is_file = isinstance(self.source, Path) and os.path.isfile(self.source)  # noqa: PTH113
        return Path(self.path) if is_file else None

    @property
    def title(self) -> str:
        """How a sentence about it begins."""
        return "Standard input" if self.path == STANDARD_INPUT and not self.file else self.path

    @cached_property
    def checksum(self) -> str | None:
        try:
            return file_checksum(self.file) if self.file else None
        except OSError:  # Transcribing it will name the cause.
            return None


def is_folder(source: Source) -> bool:
    is_path = isinstance(source, Path) or (isinstance(source, str) and source != STANDARD_INPUT)
    return is_path and Path(local_name(str(source), "A recording")).is_dir()


def find_recordings(sources: Iterable[Source]) -> list[Recording]:
    recordings: list[Recording] = []
    for number, source in enumerate(sources, 1):
        if isinstance(source, str) and source == STANDARD_INPUT:
            recordings.append(_standard_input(recordings))
        elif isinstance(source, str | Path):
            path = local_name(source, "A recording")
            if Path(path).is_dir():
                recordings += _in_folder(Path(path))
            else:
                recordings.append(Recording(Path(path), path, Path(Path(path).name)))
        else:
            path = name_of(source) or f"recording-{number}"
            recordings.append(Recording(source, path, Path(Path(path).name)))
    return recordings


def _standard_input(earlier: list[Recording]) -> Recording:
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError("- means standard input, and nothing is piped into it. Name a file.")
    if any(recording.source is sys.stdin.buffer for recording in earlier):
        raise UserError("Standard input can be read only once. Give - once.")
    return Recording(sys.stdin.buffer, STANDARD_INPUT, Path("stdin"))


def _in_folder(path: Path) -> Iterator[Recording]:
    root = os.path.abspath(path)  # noqa: PTH100
    found = [
        Path(folder, name).relative_to(root)
        for folder, names in Folder(path).walk(root)
        for name in names
    ]
    inside = [name for name in found if _is_recording(Path(root, name))]
    if not inside:
        raise UserError(f"{path} holds no audio files. Name a recording, or a folder of them.")
    if skipped := sorted(set(found) - set(inside)):
        note(f"Skipping {len(skipped):,} file(s) without sound, such as {path / skipped[0]}.")
    return (Recording(path / name, str(path / name), name) for name in inside)


def _is_recording(path: Path) -> bool:
    """A file that is named as audio always is, so that damage is reported. Others are tried."""
    if is_audio(path.name) and path.suffix.lower() not in _AMBIGUOUS_SUFFIXES:
        return True
    return holds_sound(path)
