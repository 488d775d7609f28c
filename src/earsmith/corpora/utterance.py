"""What every layout yields."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Task = Literal["transcription", "classification"]
SPLITS = ("train", "dev", "test")

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "development", "val", "validation", "devel"), "dev"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Common Voice 1 has cv-valid-train, and Kaldi has eval beside train and dev.
_WEAKER_WORDS = {"valid": "dev", "eval": "test", "evaluation": "test"}


class Utterance(NamedTuple):
    path: str
    """As the corpus spells it."""
    audio: str | None
    """The file's name in its tree; None if there is no such file."""
    text: str
    split: str | None = None
    speaker: str = ""
    start: float | None = None
    """Seconds into the recording; None for a whole file."""
    end: float | None = None
    item: int | None = None
    """The row, where `audio` is a Parquet file that holds the clip."""
    age: str = ""
    gender: str = ""
    accent: str = ""
    locale: str = ""
    fault: str = ""
    """Why the row cannot be read, and where it is."""


@dataclass(frozen=True)
class Corpus:
    layout: str
    utterances: Iterable[Utterance]
    """Lazy: recognising a layout must be quick."""
    task: Task = "transcription"
    language: str | None = None
    noise: Sequence[str] = ()
    spare: Iterable[Utterance] = ()
    """Further training clips, which may overlap any split."""
    release: str | None = None
    licence: str | None = None
    """Where the layout belongs to one public corpus."""


def split_named(name: str) -> str | None:
    """The split that a file, folder or cell names: `dev-clean`, `an4_train.json`, `TEST`."""
    words = re.findall("[a-z]+", posixpath.basename(name).lower())
    for table in (_SPLIT_WORDS, _WEAKER_WORDS):
        if splits := {table[word] for word in words if word in table}:
            return next(split for split in SPLITS if split in splits)  # train_dev is for training.
    return None


def split_of_folder(folder: str) -> str | None:
    """Stricter than `split_named`: `my-test-corpus` is not a test split."""
    first = re.match("[a-z]*", posixpath.basename(folder).lower())
    return (_SPLIT_WORDS | _WEAKER_WORDS).get(first[0]) if first else None


def split_below(root: str, folder: str) -> str | None:
    """The split named by the first folder on the way down from `root` that names one."""
    parts = posixpath.relpath(folder, root).split("/")
    return next(filter(None, map(split_of_folder, parts)), None)
