"""One split of a store or of a raw corpus, for scoring."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path

from earsmith.console import note, warn
from earsmith.corpora.utterance import SPLITS, split_named
from earsmith.errors import UserError
from earsmith.inference.backend import Backend
from earsmith.settings.data import DataSettings
from earsmith.store.building import listed, store_of
from earsmith.store.listing import strings
from earsmith.store.reader import REJECTED, Clips, Store, is_store
from earsmith.store.splits import with_splits
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import Normaliser

ALL = "all"


@contextmanager
def open_split(
    data: Path, split: str | None, normaliser: Normaliser
) -> Iterator[tuple[Clips, str]]:
    """The clips and the split's name. Of a raw corpus, only that split is decoded.

    Without a `split` it is test, or all of a single table that has no test rows.
    """
    if split not in (None, ALL):
        if not (known := split_named(split or "")):
            raise UserError(f"There is no split named {split}. Choose train, dev, test or all.")
        split = known
    if is_store(data):
        store, split = Store(data), split or "test"
        clips = store.all if split == ALL else store.split(split)
        _check_some(len(clips), data, split)
        yield clips, split
        return
    language = None if normaliser.language == UNKNOWN else normaliser.language
    settings = DataSettings(language=language, replacements=dict(normaliser.replacements))
    with tempfile.TemporaryDirectory(prefix="earsmith-") as scratch:
        with listed([data], settings, Path(scratch)) as listing:
            if split is None:
                split = (
                    ALL
                    if listing.sources[0].is_table and not listing.within("test").any()
                    else "test"
                )
            has_its_own = split == ALL or listing.within(split).any()
            listing, notes = with_splits(listing)
            listing = listing.only(listing.within(*(SPLITS if split == ALL else [split])))
            _check_some(len(listing), data, split)
            if not has_its_own:
                note(f"{' '.join(notes)} Use --split all to score every clip.".lstrip())
            # As test clips, none is dropped for its length.
            listing = listing.setting("split", strings(repeat("test", len(listing))))
            store = store_of(listing, Path(scratch) / "store", settings, ())
        rejected = (store.path / REJECTED).read_text("utf-8").splitlines()[1:]
        if rejected:
            rows = (line.split("\t") for line in rejected[:5])
            listed_rows = "".join(
                f"\n  {path}: {reason}, {detail}" for path, _, reason, detail in rows
            )
            warn(f"{len(rejected):,} clip(s) cannot be scored, and are left out:{listed_rows}")
        yield store.all, split


def transcripts_of(data: Path, language: str | None) -> tuple[Normaliser, dict[str, list[str]]]:
    """The raw transcripts of a store or a corpus, by split. No audio is read."""
    if is_store(data):
        store = Store(data)
        task, normaliser = store.task, store.normaliser
        texts = {split: store.split(split).column("raw_text").to_pylist() for split in SPLITS}
    else:
        with listed(
            [data], DataSettings(language=language), Path(tempfile.gettempdir())
        ) as listing:
            listing, _ = with_splits(listing)
            task, normaliser = listing.task, listing.normaliser
            texts = {s: list(listing.only(listing.within(s)).values("raw_text")) for s in SPLITS}
    if task != "transcription":
        raise UserError(f"{data} has labels, and no transcripts. A classifier needs no such model.")
    return normaliser, texts


def check_task(backend: Backend, clips: Clips, model: object, data: object) -> None:
    if backend.vocabulary.kind == "labels" and clips.store.task != "classification":
        raise UserError(f"{model} is a classifier, and {data} has no labels. Name other data.")


def _check_some(count: int, data: Path, split: str) -> None:
    if not count:
        raise UserError(
            f"{data} has no {split} clips. Choose another with --split, or --split all."
        )
