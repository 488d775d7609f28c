"""Several stores, read in place as if they were one. Their rows follow each other in order."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.audio.decode import Recording
from earsmith.checksums import bytes_checksum
from earsmith.corpora.utterance import SPLITS
from earsmith.errors import UserError
from earsmith.store.listing import iter_column, string_column
from earsmith.store.model_labels import count_model_labelled
from earsmith.store.reader import Clips, Store
from earsmith.text.languages import UNKNOWN, base_of
from earsmith.text.normalise import Normaliser


class CombinedStore(Store):
    """It has no files of its own. `path` is the folder of the run that joins the stores.

    A model has one normaliser, so a store that was made with another has its texts normalised
    again, in memory. `language` takes the place of the languages that the stores state.
    """

    def __init__(
        self, path: Path, stores: Sequence[Store], names: Sequence[str], language: str | None = None
    ) -> None:
        check_can_combine(stores, names, language)
        self.path, self.stores, self.names = path, list(stores), list(names)
        self.task, self.normaliser = stores[0].task, _common_normaliser(stores, language)
        fingerprints = " ".join(store.fingerprint for store in stores)
        self.fingerprint = hashlib.sha256(fingerprints.encode()).hexdigest()
        self.starts = np.cumsum([0, *(len(store.all) for store in stores)])
        """The first row of each store, and then the number of rows."""
        self._columns: dict[str, pa.ChunkedArray] = {}
        headers = [store.header for store in stores]
        rejected = {split: Counter[str]() for split in SPLITS}
        for header in headers:
            for split, reasons in header["rejected"].items():
                rejected[split].update(reasons)
        # The other fields describe one store's files, and are to be read from `stores`.
        self.header = headers[0].copy()
        self.header.update(
            {
                "fingerprint": self.fingerprint,
                "language": self.normaliser.language,
                "normaliser": self.normaliser.to_dict(),
                "sources": [source for header in headers for source in header["sources"]],
                "noise": [name for header in headers for name in header["noise"]],
                "rejected": {split: dict(reasons) for split, reasons in rejected.items()},
                "model_labelled": count_model_labelled(
                    self.column("labelled_by_model"), self.column("samples")
                ),
            }
        )

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self._columns:
            parts = [self._column_of(number, name) for number in range(len(self.stores))]
            chunks = [chunk for part in parts for chunk in part.cast(parts[0].type).chunks]
            self._columns[name] = pa.chunked_array(chunks, parts[0].type)
        return self._columns[name]

    def _column_of(self, number: int, name: str) -> pa.ChunkedArray:
        store = self.stores[number]
        if name == "text" and self.task == "transcription" and store.normaliser != self.normaliser:
            return string_column(map(self.normaliser, iter_column(store.column("raw_text"))))
        if name == "source":
            earlier = sum(len(one.header["sources"]) for one in self.stores[:number])
            return pc.add(store.column(name), earlier)
        return store.column(name)

    @property
    def sound_checksums(self) -> list[str]:
        kinds = zip(*(store.sound_checksums for store in self.stores), strict=False)
        return [f"{bytes_checksum(''.join(kind).encode()):016x}" for kind in kinds]

    def _located(self, row: int) -> tuple[Store, int]:
        number = int(self.starts[1:-1].searchsorted(row, "right"))
        return self.stores[number], row - int(self.starts[number])

    def clip_bytes(self, row: int) -> bytes:
        store, own_row = self._located(row)
        return store.clip_bytes(own_row)

    def audio(self, row: int) -> NDArray[np.float32]:
        store, own_row = self._located(row)
        return store.audio(own_row)

    def decoded(self, row: int) -> tuple[bytes, Recording]:
        store, own_row = self._located(row)
        return store.decoded(own_row)

    def noises(self) -> list[NDArray[np.float32]]:
        return [noise for store in self.stores for noise in store.noises()]


def stores_in(store: Store) -> list[Store]:
    """The stores on disk that it reads: most often, itself."""
    return store.stores if isinstance(store, CombinedStore) else [store]


def store_numbers(clips: Clips) -> NDArray[np.int64]:
    """For each clip, the place of its store in `stores_in`."""
    if isinstance(clips.store, CombinedStore):
        return clips.store.starts[1:-1].searchsorted(clips.rows, "right")
    return np.zeros(len(clips), np.int64)


def stated_language(stores: Sequence[Store]) -> str:
    """The first that any of them states."""
    languages = (store.normaliser.language for store in stores)
    return next((language for language in languages if language != UNKNOWN), UNKNOWN)


def check_can_combine(stores: Sequence[Store], names: Sequence[str], language: str | None) -> None:
    for (one, name), (other, other_name) in combinations(zip(stores, names, strict=True), 2):
        if one.fingerprint == other.fingerprint and one.sound_checksums == other.sound_checksums:
            raise UserError(
                f"{name} and {other_name} hold the same clips. Name each corpus once, and give it "
                "a larger share with data.weights."
            )
        if one.task != other.task:
            raise UserError(
                f"Labels and transcripts cannot train one model: {name} is for {one.task}, and "
                f"{other_name} is for {other.task}. Leave one out."
            )
        first, second = one.normaliser, other.normaliser
        languages = {base_of(first.language), base_of(second.language)} - {UNKNOWN}
        if len(languages) > 1 and not language:
            raise UserError(
                f"The corpora are in different languages: {name} is {first.language}, and "
                f"{other_name} is {second.language}. To train on them all the same, say whose "
                "rules for case and numbers apply, with --language."
            )
        shared = sorted(first.replacements.keys() & second.replacements.keys())
        conflicts = [
            f"data.replacements for {old!r}"
            for old in shared
            if first.replacements[old] != second.replacements[old]
        ] + ["data.keep_vowel_marks"] * (first.keep_vowel_marks != second.keep_vowel_marks)
        if conflicts:
            raise UserError(
                f"{name} and {other_name} were prepared with other {conflicts[0]}, and a model "
                "has one spelling. Prepare them with the same."
            )


def _common_normaliser(stores: Sequence[Store], language: str | None) -> Normaliser:
    """The newest version, with every store's replacements, and the folds that suit them all."""
    own = [store.normaliser for store in stores]
    folds = {letter: fold for one in reversed(own) for letter, fold in one.folds.items()}
    return replace(
        own[0],
        language=language or stated_language(stores),
        replacements={old: new for one in own for old, new in one.replacements.items()},
        folds={
            letter: fold
            for letter, fold in folds.items()
            if not any(_trains_on(store, letter) for store in stores)
        },
        version=max(one.version for one in own),
    )


def _trains_on(store: Store, letter: str) -> bool:
    """A letter that is stray in a small corpus may be a usual one in a larger."""
    if letter in store.normaliser.folds:
        return False
    has_letter = pc.match_substring(store.column("text"), letter)
    return bool(pc.any(pc.and_(has_letter, pc.equal(store.column("split"), "train"))).as_py())
