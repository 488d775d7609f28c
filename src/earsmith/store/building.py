"""From corpora to a store, in a folder that may be new, half done, finished or someone else's."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from earsmith.console import note
from earsmith.corpora.layouts import open_source
from earsmith.corpora.utterance import SPLITS
from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, remove, write_json
from earsmith.lock import LOCK_FILE, LockedError, locked
from earsmith.settings.data import DataSettings, Limit
from earsmith.store.audit import with_alphabet, without_blocked
from earsmith.store.estimate import PROBED_CLIPS, estimate
from earsmith.store.fetch import examined
from earsmith.store.listing import Listing, list_clips
from earsmith.store.reader import HEADER, Store, is_store
from earsmith.store.shards import JOURNAL
from earsmith.store.splits import clip_keys, with_splits
from earsmith.store.subsets import within_limit
from earsmith.store.writer import check_some_are_usable, write_store

INTENT = "preparing.json"


class OtherStoreError(UserError):
    """The folder holds a finished store, but not the one that was asked for."""


@contextmanager
def listed(corpora: Sequence[Path], settings: DataSettings, near: Path) -> Iterator[Listing]:
    """The corpora's rows, each with its split. Scratch files go to the disk of `near`."""
    scratch = next(folder for folder in (near, *near.absolute().parents) if folder.is_dir())
    for at, path in enumerate(corpora):
        if is_store(path):
            raise UserError(f"{path} is a store already. Name the corpus that it was made from.")
        if path.resolve() in [other.resolve() for other in corpora[:at]]:
            raise UserError(f"{path} is named twice. Name each corpus once.")
    with ExitStack() as stack:
        sources = []
        for path in corpora:
            sources.append(source := open_source(path, scratch))
            stack.callback(source.tree.close)
            note(f"Reading {path} ({source.corpus.layout})")
        yield list_clips(sources, settings)


def build_store(corpora: Sequence[Path], folder: Path, settings: DataSettings) -> Store:
    _check_folder(folder)
    stamps = [_stamp(path) for path in corpora]
    if (folder / HEADER).exists() and _archives_are_unchanged(Store(folder), stamps, settings):
        note(f"{folder} is up to date.")
        return Store(folder)
    with listed(corpora, settings, folder) as listing:
        listing, notes = _audited(listing, settings)
        return store_of(listing, folder, settings, notes)


def sample_store(
    corpus: Path, folder: Path, settings: DataSettings, clips: int
) -> tuple[Store, float]:
    """A store of at most `clips` clips, and how many times as many the whole store would hold."""
    with listed([corpus], settings, folder) as listing:
        listing, _ = _audited(listing, settings)
        check_some_are_usable(listing)
        whole = listing.only(_within_limit(listing, settings)[0] & listing.usable)
        splits = [whole.within(split) for split in SPLITS]
        part = whole.only(
            within_limit(Limit(clips, "clips"), splits, clip_keys(whole), np.zeros(0))
        )
        store = store_of(part, folder, settings.model_copy(update={"limit": None}), ())
    return store, len(whole) / len(part)


def _audited(listing: Listing, settings: DataSettings) -> tuple[Listing, list[str]]:
    listing, notes = with_splits(listing)
    if settings.exclude:
        listing = without_blocked(listing, Path(settings.exclude))
    return with_alphabet(listing, settings.alphabet), notes


def store_of(listing: Listing, folder: Path, settings: DataSettings, notes: Sequence[str]) -> Store:
    """Write the store of a listing that has its splits, unless the folder holds it already."""
    check_some_are_usable(listing)
    chosen = settings.model_dump(exclude={"exclude", "language"})
    fingerprint = listing.fingerprint(chosen, listing.normaliser.to_dict())
    if not (folder / HEADER).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with _turn(folder):
            if not (folder / HEADER).exists():
                _begin(folder, fingerprint)
                for text in notes:
                    note(text)
                _write(listing, folder, settings, fingerprint)
                return Store(folder)
    store = Store(folder)
    if store.fingerprint != fingerprint or _audio_has_changed(store, listing):
        raise OtherStoreError(
            f"{folder} holds a store of {_difference(store, settings)}. Runs may depend on it, so "
            "it is left as it is. Give another folder, or delete this one first."
        )
    note(f"{folder} is up to date.")
    return store


