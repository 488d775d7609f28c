"""The records that every layout yields, and the names that splits go by."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Task = Literal["transcription", "classification"]
Locator = Callable[[str], str | None]
SPLITS = ("train", "dev", "test")

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "validation", "devel"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# These count only if no word above is present: Common Voice 1 has cv-valid-train, and Kaldi has
# eval beside train and dev.
_FALLBACK_SPLIT_WORDS = {"valid": "dev", "eval": "test", "evaluation": "test"}


class _Absent(str):
    """An empty string that `is` tells from an empty cell or transcript."""


ABSENT = _Absent()


class Utterance(NamedTuple):
    """One clip as its corpus lists it, before any audio is read."""

    path: str
    """The audio's path as the corpus writes it."""
    audio: str | Locator | None
    """The audio's name in the corpus's file tree, or None if there is no such file.

    A table gives a function of `path` instead, so that only the rows that are used are looked for.
    """
    text: str
    """The raw transcript, or the label. `ABSENT` if there is none, as opposed to an empty one."""
    split: str | None = None
    """One of `SPLITS`, or None. A row with any other name is used only if --include names it."""
    speaker: str = ""
    start: float | None = None
    """Where a segment starts in the recording, in seconds. None for a whole file."""
    end: float | None = None
    channel: int | None = None
    """The one channel that is meant, counted from 0. None for all of them, mixed."""
    parquet_row: int | None = None
    """The clip's row, if `audio` is a Parquet file with the audio inside it."""
    age: str = ""
    gender: str = ""
    accent: str = ""
    locale: str = ""
    fault: str = ""
    """Why the row cannot be read, with its file and line. Empty for a valid row."""
    labelled_by_model: str = ""
    """The model that wrote `text`, if one did. Such a row is only ever used for training."""

    def find_audio(self) -> str | None:
        return self.audio(self.path) if callable(self.audio) else self.audio


@dataclass(frozen=True)
class Rereadable:
    """Utterances that are read anew for each pass, so that no pass holds them all in memory."""

    read: Callable[[], Iterable[Utterance]]

    def __iter__(self) -> Iterator[Utterance]:
        return iter(self.read())


class Extra(NamedTuple):
    """A part of a corpus that is in no split, such as Common Voice's other.tsv."""

    name: str
    """The name by which --include takes it."""
    description: str
    """Its files, for the note that it is unused."""
    utterances: Iterable[Utterance]
    """Read lazily, and only if it is included. They may overlap any split."""
    count_rows: Callable[[], int] | None = None


@dataclass(frozen=True)
class Corpus:
    layout: str
    utterances: Iterable[Utterance]
    """Read lazily, so that recognising a layout stays quick, and perhaps more than once."""
    task: Task = "transcription"
    language: str | None = None
    noise: Sequence[str] = ()
    """The names of background noise files."""
    extras: Sequence[Extra] = ()
    unused: list[str] = field(default_factory=list)
    """A sentence on each other thing that is left unread. It may grow as `utterances` is read."""
    release: str | None = None
    licence: str | None = None
    """Known only if the layout belongs to one public corpus."""


def split_named(name: str) -> str | None:
    """The split that a file, folder or cell names: `dev-clean`, `an4_train.json`, `TEST`."""
    words = re.findall("[a-z]+", posixpath.basename(name).lower())
    for table in (_SPLIT_WORDS, _FALLBACK_SPLIT_WORDS):
        if splits := {table[word] for word in words if word in table}:
            # The earliest split wins, so train_dev counts as train.
            return next(split for split in SPLITS if split in splits)
    return None


def split_of_folder(folder: str) -> str | None:
    """The split that a folder's first word names, so `my-test-corpus` is not a test split."""
    first = re.match("[a-z]*", posixpath.basename(folder).lower())
    return (_SPLIT_WORDS | _FALLBACK_SPLIT_WORDS).get(first[0]) if first else None


def split_in_path(root: str, folder: str) -> str | None:
    """The split named by the first folder on the way down from `root` that names one."""
    parts = posixpath.relpath(folder, root).split("/")
    return next(filter(None, map(split_of_folder, parts)), None)
