"""Where `transcribe -o` writes: one file, or a folder in which an interrupted call continues."""

import errno
import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from typing import cast

from earsmith.checksums import bytes_checksum, checked_record, file_checksum, with_checksum
from earsmith.console import note, warn
from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, remove, replacing, write_text
from earsmith.inference.recordings import Recording
from earsmith.inference.subtitles import text_of_subtitles
from earsmith.inference.transcript_formats import (
    SUBTITLE_FORMATS,
    SUFFIXES,
    FileTranscript,
    format_transcript,
)
from earsmith.remote.places import local_path

# It has no suffix, so that no search for transcripts finds it.
JOURNAL = ".earsmith-transcribed"
_TRANSCRIPT = re.compile(
    r"""\ufeff?(?:
        \s*\Z
        | WEBVTT
        | \d+\r?\n[\d:,]+\ -->
        | (?:\[\s*)?\{\s*"path":\s*".*",\s*"text":
        | (?!\{|\[[{\["\d])[^\0\n]*\n?\Z  # One line that is not JSON.
        | (?:[^\0\n\t]+\t[^\0\n\t]*\n)+\Z  # Lines with a path and a text.
    )""",
    re.VERBOSE,
)


def format_of_file(output: str | Path) -> str | None:
    """The format that the suffix of `output` stands for. None if `output` names a folder."""
    path = local_path(output, "The place for transcripts")
    if str(output).endswith("/") or path.is_dir():
        return None
    return {suffix: format for format, suffix in SUFFIXES.items()}.get(path.suffix.lower())


def check_file_place(path: Path) -> None:
    """Refuse, before any long work, a file that cannot be written or must not be replaced."""
    _check_writable(path.parent)
    with suppress(UnicodeDecodeError):
        if not path.exists() or (path.is_file() and _TRANSCRIPT.match(path.read_text("utf-8"))):
            return
    raise UserError(f"{path} exists, and does not look like a transcript. Give -o another name.")


def write_transcript(path: Path, text: str) -> None:
    """Someone may have corrected a file that is there already, so what differs is kept."""
    path = path.resolve() if path.is_symlink() else path
    new = text.encode()
    old = path.read_bytes() if path.exists() else new
    # A file that breaks off within a line was cut short, and holds nothing that the new one lacks.
    if new.startswith(start := old.rstrip(b"\0")) and not start.endswith(b"\n") and old != new:
        note(f"{path} was cut short, and is written anew.")
    elif old != new:
        backup = unused_backup_path(path)
        with replacing(backup) as partial:
            partial.write_bytes(old)
        warn(f"{path} is written anew. It may have been edited, so what it held is in {backup}.")
    _replace(path, text)


def unused_backup_path(path: Path) -> Path:
    names = (f"{path.name}{f'.{number}' * (number > 1)}.bak" for number in count(1))
    return next(file for file in map(path.with_name, names) if not file.exists())


@dataclass(frozen=True)
class _Entry:
    """A line of the journal. It is written before its transcript is."""

    output: str
    place: int | None
    """The checksum of the recording's full path."""
    recording: str
    made_with: int
    """The checksum of the model, the options and the format."""
    content: int
    replaces: int | None
    """The checksum of an earlier transcript, which is still there if the write was interrupted."""
    confidence: float
    seconds: float
    text: str | None
    """Only where the subtitles do not give it back."""


