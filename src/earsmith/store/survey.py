"""Listing only a sample of a very large corpus, for --limit.

A first pass keeps a few numbers per row, which is enough to make the splits and to choose the
sample. Only the chosen rows have their audio looked for, and their text normalised.
"""

import gc
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, compress
from operator import itemgetter
from statistics import fmean

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from earsmith.console import Status, note
from earsmith.corpora.sources import Source
from earsmith.corpora.stems import audio_index
from earsmith.corpora.utterance import SPLITS, Task, Utterance
from earsmith.settings.data import DataSettings, Limit
from earsmith.store.estimate import estimate_sizes
from earsmith.store.hold_out import (
    LARGE_CORPUS_ROWS,
    MIN_AUDIO_SHARE,
    NO_SPLIT,
    Groups,
    assign_splits,
    corpus_of_sources,
    probed_rows,
    raw_groups,
)
from earsmith.store.list_clips import SourceRows, in_chunks, listing_of, table_of
from earsmith.store.listing import Listing
from earsmith.store.present_rows import list_present_rows
from earsmith.store.unused import parts_of, spare_splits

_MIN_ROWS, _MIN_ROWS_PER_SPLIT = 10_000, 10
_CHUNK_ROWS = 2_000  # A chunk stays in the processor's cache.
_FIELDS = {
    name: itemgetter(Utterance._fields.index(name))
    for name in ("path", "text", "split", "speaker", "start", "channel", "fault")
}
_model_of = itemgetter(Utterance._fields.index("labelled_by_model"))
_EXTRA = "\0"  # It stands in for the split of an extra row.
_LEFT_OUT = -2


@dataclass(frozen=True)
class _Survey:
    """One value per row, in the order in which the corpora give them."""

    keys: NDArray[np.uint64]
    codes: NDArray[np.int8]
    """Each row's place in `SPLITS`, or `_LEFT_OUT`."""
    is_extra: NDArray[np.bool_]
    source_of: NDArray[np.int32]
    kept: list[dict[int, Utterance]]
    """For each source, some rows by their place in it, which may spare a second pass."""
    notes: list[str]
    unused: list[str]
    included_splits: list[str]


def sampled_listing(
    sources: Sequence[Source], settings: DataSettings, limit: Limit, version: int
) -> Listing | None:
    """A listing with its splits, of enough rows to fill the limit.

    None if all rows must be listed: for a smaller corpus, for one that has to be split beside a
    large one, and for model-labelled rows, which are checked against all of dev and test.
    """
    # A clip is taken to last two seconds or more. If there are too few, the sample grows.
    rows = max({"clips": 2, "seconds": 0.5, "fraction": 0}[limit.unit] * limit.amount, _MIN_ROWS)
    with _without_collector(), _sampling(sources), Status() as status:
        try:
            survey = _survey(sources, settings, version, status, may_give_up=True)
        except _LittleAudioError:
            # Half of the usual share leaves room for the chance in `probed_rows`.
            if present := list_present_rows(sources, settings, version, MIN_AUDIO_SHARE / 2):
                return present
            survey = _survey(sources, settings, version, status, may_give_up=False)
        if not survey:
            return None
        if (audio_share := _share_with_audio(survey)) < MIN_AUDIO_SHARE:
            present = list_present_rows(sources, settings, version, 1)
            return present if present and (present.usable.any() or not audio_share) else None
        total = int((survey.codes >= 0).sum())
        share = min(max(rows / total, limit.amount if limit.unit == "fraction" else 0), 1)
        while True:
            listing = _listing_of_share(sources, settings, survey, share, version, status)
            filled = _filled(listing, limit, settings)
            if filled >= 1 or share == 1:
                break
            share = min(share * 1.5 / max(filled, 1e-9), 1)
    for text in survey.notes:
        note(text)
    looked_at = f"--limit has looked at only {len(listing):,} of the {total:,} rows."
    return replace(listing, unused=[*listing.unused, looked_at], share_listed=share)


@contextmanager
def _sampling(sources: Sequence[Source]) -> Iterator[None]:
    for source in sources:
        source.tree.is_sampled = True
    yield
    for source in sources:
        source.tree.is_sampled = False


