"""The clips that systems are scored on. For a table of transcripts, their text is enough."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from earsmith.comparing.transcripts import Transcripts
from earsmith.console import note
from earsmith.corpora.utterance import Task
from earsmith.errors import UserError
from earsmith.families.family import default_family
from earsmith.inference.results import CLIP_COLUMNS, GROUPINGS, index_rows
from earsmith.remote.places import Place
from earsmith.scoring.metric import Metric
from earsmith.store.datasets import ALL, open_raw_split, open_split
from earsmith.store.reader import Clips
from earsmith.store.remote import holds_store
from earsmith.text.languages import UNKNOWN, base_of
from earsmith.text.normalise import Normaliser


@dataclass(frozen=True)
class References:
    index: pa.Table
    """As from `index_rows`."""
    split: str
    task: Task
    normaliser: Normaliser
    clips: Clips | None = None
    """None if there is no audio."""

    @classmethod
    def in_table(cls, table: Transcripts, language: str | None) -> "References | None":
        """The references that a table holds beside its hypotheses, as `evaluate -o` writes them."""
        rows = table.rows
        if rows[0].reference is None:
            return None
        columns = {name: [""] * len(rows) for name in GROUPINGS} | {
            "path": [row.name for row in rows],
            "start": [row.start for row in rows],
            "samples": [0] * len(rows),
            "raw_text": [row.reference for row in rows],
            "speaker": [row.speaker for row in rows],
        }
        task: Task = "classification" if "correct" in table.titles else "transcription"
        return cls(pa.table(columns), ALL, task, Normaliser(language or UNKNOWN))

    def metric(self, hypotheses: Sequence[str]) -> Metric:
        """Both texts go through the data's normaliser."""
        texts = list(map(self._normalised, hypotheses))
        if self.task == "classification":
            labels = {label.casefold(): label for label in self.texts}
            exact = set(self.texts)
            texts = [one if one in exact else labels.get(one.casefold(), one) for one in texts]
        return default_family(self.task).metric(self.texts, texts, self.normaliser.language)

    @cached_property
    def texts(self) -> list[str]:
        return list(map(self._normalised, self.index["raw_text"].to_pylist()))

    def _normalised(self, text: str) -> str:
        if self.task == "classification":
            return unicodedata.normalize("NFC", text).strip()
        return self.normaliser(text)


@contextmanager
def open_references(
    data: Place, split: str | None, normaliser: Normaliser, *, needs_audio: bool
) -> Iterator[References]:
    """The clips that `evaluate` would score for a model with this normaliser."""
    if needs_audio or holds_store(data):
        with open_split(data, split, normaliser) as (clips, split):
            yield _of_clips(clips, split, normaliser.language)
        return
    with open_raw_split(data, split, normaliser) as raw:
        listing = raw.listing
        if listing.table["audio"].null_count < len(listing):
            yield _of_clips(raw.decode(), raw.name, normaliser.language)
            return
    if fault := next(filter(None, listing.values("fault")), None):
        raise UserError(f"{fault}. Mend that row.")
    note(f"{data} has no audio here, so each of its transcripts is scored.")
    index = listing.with_column("samples", pa.repeat(0, len(listing))).table.select(CLIP_COLUMNS)
    yield References(index, raw.name, listing.task, listing.normaliser)


def _of_clips(clips: Clips, split: str, language: str) -> References:
    normaliser = clips.store.normaliser
    if base_of(language) not in (UNKNOWN, base_of(normaliser.language)):
        normaliser = replace(normaliser, language=language)
    return References(index_rows(clips), split, clips.store.task, normaliser, clips)
