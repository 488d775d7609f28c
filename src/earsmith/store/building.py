"""Building a store from corpora.

The target folder may be new, or hold an unfinished store, a finished one, or unrelated files.
"""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earsmith.console import note, warn
from earsmith.corpora.sources import open_source
from earsmith.corpora.utterance import SPLITS
from earsmith.errors import UserError, require_utf8
from earsmith.files import remove
from earsmith.remote.copies import cache_folder, folder_for
from earsmith.remote.places import Place, full_name
from earsmith.remote.url import Url
from earsmith.settings.data import DataSettings, Limit
from earsmith.store.audit import without_blocked
from earsmith.store.estimate import PROBED_CLIPS, estimate_sizes
from earsmith.store.header import DamagedStoreError, Provenance
from earsmith.store.identity import (
    PENDING,
    OtherStoreError,
    check_folder,
    check_is_same,
    difference_of,
    fingerprint_of,
    mark_pending,
    source_record,
    version_begun_in,
)
from earsmith.store.list_clips import list_clips
from earsmith.store.listing import Listing
from earsmith.store.reader import HEADER, Store
from earsmith.store.remote import (
    RemoteStore,
    check_can_upload,
    check_is_free,
    holds_store,
    upload_store,
)
from earsmith.store.setting_effects import DataEffects
from earsmith.store.splits import clip_keys, with_splits
from earsmith.store.stamps import archives_are_unchanged, corpus_stamp
from earsmith.store.subsets import within_limit
from earsmith.store.survey import sampled_listing
from earsmith.store.transcripts import with_alphabet
from earsmith.store.unused import unused_parts
from earsmith.store.verifying import check_whole
from earsmith.store.writer import check_some_are_usable, write_store
from earsmith.text.normalise import NORMALISER_VERSION
from earsmith.waiting import wait_for_lock

_FEW_DEV_CLIPS = 20


@contextmanager
def open_listing(
    corpora: Sequence[Place], settings: DataSettings, near: Path, version: int = NORMALISER_VERSION
) -> Iterator[Listing]:
    """Open the corpora and list their rows. Temporary files go on the same disk as `near`.

    `version` is that of the normaliser.
    """
    scratch = next(folder for folder in (near, *near.absolute().parents) if folder.is_dir())
    for number, path in enumerate(corpora):
        if holds_store(path):
            raise UserError(f"{path} is a store already. Name the corpus that it was made from.")
        if full_name(path) in map(full_name, corpora[:number]):
            raise UserError(f"{path} is named twice. Name each corpus once.")
    with ExitStack() as stack:
        sources = []
        for path in corpora:
            sources.append(
                source := open_source(path, scratch, settings, is_alone=len(corpora) == 1)
            )
            stack.callback(source.tree.close)
            note(f"Reading {path} ({source.corpus.layout})")
        if len({source.corpus.task for source in sources}) > 1:
            tasks = ", ".join(f"{source.tree.path} ({source.corpus.task})" for source in sources)
            raise UserError(
                f"Labels and transcripts cannot share a store: {tasks}. Prepare them apart."
            )
        sample = None
        if settings.limit and version > 1:
            sample = sampled_listing(sources, settings, Limit.parse(settings.limit), version)
        yield list_clips(sources, settings, version) if sample is None else sample


def build_store(
    corpora: Sequence[Place],
    folder: Place,
    settings: DataSettings,
    replaces: str | None = None,
    effects: DataEffects | None = None,
) -> Store:
    """Prepare a store in `folder`, or finish or reuse the one that is there.

    `replaces` is the fingerprint of a lost store, which may have had an earlier normaliser.
    `effects` is shared by the stores of one run.
    """
    if isinstance(folder, Url):
        return _build_remote_store(corpora, folder, settings)
    require_utf8(folder)
    check_folder(folder)
    # A run that continues checks each clip as it reads it, and should not wait for them all.
    reads_shards = replaces is None
    if (folder / HEADER).exists() and archives_are_unchanged(Store(folder), corpora, settings):
        return _up_to_date(Store(folder), reads_shards=reads_shards)
    begun = version_begun_in(folder)
    for version in range(1, NORMALISER_VERSION) if replaces and not begun else ():
        with open_listing(corpora, settings, folder, version) as listing:
            listing, notes = _with_audit(listing, settings)
            if fingerprint_of(listing, settings) == replaces:
                return store_from_listing(listing, folder, settings, notes)
    with open_listing(corpora, settings, folder, begun or NORMALISER_VERSION) as listing:
        if not (begun or replaces):
            (effects or DataEffects()).add(listing, settings)
        listing, notes = _with_audit(listing, settings)
        store = store_from_listing(listing, folder, settings, notes, reads_shards=reads_shards)
    if store.normaliser.version < NORMALISER_VERSION:
        note(f"{folder} keeps the texts of an earlier normaliser. Another folder gets today's.")
    # A store of nothing but model-labelled clips is meant to have no dev.
    has_true_texts = sum(one["clips"] for one in store.header["model_labelled"]) < len(store.all)
    dev_clips = len(store.split("dev"))
    if has_true_texts and not settings.limit and dev_clips < _FEW_DEV_CLIPS:
        warn(
            f"The dev split has only {dev_clips} clip(s), so its scores will say little. Add "
            "clips, or name more of the corpus's tables."
        )
    return store


