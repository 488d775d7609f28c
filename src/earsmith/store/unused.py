"""The parts of a corpus outside its splits: taking them on request, and naming the rest."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from earsmith.corpora.sources import Source
from earsmith.corpora.trees import is_audio
from earsmith.corpora.utterance import SPLITS, Utterance, split_named
from earsmith.settings.data import DataSettings
from earsmith.store.listing import Listing

# The name of the rows whose split is blank, in a table that gives others a split.
_UNASSIGNED = "unassigned"
_NEVER_TRAIN = {_UNASSIGNED, "other", "invalid", "invalidated", "reported"}


class SpareSplits(NamedTuple):
    """The values of a split column that are not train, dev or test."""

    left_out: list[str]
    included: list[str]
    notes: list[str]


def _included(settings: DataSettings) -> set[str]:
    return {name.lower() for name in settings.include} | set(["validated"] * settings.all_validated)


def part_names(listing: Listing) -> set[str]:
    """Those that `--include` can name, less any values of a split column that it did not name."""
    tables = {extra.name for source in listing.sources for extra in source.corpus.extras}
    return tables | {name or _UNASSIGNED for name in listing.included_splits}


def parts_of(source: Source, settings: DataSettings) -> list[tuple[Iterable[Utterance], bool]]:
    """The utterances to read, each with whether they are extra."""
    extras = [extra for extra in source.corpus.extras if extra.name in _included(settings)]
    return [(source.corpus.utterances, False), *((extra.utterances, True) for extra in extras)]


def spare_splits(counts: Mapping[str | None, int], settings: DataSettings) -> SpareSplits:
    """Decide on a source's rows by the count of each value in their split column.

    Where no row says train, an unknown value is a subset or a fold, and its rows are used.
    """
    spare = [name for name in counts if name is not None and name not in SPLITS]
    if "train" not in counts:
        spare = [name for name in spare if name in _NEVER_TRAIN]
    if spare == list(counts) == [_UNASSIGNED]:
        spare = []
    included = [name for name in spare if (name or _UNASSIGNED) in _included(settings)]
    left_out = [name for name in spare if name not in included]
    notes = [
        f"{counts[name]:,} row(s) whose split is {name or 'blank'} are not used. "
        f"--include {name or _UNASSIGNED} trains on them."
        for name in left_out[:10]
    ]
    return SpareSplits(left_out, included, notes)


def unused_parts(listing: Listing, settings: DataSettings) -> list[str]:
    """A sentence on each table, column, split and set of audio files that the listing lacks."""
    sentences = list(listing.unused)
    for number, source in enumerate(listing.sources):
        sentences += source.corpus.unused
        for extra in source.corpus.extras:
            if extra.name in _included(settings):
                continue
            rows = extra.count_rows() if extra.count_rows and listing.is_whole else None
            option = "--all-validated" if extra.name == "validated" else f"--include {extra.name}"
            is_held_out = split_named(extra.name) in ("dev", "test")
            advice = (
                "`evaluate` scores it, if it is named."
                if is_held_out
                else f"{option} trains on it."
            )
            if rows != 0:
                size = f" ({rows:,} rows)" if rows else ""
                sentences.append(f"{extra.description}{size} is not used. {advice}")
        if listing.is_whole and not source.is_table:
            named = listing.table["audio"].filter(pc.equal(listing.table["source"], number))
            sentences += _unnamed_audio(source, named)
    if settings.include and not listing.array("is_extra").any():
        sentences.append(f"--include {' '.join(settings.include)} adds no clip.")
    return list(dict.fromkeys(sentences))


def _unnamed_audio(source: Source, named: pa.ChunkedArray) -> Sequence[str]:
    tree, noise = source.tree, set(source.corpus.noise)
    paths = (
        path.encode(errors="surrogateescape")
        for folder, files in tree.walk(tree.root)
        for name in filter(is_audio, files)
        if (path := posixpath.join(folder, name)) not in noise
    )
    found = pa.array(paths, pa.large_binary())
    unnamed = found.filter(pc.invert(pc.is_in(found, named.combine_chunks())))
    if not len(unnamed):
        return []
    example = posixpath.relpath(unnamed[0].as_py().decode(errors="replace"), tree.root)
    return [
        f"{len(unnamed):,} audio file(s) of {tree.path.name} are not used, since no row that is "
        f"read names them, such as {example}."
    ]
