"""Reading from either a store or a raw corpus: one split to score, or the transcripts."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.console import note, warn
from earsmith.corpora.utterance import SPLITS, split_named
from earsmith.errors import UserError
from earsmith.remote.places import Place
from earsmith.runs.folder import Run
from earsmith.settings.data import DataSettings
from earsmith.store.building import open_listing, store_from_listing
from earsmith.store.leaks import find_leaks
from earsmith.store.list_clips import with_texts
from earsmith.store.listing import Listing, string_column
from earsmith.store.of_run import needed_store
from earsmith.store.reader import REJECTED, Clips, Store
from earsmith.store.remote import holds_store, store_at
from earsmith.store.splits import with_splits
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import NORMALISER_VERSION, Normaliser

ALL = "all"


def stored_data(data: Place) -> Store | None:
    """The store, or all of a run's stores as one. None for a raw corpus."""
    if isinstance(data, Path) and Run(data).is_set_up:
        return needed_store(Run(data), "the store or the corpus in its place")
    return store_at(data) if holds_store(data) else None


@contextmanager
def open_split(
    data: Place, split: str | None, normaliser: Normaliser, *, keeps_model_labels: bool = False
) -> Iterator[tuple[Clips, str]]:
    """Yield a split's clips and its name. Of a raw corpus, only that split is decoded.

    The default split is test, or every clip of a single table that has no test rows. A run stands
    for the data that it trained on. Model-labelled clips are no references, so they are left out
    without `keeps_model_labels`.
    """
    if store := stored_data(data):
        split = _known_split(split) or "test"
        clips = store.all if split == ALL else store.split(split)
        if store.header["model_labelled"] and not keeps_model_labels:
            is_true = np.array(pc.equal(store.column("labelled_by_model"), ""), bool)
            _check_references(is_true, is_true[clips.rows], data)
            clips = clips.take(is_true[clips.rows])
        _check_not_empty(len(clips), data, split)
        yield clips, split
    else:
        with open_raw_split(data, split, normaliser, keeps_model_labels=keeps_model_labels) as raw:
            yield raw.decode(), raw.name


@dataclass(frozen=True)
class RawSplit:
    """One split of a raw corpus, before its audio is read."""

    name: str
    listing: Listing
    settings: DataSettings
    scratch: Path

    def decode(self) -> Clips:
        store = store_from_listing(self.listing, self.scratch / "store", self.settings, ())
        if rejected := (store.path / REJECTED).read_text("utf-8").splitlines()[1:]:
            rows = (line.split("\t") for line in rejected[:5])
            examples = "".join(
                f"\n  {path}: {reason}, {detail}" for path, _, reason, detail in rows
            )
            warn(f"{len(rejected):,} clip(s) cannot be scored, and are left out:{examples}")
        return store.all


@contextmanager
def open_raw_split(
    data: Place, split: str | None, normaliser: Normaliser, *, keeps_model_labels: bool = False
) -> Iterator[RawSplit]:
    split = _known_split(split)
    settings = DataSettings(
        language=None if normaliser.language == UNKNOWN else normaliser.language,
        replacements=dict(normaliser.replacements),
        keep_vowel_marks=normaliser.keep_vowel_marks,
    )
    with (
        tempfile.TemporaryDirectory(prefix="earsmith-") as scratch,
        open_listing([data], settings, Path(scratch), normaliser.version) as listing,
    ):
        if split is None:
            is_one_list = listing.sources[0].is_table and not listing.in_splits("test").any()
            split = ALL if is_one_list else "test"
        is_official_split = split == ALL or listing.in_splits(split).any()
        listing, notes = with_splits(listing)
        chosen = listing.in_splits(*(SPLITS if split == ALL else [split]))
        if not keeps_model_labels:
            is_true = ~listing.is_model_labelled
            _check_references(is_true, is_true[chosen], data)
            chosen &= is_true
        listing = listing.filter(chosen)
        _check_not_empty(len(listing), data, split)
        if not is_official_split:
            note(f"{' '.join(notes)} Use --split all to score every clip.".lstrip())
        if normaliser.version < NORMALISER_VERSION:
            # An older model keeps the clips that were held out for it, but gets today's texts.
            todays = replace(listing.normaliser, version=NORMALISER_VERSION)
            listing = with_texts(replace(listing, normaliser=todays))
        # Every clip is marked as test, so that none is rejected for its length.
        listing = listing.with_column("split", string_column(repeat("test", len(listing))))
        if listing.sources[0].is_table:
            listing = _with_empty_references(listing)
        yield RawSplit(split, listing, settings, Path(scratch))


def _known_split(name: str | None) -> str | None:
    if name in (None, ALL):
        return name
    if not (known := split_named(name or "")):
        raise UserError(f"There is no split named {name}. Choose train, dev, test or all.")
    return known


def _with_empty_references(listing: Listing) -> Listing:
    """Take back the rejection of clips without words, since a model may wrongly hear some."""
    is_empty = np.array(pc.equal(listing.table["reason"], "empty-text").fill_null(False), bool)
    reasons = pc.if_else(is_empty & listing.can_score_silence, None, listing.table["reason"])
    return listing.with_column("reason", reasons)


def transcripts_of(data: Place, language: str | None) -> tuple[Normaliser, dict[str, list[str]]]:
    """The raw transcripts of a store or a corpus, by split. No audio is decoded.

    Leaks are left out, since a model's transcript of a test clip is seldom its exact sentence.
    """
    if store := stored_data(data):
        task, normaliser = store.task, store.normaliser
        leaked = [row for leak in find_leaks(store) for row in leak.rows.tolist()]
        clips = store.all.take(~np.isin(store.all.rows, leaked))
        texts = {split: clips.split(split).column("raw_text").to_pylist() for split in SPLITS}
    else:
        with open_listing(
            [data], DataSettings(language=language), Path(tempfile.gettempdir())
        ) as listing:
            listing, _ = with_splits(listing)
            listing = listing.filter(listing.usable | ~listing.is_model_labelled)
            task, normaliser = listing.task, listing.normaliser
            texts = {
                s: list(listing.filter(listing.in_splits(s)).values("raw_text")) for s in SPLITS
            }
    if task != "transcription":
        raise UserError(f"{data} has labels, and no transcripts. A classifier needs no such model.")
    return normaliser, texts


def _check_references(in_data: NDArray[np.bool_], in_split: NDArray[np.bool_], data: Place) -> None:
    """Each mask says which clips are not model-labelled: of all the data, and of the split."""
    if not in_data.any() or (len(in_split) and not in_split.any()):
        raise UserError(
            f"The clips of {data} that would be scored are all model-labelled, so a score would "
            "only measure agreement with that model. Name clips with true transcripts. If you "
            "have corrected some, empty their labelled_by_model."
        )
    if count := int((~in_split).sum()):
        warn(f"{count:,} model-labelled clip(s) are not scored, since a model wrote their text.")


def _check_not_empty(count: int, data: Place, split: str) -> None:
    if not count:
        raise UserError(
            f"{data} has no {split} clips. Choose another with --split, or --split all."
        )