def _build_remote_store(corpora: Sequence[Place], url: Url, settings: DataSettings) -> Store:
    """The store is built on this machine, where the same command finds it again, and uploaded.

    The shards of one that is there already are not checked, since that would download them all.
    """
    work = folder_for(url, cache_folder("uploads"))
    folder = work / "store"
    with wait_for_lock(work, f"preparing {url}"):
        store = RemoteStore(url) if (url / HEADER).stat() else None
        if store:  # Another machine may have finished what this one began.
            shutil.rmtree(folder, ignore_errors=True)
        else:
            check_is_free(url)
        if store and archives_are_unchanged(store, corpora, settings):
            return _up_to_date(store, reads_shards=False)
        try:
            version = store.normaliser.version if store else version_begun_in(folder)
        except DamagedStoreError:
            shutil.rmtree(folder)
            version = None
        with open_listing(corpora, settings, work, version or NORMALISER_VERSION) as listing:
            if not version:
                DataEffects().add(listing, settings)
            listing, notes = _with_audit(listing, settings)
            check_some_are_usable(listing)
            if store:
                check_is_same(store, listing, settings)
                return _up_to_date(store, reads_shards=False)
            check_can_upload(url, fingerprint_of(listing, settings))
            note(f"Building the store in {folder} first. XDG_CACHE_HOME names another disk.")
            try:
                built = store_from_listing(listing, folder, settings, notes)
            except (OtherStoreError, DamagedStoreError):  # An earlier command left it here.
                shutil.rmtree(folder)
                built = store_from_listing(listing, folder, settings, notes)
        upload_store(built, url)
        shutil.rmtree(folder)
    return RemoteStore(url)


def change_since(store: Store, corpus: Place, settings: DataSettings) -> str | None:
    """As `difference_of`, for a corpus that is yet to be listed."""
    if archives_are_unchanged(store, [corpus], settings):
        return None
    with open_listing([corpus], settings, store.path, store.normaliser.version) as listing:
        return difference_of(store, _with_audit(listing, settings)[0], settings)


def sample_store(
    corpus: Place,
    folder: Path,
    settings: DataSettings,
    clips: int,
    effects: DataEffects | None = None,
) -> tuple[Store, float]:
    """A store of at most `clips` clips, and the ratio of the whole corpus's clips to its own."""
    with open_listing([corpus], settings, folder) as listing:
        (effects or DataEffects()).add(listing, settings)
        listing, _ = _with_audit(listing, settings)
        check_some_are_usable(listing)
        whole = listing.filter(_within_limit(listing, settings)[0] & listing.usable)
        splits = [whole.in_splits(split) for split in SPLITS]
        part = whole.filter(
            within_limit(Limit(clips, "clips"), splits, clip_keys(whole), np.zeros(0))
        )
        store = store_from_listing(part, folder, settings.model_copy(update={"limit": None}), ())
    return store, len(whole) / len(part)


def _with_audit(listing: Listing, settings: DataSettings) -> tuple[Listing, list[str]]:
    listing = replace(listing, unused=unused_parts(listing, settings))
    listing, notes = with_splits(listing)
    if settings.exclude:
        listing = without_blocked(listing, Path(settings.exclude), settings.language)
    return with_alphabet(listing, settings.alphabet), notes


def store_from_listing(
    listing: Listing,
    folder: Path,
    settings: DataSettings,
    notes: Sequence[str],
    *,
    reads_shards: bool = True,
) -> Store:
    """Write a listing that has its splits as a store, unless the folder already holds it."""
    check_some_are_usable(listing)
    if not (folder / HEADER).exists():
        fingerprint = fingerprint_of(listing, settings)
        with wait_for_lock(folder, f"preparing {folder}"):
            if not (folder / HEADER).exists():
                mark_pending(folder, fingerprint, listing.normaliser.version)
                for text in notes:
                    note(text)
                _write(listing, folder, settings, fingerprint)
                return Store(folder)
    check_is_same(store := Store(folder), listing, settings)
    return _up_to_date(store, reads_shards=reads_shards)


def _up_to_date(store: Store, *, reads_shards: bool) -> Store:
    check_whole(store, reads_shards=reads_shards)
    note(f"{store.place} is up to date.")
    return store


def _write(listing: Listing, folder: Path, settings: DataSettings, fingerprint: str) -> None:
    provenance: Provenance = {
        "fingerprint": fingerprint,
        "sources": [source_record(source) for source in listing.sources],
        "newest_audio_ns": int(listing.array("modified_ns").max()),
        "corpus_stamp": corpus_stamp(listing),
        "settings": settings.model_dump(),
    }
    kept, stored_bytes = _within_limit(listing, settings)
    write_store(folder, listing.filter(kept), settings.storage, stored_bytes[kept], provenance)
    remove(folder / PENDING)


def _within_limit(
    listing: Listing, settings: DataSettings
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """A mask of the rows to keep, rejected ones included, and each row's estimated bytes."""
    limit = Limit.parse(settings.limit) if settings.limit else None
    probed_clips = 8 * PROBED_CLIPS if limit and limit.unit == "seconds" else PROBED_CLIPS
    estimate = estimate_sizes(listing, settings.storage, probed_clips)
    if not limit:
        return np.ones(len(listing), bool), estimate.stored_bytes
    if limit.unit == "fraction" and listing.share_listed:
        limit = Limit(limit.amount / listing.share_listed, limit.unit)
    splits = [listing.in_splits(split) & listing.usable for split in SPLITS]
    kept = within_limit(limit, splits, clip_keys(listing), estimate.seconds)
    return kept | ~listing.usable, estimate.stored_bytes