@contextmanager
def _without_collector() -> Iterator[None]:
    """Rows form no cycles, and the garbage collector's visits to them take a third of a pass."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _FirstPass:
    """Collects the numbers of one source's rows, and keeps the rows that a small sample needs."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.groups: list[Groups] = []
        self.split_numbers = [np.zeros(0, np.int32)]
        self.counts: Counter[str | None] = Counter()
        self.rows = 0
        self.kept: dict[int, Utterance] = {}

    def add(self, chunk: list[Utterance], is_extra: bool) -> None:
        rows = {name: list(map(_FIELDS[name], chunk)) for name in _FIELDS}
        splits = [_EXTRA] * len(chunk) if is_extra else rows["split"]
        self.counts.update(splits)
        number_of_split = {name: number for number, name in enumerate(self.counts)}
        numbers = np.fromiter(map(number_of_split.__getitem__, splits), np.int32)
        self.groups.append(groups := raw_groups(rows, self._task))
        # A split's lowest keys so far include the lowest of all its rows.
        shares = 1.5 * _MIN_ROWS / np.array(list(self.counts.values()))
        for at in np.flatnonzero(groups.clip < shares[numbers] * 2.0**64).tolist():
            self.kept[self.rows + at] = chunk[at]
        self.split_numbers.append(numbers)
        self.rows += len(chunk)


class _LittleAudioError(Exception):
    """The corpus seems to have so little of its audio that a survey would be wasted."""


class _SmallCorpusError(Exception):
    """A small corpus is split by its normalised texts, which a survey lacks."""


