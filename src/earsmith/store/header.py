"""A store's header, store.json, and the error for a store that is damaged."""

from copy import deepcopy
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast, get_args

from earsmith.corpora.utterance import SPLITS, Task
from earsmith.errors import UserError
from earsmith.files import JsonObject, read_versioned
from earsmith.remote.places import Place
from earsmith.runs.state import ModelLabelled
from earsmith.text.normalise import Normaliser, SavedNormaliser

# Only a store with model-labelled clips has version 2, so that a release which would take them
# for true transcripts refuses it, and still opens every other store.
STORE_VERSION, VERSION_WITHOUT_MODEL_LABELS = 2, 1
FIX = "Copy the store again, or delete its folder and prepare it anew."


class DamagedStoreError(UserError):
    """A file of a store is missing, or is not as it was written."""


def damaged(file: Place, cause: str) -> DamagedStoreError:
    return DamagedStoreError(f"{file} is damaged: {cause}. {FIX}")


def unreadable(file: Place, error: OSError) -> UserError:
    if isinstance(error, FileNotFoundError):
        return damaged(file, "it is missing")
    return UserError(
        f"{file} cannot be read: {error.strerror}. Check its permissions and its disk, then run "
        "the same command."
    )


class SourceRecord(TypedDict):
    """One of the corpora that a store was made from."""

    path: str
    archive: NotRequired[list[int]]
    """An archive's size in bytes and its modification time in nanoseconds."""
    layout: str
    release: str | None
    licence: str | None


class Findings(TypedDict):
    """What the audit reports without rejecting a clip."""

    repeated_audio_in_train: int
    shared_speakers: dict[str, int]
    """Counts by pair of splits, such as "train and dev"."""
    shared_sentences: dict[str, int]
    shared_recordings: NotRequired[int]
    """Those with segments both in train and in dev or test. An earlier release wrote none."""
    clips_with_digits: int
    clips_with_symbols: int
    clips_with_guessed_numbers: NotRequired[int]
    """Absent in a store of normaliser version 1."""


class Provenance(TypedDict):
    """The fields of the header that say what a store was made from."""

    fingerprint: str
    sources: list[SourceRecord]
    newest_audio_ns: int
    corpus_stamp: str
    """A hash of the sizes, dates and identities of the corpus's files. Empty if it is unknown."""
    settings: dict[str, Any]
    """The fields of `DataSettings`."""


class StoreHeader(Provenance):
    """The content of store.json. A new field needs an entry in `HEADER_DEFAULTS`."""

    format: str
    version: int
    task: Task
    language: str
    normaliser: SavedNormaliser
    shard_bytes: list[int]
    noise: list[str]
    """The names of the noise files in the store's folder."""
    rejected: dict[str, dict[str, int]]
    """Counts by split, and then by reason."""
    findings: Findings
    unused: list[str]
    """A sentence on each part of the corpora that was left out: a table, a column, a channel."""
    checksums: dict[str, str]
    """Of each of the store's other files, by name. An earlier release wrote none."""
    model_labelled: list[ModelLabelled]
    """If it has any entry, the index has the column `labelled_by_model`."""


# The value of each optional field for a header that lacks it. A field that is listed here can be
# added to the format without a new STORE_VERSION.
HEADER_DEFAULTS: JsonObject = {
    "noise": [],
    "unused": [],
    "corpus_stamp": "",
    "checksums": {},
    "model_labelled": [],
}


def read_header(path: Path) -> StoreHeader:
    try:
        header = deepcopy(HEADER_DEFAULTS) | read_versioned(path, "store", STORE_VERSION)
    except UserError as error:
        raise DamagedStoreError(str(error)) from error
    try:
        _check_fields(header)
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, "a field is missing or wrong") from error
    return cast(StoreHeader, header)


def _check_fields(header: JsonObject) -> None:
    """An earlier release's header has no checksum, so only its shape shows damage."""
    records: list[tuple[JsonObject, Any]] = [(header, StoreHeader), (header["findings"], Findings)]
    records += [(source, SourceRecord) for source in header["sources"]]
    if any(kind.__required_keys__ - set(record) for record, kind in records):
        raise KeyError
    if header["task"] not in get_args(Task) or not set(header["rejected"]) <= set(SPLITS):
        raise ValueError
    Normaliser.from_dict(header["normaliser"])
