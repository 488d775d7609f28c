"""The folder that `align` writes to, which may also hold the user's own files.

A hidden folder in it keeps each alignment under a checksum of all that went into it, and a journal
of the files that were written. Every visible file is made from those alignments on each call.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from earsmith.aligning.records import AlignedWord, Alignment, Clip, UnplacedSpeech, UnplacedText
from earsmith.checksums import checked_record, file_checksum, with_checksum
from earsmith.console import warn
from earsmith.corpora.clip_manifest import MANIFEST, ClipRow, write_manifest
from earsmith.errors import UserError
from earsmith.files import replacing, write_text
from earsmith.inference.transcript_files import unused_backup_path

STATE_FOLDER, _JOURNAL = ".earsmith-aligned", "journal"
# They are in folders of their own, where `prepare` does not take them for parts of the corpus.
LEFT_OUT, PAGE = "review/left-out.tsv", "review/listen.html"


def word_time_files(name: str) -> tuple[str, str]:
    return f"words/{name}.TextGrid", f"words/{name}.ctm"


def written_files(folder: Path) -> set[Path]:
    """What `align` has written to this folder, if anything."""
    return {folder / name for name, _ in _read_journal(folder)}


class OutputFolder:
    """Only the holder of the lock on `state` may write."""

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE_FOLDER
        self._written: dict[str, list[str]] = {}
        self.read_journal()

    def read_journal(self) -> None:
        self._written.clear()
        for name, checksum in _read_journal(self.path):
            self._written.setdefault(name, []).append(checksum)

    def check_free(self, recording_names: Iterable[str]) -> None:
        """Refuse, before any long work, to replace a file that `align` did not write."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} exists, and is not a folder. Give -o a folder.")
        word_times = (file for name in recording_names for file in word_time_files(name))
        for name in (MANIFEST, LEFT_OUT, PAGE, *word_times):
            if name not in self._written and (self.path / name).exists():
                raise UserError(
                    f"{self.path / name} exists, and align did not write it. "
                    "Move it, or give -o another folder."
                )

    def load(self, key: str) -> Alignment | None:
        """None also if the file is damaged, so that its recording is aligned again."""
        with suppress(FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            saved = checked_record(json.loads((self.state / f"{key}.json").read_bytes()))
            return Alignment(
                saved["seconds"],
                [
                    clip._replace(words=list(map(AlignedWord._make, clip.words)))
                    for clip in map(Clip._make, saved["clips"])
                ],
                list(map(UnplacedText._make, saved["unplaced_text"])),
                list(map(UnplacedSpeech._make, saved["unplaced_speech"])),
            )
        return None

    def save(self, key: str, alignment: Alignment) -> None:
        record = json.loads(json.dumps(alignment._asdict(), default=float))
        write_text(self.state / f"{key}.json", json.dumps(with_checksum(record)))

    def write_lines(self, name: str, lines: Iterable[str], *, keeps_edits: bool = False) -> None:
        """With `keeps_edits`, a file that the user has changed stays until its content is new."""
        staged = self.state / "staged"
        with (
            replacing(staged) as partial,
            partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            file.writelines(f"{line}\n" for line in lines)
        self._install(staged, name, keeps_edits)

    def write_manifest(self, rows: Iterable[ClipRow]) -> None:
        self._install(write_manifest(self.state, rows), MANIFEST, keeps_edits=False)

    def _install(self, staged: Path, name: str, keeps_edits: bool) -> None:
        path, checksum = self.path / name, file_checksum(staged)
        earlier = self._written.setdefault(name, [])
        present = file_checksum(path) if path.exists() else None
        is_edited = present is not None and present not in earlier
        if earlier[-1:] != [checksum]:
            # The journal comes first, so that an interruption leaves no file that seems foreign.
            with (self.state / _JOURNAL).open("a", encoding="ascii") as journal:
                journal.write("\n" + json.dumps([name, checksum]))
            earlier.append(checksum)
        elif present == checksum or (is_edited and keeps_edits and path.stat().st_size):
            staged.unlink()
            return
        if is_edited:
            path.rename(backup := unused_backup_path(path))
            warn(f"{path} is written anew. It was edited, so what it held is in {backup}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(path)


def _read_journal(folder: Path) -> Iterator[tuple[str, str]]:
    """The name and checksum of each write. A line that a kill has cut short is passed over."""
    with suppress(OSError):
        for line in (folder / STATE_FOLDER / _JOURNAL).read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                name, checksum = json.loads(line)
                yield str(name), str(checksum)