def _lacks_audio(source: Source, chunk: list[Utterance]) -> bool:
    if any(row.find_audio() for row in chunk[:: _CHUNK_ROWS // 20 or 1]):
        return False
    return len(audio_index(source.tree)) <= LARGE_CORPUS_ROWS / 2


def _survey(
    sources: Sequence[Source],
    settings: DataSettings,
    version: int,
    status: Status,
    *,
    may_give_up: bool,
) -> _Survey | None:
    passes = [_FirstPass(source.corpus.task) for source in sources]
    codes, extras, unused, included = [], [], [], []
    for source, first in zip(sources, passes, strict=True):
        for utterances, extra in parts_of(source, settings):
            for chunk in in_chunks(utterances, _CHUNK_ROWS):
                if any(map(_model_of, chunk)):
                    return None
                first.add(chunk, extra)
                if may_give_up and not extra and first.rows > LARGE_CORPUS_ROWS:
                    may_give_up = False
                    if _lacks_audio(source, chunk):
                        raise _LittleAudioError
                if status.due:
                    status.show(0, f"Listing {source.tree.path}: {first.rows:,} rows")
        names, of_row = list(first.counts), np.concatenate(first.split_numbers)
        spare = spare_splits({n: first.counts[n] for n in names if n != _EXTRA}, settings)
        code_of: dict[str | None, int] = dict.fromkeys(spare.left_out, _LEFT_OUT)
        code_of.update(zip(SPLITS, range(len(SPLITS)), strict=True))
        codes.append(np.array([code_of.get(name, NO_SPLIT) for name in names], np.int8)[of_row])
        extras.append(np.array([name in (_EXTRA, *spare.included) for name in names], bool)[of_row])
        unused += spare.notes
        included += spare.included
    all_codes, is_extra = np.concatenate(codes), np.concatenate(extras)
    is_listed = all_codes != _LEFT_OUT
    if (is_listed & ~is_extra).sum() <= LARGE_CORPUS_ROWS:
        return None
    groups = Groups.joined([part for first in passes for part in first.groups])
    for first in passes:
        del first.groups, first.split_numbers
    source_of = np.repeat(np.arange(len(passes), dtype=np.int32), [first.rows for first in passes])

    def groups_of_corpus(rows: NDArray[np.bool_]) -> Groups:
        if (rows & ~is_extra[is_listed]).sum() <= LARGE_CORPUS_ROWS:
            raise _SmallCorpusError
        return groups.of(is_listed).of(rows)

    try:
        all_codes[is_listed], notes = assign_splits(
            all_codes[is_listed],
            source_of[is_listed],
            is_extra[is_listed],
            sources,
            groups_of_corpus,
            version,
        )
    except _SmallCorpusError:
        return None
    corpus_of = corpus_of_sources(sources, version)[source_of]
    all_codes[_leaks(groups, all_codes, is_extra, corpus_of)] = _LEFT_OUT
    kept = [first.kept for first in passes]
    return _Survey(groups.clip, all_codes, is_extra, source_of, kept, notes, unused, included)


def _share_with_audio(survey: _Survey) -> float:
    rows = probed_rows(survey.keys, (survey.codes >= 0) & ~survey.is_extra)
    numbers = survey.source_of[rows]
    places = rows - survey.source_of.searchsorted(numbers)
    probed = [survey.kept[number].get(place) for number, place in zip(numbers, places, strict=True)]
    return fmean([bool(row.find_audio()) for row in probed if row] or [1])


def _leaks(
    groups: Groups,
    codes: NDArray[np.int8],
    is_extra: NDArray[np.bool_],
    corpus_of: NDArray[np.int32],
) -> NDArray[np.bool_]:
    """The training rows to leave out.

    An extra row may be listed already. It, or a row of another corpus, may share a speaker or a
    sentence with a corpus's dev or test.
    """
    leaks, keys = is_extra.copy(), groups.clip
    if is_extra.any():
        leaks &= np.isin(keys, keys[~is_extra & (codes >= 0)])
    for corpus in np.unique(corpus_of[codes > 0]):
        own = corpus_of == corpus
        if (others := (codes == 0) & (is_extra | ~own)).any():
            for values in (groups.speaker, groups.sentence):
                leaks |= others & (values != 0) & np.isin(values, values[own & (codes > 0)])
    return leaks


def _listing_of_share(
    sources: Sequence[Source],
    settings: DataSettings,
    survey: _Survey,
    share: float,
    version: int,
    status: Status,
) -> Listing:
    """The rows of each split with the lowest keys, which are those that a limit takes first."""
    is_chosen = np.zeros(len(survey.keys), bool)
    for code in range(len(SPLITS)):
        rows = np.flatnonzero(survey.codes == code)
        count = max(math.ceil(share * len(rows)), _MIN_ROWS_PER_SPLIT)
        if count < len(rows):
            keys = survey.keys[rows]
            rows = rows[keys <= np.partition(keys, count - 1)[count - 1]]
        is_chosen[rows[np.argsort(survey.keys[rows], kind="stable")[:count]]] = True
    tables = []
    for number, (source, kept) in enumerate(zip(sources, survey.kept, strict=True)):
        in_source = survey.source_of == number
        rows = np.flatnonzero(is_chosen[in_source])
        if all(map(kept.__contains__, rows.tolist())):
            chosen: Iterable[Utterance] = map(kept.__getitem__, rows.tolist())
        else:
            every_row = chain.from_iterable(part for part, _ in parts_of(source, settings))
            chosen = compress(every_row, is_chosen[in_source].tobytes())
        table = table_of(source, number, chosen, False, status)
        for name, column in (
            ("split", pa.array(SPLITS, pa.large_string()).take(survey.codes[in_source][rows])),
            ("is_extra", pa.array(survey.is_extra[in_source][rows])),
        ):
            table = table.set_column(table.column_names.index(name), name, column)
        tables.append(
            SourceRows(table, survey.unused if number == 0 else [], survey.included_splits)
        )
    return listing_of(sources, tables, settings, version)


def _filled(listing: Listing, limit: Limit, settings: DataSettings) -> float:
    """How many times over the usable clips fill the limit, less a margin for estimates."""
    if limit.unit == "fraction":
        return float(listing.usable.any())
    if limit.unit == "clips":
        return float(listing.usable.sum() / limit.amount)
    seconds = estimate_sizes(listing, settings.storage).seconds[listing.usable].sum()
    return float(seconds / (1.25 * limit.amount))