def _write(listing: Listing, folder: Path, settings: DataSettings, fingerprint: str) -> None:
    header = {
        "fingerprint": fingerprint,
        "sources": [
            {
                **_stamp(source.tree.path),
                **{key: getattr(source.corpus, key) for key in ("layout", "release", "licence")},
            }
            for source in listing.sources
        ],
        "newest_audio_ns": int(listing.array("modified_ns").max()),
        "settings": settings.model_dump(),
    }
    kept, stored_bytes = _within_limit(listing, settings)
    write_store(folder, listing.only(kept), settings.storage, stored_bytes[kept], header)
    remove(folder / INTENT)


def _within_limit(
    listing: Listing, settings: DataSettings
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """The rows to keep, rejected ones included, and the bytes that each row is likely to take."""
    limit = Limit.parse(settings.limit) if settings.limit else None
    probed = 8 * PROBED_CLIPS if limit and limit.unit == "seconds" else PROBED_CLIPS
    guess = estimate(listing, settings.storage, probed)
    if not limit:
        return np.ones(len(listing), bool), guess.stored_bytes
    splits = [listing.within(split) & listing.usable for split in SPLITS]
    kept = within_limit(limit, splits, clip_keys(listing), guess.seconds)
    return kept | ~listing.usable, guess.stored_bytes


def _check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give -o a new or empty folder.")
    names = {path.name for path in folder.glob("*") if not path.name.endswith(PARTIAL_SUFFIX)}
    if names - {LOCK_FILE, ".DS_Store", "lost+found"} and not names & {HEADER, INTENT}:
        raise UserError(f"{folder} holds other files, and no store. Give -o a new or empty folder.")


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    """Wait for any other process that is preparing this folder."""
    with ExitStack() as stack:
        told = False
        while True:
            try:
                stack.enter_context(locked(folder))
                break
            except LockedError as holder:
                if not told:
                    note(f"Waiting for {holder}, which is preparing {folder}.")
                told = True
                time.sleep(0.5)
        yield


def _begin(folder: Path, fingerprint: str) -> None:
    begun = None
    with suppress(OSError, ValueError, KeyError):
        begun = json.loads((folder / INTENT).read_text())["fingerprint"]
    if begun != fingerprint and (folder / JOURNAL).exists() and (folder / JOURNAL).stat().st_size:
        raise UserError(
            f"{folder} holds an unfinished store of another corpus or other settings. "
            "Run its own command again to finish it, or delete it first."
        )
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        remove(leftover)
    write_json(folder / INTENT, {"fingerprint": fingerprint})


def _stamp(path: Path) -> dict[str, Any]:
    stamp: dict[str, Any] = {"path": os.fsencode(path.resolve()).decode(errors="replace")}
    if path.is_file() and path.name.lower().endswith(
        (".gz", ".tgz", ".bz2", ".xz", ".tar", ".zip")
    ):
        stamp["archive"] = [path.stat().st_size, path.stat().st_mtime_ns]
    return stamp


def _archives_are_unchanged(
    store: Store, stamps: list[dict[str, Any]], settings: DataSettings
) -> bool:
    """This saves listing a compressed archive, which means reading all of it."""
    recorded = [source.get("archive") for source in store.header["sources"]]
    return (
        all(recorded)
        and recorded == [stamp.get("archive") for stamp in stamps]
        and not settings.exclude
        and DataSettings(**store.header["settings"]) == settings
    )


def _audio_has_changed(store: Store, listing: Listing) -> bool:
    """Files of the same sizes were written since. A copy of the corpus is that too, so listen."""
    keys = clip_keys(listing)
    newer = listing.usable & (listing.array("modified_ns") > store.header["newest_audio_ns"])
    rows = np.flatnonzero(newer & np.isin(keys, store.column("key").to_numpy()))
    known = set(store.column("digest").to_pylist()) if len(rows) else set()
    with closing(examined(listing, rows, "compact")) as outcomes:
        return any(outcome.digest not in known for outcome in outcomes)


def _difference(store: Store, settings: DataSettings) -> str:
    for key, value in settings.model_dump().items():
        before = store.header["settings"].get(key, value)
        if before != value and (key != "language" or value not in (None, store.header["language"])):
            return f"other settings: data.{key} was {before!r}, and is now {value!r}"
    return "another corpus, or of this one before it changed"
