"""The clips that systems are scored on. For a table of transcripts, their text is enough."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from earsmith.comparing.transcripts import Transcripts, read_transcripts
from earsmith.console import note
from earsmith.corpora import kaldi
from earsmith.corpora.columns import find_columns
from earsmith.corpora.trees import Folder, is_audio
from earsmith.corpora.utterance import Task
from earsmith.errors import UserError
from earsmith.families.family import default_family
from earsmith.inference.results import CLIP_COLUMNS, GROUPINGS, index_rows
from earsmith.remote.places import Place
from earsmith.runs.folder import Run
from earsmith.scoring.metric import Metric
from earsmith.store.datasets import ALL, open_raw_split, open_split
from earsmith.store.list_clips import clean_label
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
    sources: Sequence[str] = ()
    """The paths of the corpora."""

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
        texts = list(map(self.normalised, hypotheses))
        if self.task == "classification":
            labels = {label.casefold(): label for label in self.texts}
            exact = set(self.texts)
            texts = [one if one in exact else labels.get(one.casefold(), one) for one in texts]
        return default_family(self.task).metric(self.texts, texts, self.normaliser.language)

    @cached_property
    def texts(self) -> list[str]:
        return list(map(self.normalised, self.index["raw_text"].to_pylist()))

    @cached_property
    def clips_by_id(self) -> dict[str, tuple[str, float | None]]:
        """Kaldi's utterance ids, if the corpus is still there. An index does not keep them."""
        found: dict[str, tuple[str, float | None]] = {}
        for root in map(Path, self.sources):
            for lists in ("wav.scp", "*/wav.scp", "data/*/wav.scp"):
                for file in root.glob(lists):
                    found |= kaldi.clips_by_id(Folder(root), str(file.parent.absolute()))
        return found

    def normalised(self, text: str) -> str:
        return clean_label(text) if self.task == "classification" else self.normaliser(text)


@contextmanager
def open_references(
    data: Place, split: str | None, normaliser: Normaliser, *, needs_audio: bool
) -> Iterator[References]:
    """The clips that `evaluate` would score for a model with this normaliser."""
    if needs_audio or holds_store(data) or (isinstance(data, Path) and Run(data).is_set_up):
        with open_split(data, split, normaliser) as (clips, split):
            yield _of_clips(clips, split, normaliser.language)
        return
    with ExitStack() as stack:
        try:
            raw = stack.enter_context(open_raw_split(data, split, normaliser))
        except UserError:
            # A list of ids and texts is no corpus without its audio, but serves as references.
            if not (isinstance(data, Path) and data.is_file() and split in (None, ALL)):
                raise
            if not (listed := _listed_in(data, normaliser.language)):
                raise
            yield listed
            return
        listing = raw.listing
        if listing.table["audio"].null_count < len(listing):
            yield _of_clips(raw.decode(), raw.name, normaliser.language)
            return
    if fault := next(filter(None, listing.values("fault")), None):
        raise UserError(f"{fault}. Mend that row.")
    note(f"{data} has no audio here, so each of its transcripts is scored.")
    index = listing.with_column("samples", pa.repeat(0, len(listing))).table.select(CLIP_COLUMNS)
    yield References(index, raw.name, listing.task, listing.normaliser, sources=[str(data)])


def _listed_in(path: Path, language: str) -> References | None:
    with suppress(UserError):
        table = read_transcripts(path, language)
        is_marked = "labelled_by_model" in find_columns(table.titles)
        if not (is_marked or any(is_audio(row.name) for row in table.rows)):
            note(f"{path} has no audio here, so each of its transcripts is scored.")
            rows = [row._replace(reference=row.text) for row in table.rows]
            return References.in_table(replace(table, rows=rows), language)
    return None


def _of_clips(clips: Clips, split: str, language: str) -> References:
    normaliser = clips.store.normaliser
    if base_of(language) not in (UNKNOWN, base_of(normaliser.language)):
        normaliser = replace(normaliser, language=language)
    sources = [source["path"] for source in clips.store.header["sources"]]
    return References(index_rows(clips), split, clips.store.task, normaliser, clips, sources)