class TranscriptFolder:
    """One file for each recording, and a journal of what each file was made from."""

    def __init__(self, folder: Path, recordings: Sequence[Recording], format: str) -> None:
        _check_writable(folder)
        self._folder, self._format, self._journal = folder, format, folder / JOURNAL
        self._names = _output_names(recordings, folder, SUFFIXES[format])
        self._entries = {entry.output: entry for entry in _read_journal(self._journal)}

    def output(self, recording: Recording) -> Path:
        return self._folder / self._names[recording]

    def is_taken(self, recording: Recording) -> bool:
        """Whether there is a file in its output's place that is not known to be its transcript."""
        if not self.output(recording).exists():
            return False
        entry = self._entries.get(self._names[recording])
        if not (entry and self.output(recording).is_file()):
            return True
        return entry.place != _place(recording) and entry.recording != recording.checksum

    def check_same(self, recording: Recording, result: FileTranscript) -> None:
        """A place that `is_taken` is of use only if it holds this very transcript."""
        output, text = self.output(recording), format_transcript(result, self._format)
        if not output.is_file() or output.read_bytes() != text.encode():
            raise UserError(f"{output} exists, and is left as it is. Delete it, or change -o.")

    def finished(self, recording: Recording, identity: str) -> FileTranscript | None:
        """The result of an earlier call, if it is whole and nothing has changed since."""
        entry, output = self._entries.get(self._names[recording]), self.output(recording)
        if not (entry and output.is_file()) or (entry.made_with, entry.content) != (
            self._made_with(recording, identity),
            _content(output),
        ):
            return None
        if entry.recording != recording.checksum:
            return None
        saved = output.read_bytes().decode()
        if self._format == "json":
            return cast(FileTranscript, json.loads(saved) | {"skipped": True})
        return {
            "path": recording.path,
            "text": self._text_of(saved) if entry.text is None else entry.text,
            "confidence": entry.confidence,
            "seconds": entry.seconds,
            "skipped": True,
        }

    def write(self, recording: Recording, result: FileTranscript, identity: str) -> None:
        name, output = self._names[recording], self.output(recording)
        if "error" in result:
            if output.exists():
                warn(f"{output} is left as it was, and may be out of date.")
            return
        text, earlier = format_transcript(result, self._format), self._entries.get(name)
        present = _content(output) if output.exists() else None
        is_unedited = earlier is not None and present in (earlier.content, earlier.replaces)
        if earlier and present != earlier.content:
            for partial in output.parent.glob(f".{glob.escape(output.name)}.*{PARTIAL_SUFFIX}"):
                remove(partial)
        if recording.checksum:
            has_text = self._format == "json" or self._text_of(text) == result["text"]
            self._record(
                _Entry(
                    output=name,
                    place=_place(recording),
                    recording=recording.checksum,
                    made_with=self._made_with(recording, identity),
                    content=bytes_checksum(text.encode()),
                    replaces=present if is_unedited else None,
                    confidence=result["confidence"],
                    seconds=result["seconds"],
                    text=None if has_text else result["text"],
                )
            )
        (_replace if is_unedited else write_transcript)(output, text)

    def tidy(self) -> None:
        """Leave one line for each transcript, and none that a kill has cut short."""
        # It is read again, since another process may be writing to the same folder.
        latest = {entry.output: entry for entry in _read_journal(self._journal)}
        lines = "".join(map(_line, latest.values()))
        if self._journal.exists() and self._journal.stat().st_size != len(lines):
            write_text(self._journal, lines)

    def _record(self, entry: _Entry) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._journal.open("a", encoding="ascii") as journal:
            journal.write(_line(entry))
        self._entries[entry.output] = entry

    def _made_with(self, recording: Recording, identity: str) -> int:
        path = recording.path if self._format == "json" else None  # Only JSON holds the path.
        return bytes_checksum(json.dumps([identity, self._format, path]).encode())

    def _text_of(self, saved: str) -> str:
        is_subtitles = self._format in SUBTITLE_FORMATS
        return text_of_subtitles(saved, self._format) if is_subtitles else saved[:-1]


def _line(entry: _Entry) -> str:
    """The line break comes first, so that a line that was cut short does not spoil the next."""
    return "\n" + json.dumps(with_checksum(asdict(entry)), separators=(",", ":"))


def _read_journal(path: Path) -> Iterator[_Entry]:
    """A damaged line is left out, and its recording is then transcribed again."""
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError, AttributeError):
            if "checksum" in (saved := json.loads(line)):
                yield _Entry(**checked_record(saved))


def _content(path: Path) -> int:
    return int(file_checksum(path), 16)


def _place(recording: Recording) -> int | None:
    return bytes_checksum(os.fsencode(recording.file.resolve())) if recording.file else None


def _replace(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)


def _check_writable(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.parents) if place.exists())
    if not nearest.is_dir():
        *others, last = SUFFIXES.values()
        raise UserError(
            f"{nearest} exists, and is not a folder. Give -o a folder, or a file that ends in "
            f"{', '.join(others)} or {last}."
        )
    if not os.access(nearest, os.W_OK):
        raise OSError(errno.EACCES, "It cannot be written to", str(nearest))


def _output_names(
    recordings: Sequence[Recording], folder: Path, suffix: str
) -> dict[Recording, str]:
    """The output of talk.mp3 is talk.srt, or talk.mp3.srt if there is also a talk.wav."""
    # A file that is named twice is one recording, and has one output.
    distinct = {one.file or one: one.name for one in recordings}
    stems = Counter(name.with_suffix("") for name in distinct.values())
    names = {
        key: f"{name if stems[name.with_suffix('')] > 1 else name.with_suffix('')}{suffix}"
        for key, name in distinct.items()
    }
    for name, times in Counter(names.values()).items():
        if times > 1:
            raise UserError(
                f"Two files would both give {folder / name}. Name the folder that holds both."
            )
    return {one: names[one.file or one] for one in recordings}
