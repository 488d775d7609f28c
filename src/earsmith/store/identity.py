"""Telling whether the store in a folder, finished or not, is the one that a command would make."""

import os
from contextlib import suppress
from pathlib import Path

from earsmith.checksums import with_checksum
from earsmith.corpora.sources import Source
from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, JsonObject, remove, write_json
from earsmith.lock import LOCK_FILE
from earsmith.remote.places import full_name
from earsmith.runs.records import read_record
from earsmith.settings.data import DataSettings
from earsmith.store.corpus_changes import find_change
from earsmith.store.header import SourceRecord, damaged
from earsmith.store.listing import Listing
from earsmith.store.reader import HEADER, Store, has_store_files
from earsmith.store.shards import JOURNAL, shard_name
from earsmith.store.stamps import archive_size_and_date

# This file holds the fingerprint of the store that is being written.
PENDING = "preparing.json"
_LATER_SETTINGS = ("include", "columns", "keep_vowel_marks")


class OtherStoreError(UserError):
    """The folder holds a finished store, but not the one that was asked for."""


def version_begun_in(folder: Path) -> int | None:
    """The normaliser of the store that the folder holds, finished or not. A store keeps its own."""
    if (folder / HEADER).exists():
        return Store(folder).normaliser.version
    pending = _pending_in(folder)
    return pending.get("normaliser", 1) if pending and _has_journal(folder) else None


def _pending_in(folder: Path) -> JsonObject:
    with suppress(OSError, ValueError, TypeError):
        return read_record(folder / PENDING)
    return {}


def _has_journal(folder: Path) -> bool:
    return (folder / JOURNAL).exists() and (folder / JOURNAL).stat().st_size > 0


def fingerprint_of(listing: Listing, settings: DataSettings) -> str:
    # A setting that is newer than the store format counts only if it is used.
    unset = {name for name in _LATER_SETTINGS if not getattr(settings, name)}
    hashed_settings = settings.model_dump(exclude={"exclude", "language", *unset})
    return listing.fingerprint(hashed_settings, listing.normaliser.to_dict())


def difference_of(store: Store, listing: Listing, settings: DataSettings) -> str | None:
    """What else the store was made of, in words. None if this listing would make it."""
    if store.fingerprint != fingerprint_of(listing, settings):
        return _describe_difference(store, settings)
    change = find_change(store, listing, settings)
    return change and f"this corpus before it changed: {change}"


def check_is_same(store: Store, listing: Listing, settings: DataSettings) -> None:
    if difference := difference_of(store, listing, settings):
        raise OtherStoreError(
            f"{store.place} holds a store of {difference}. Runs may depend on it, so it is left as "
            "it is. Give another folder, or delete this one first."
        )


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file. Give -o a new or empty folder.")
    names = {path.name for path in folder.glob("*") if not path.name.endswith(PARTIAL_SUFFIX)}
    if names & {HEADER, PENDING} or names >= {JOURNAL, shard_name(0)}:
        return
    if has_store_files(folder):
        raise damaged(folder / HEADER, "it is missing")
    if names - {LOCK_FILE, ".DS_Store", "lost+found"}:
        raise UserError(f"{folder} holds other files, and no store. Give -o a new or empty folder.")


def mark_pending(folder: Path, fingerprint: str, version: int) -> None:
    """Record which store is being written, unless another one is unfinished in the folder."""
    begun = _pending_in(folder).get("fingerprint")
    if not begun:  # Nothing says which rows a journal here describes.
        remove(folder / JOURNAL)
    if begun != fingerprint and _has_journal(folder):
        raise UserError(
            f"{folder} holds an unfinished store of another corpus or other settings. "
            "Run its own command again to finish it, or delete it first."
        )
    for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
        remove(leftover)
    write_json(folder / PENDING, with_checksum({"fingerprint": fingerprint, "normaliser": version}))


def source_record(source: Source) -> SourceRecord:
    path = os.fsencode(full_name(source.tree.path)).decode(errors="replace")
    corpus = source.corpus
    record = SourceRecord(
        path=path, layout=corpus.layout, release=corpus.release, licence=corpus.licence
    )
    if stamp := archive_size_and_date(source.tree.path):
        record["archive"] = stamp
    return record


def _describe_difference(store: Store, settings: DataSettings) -> str:
    for key, value in settings.model_dump().items():
        before = (DataSettings().model_dump() | store.header["settings"])[key]
        if before != value and (key != "language" or value not in (None, store.header["language"])):
            return f"other settings: data.{key} was {before!r}, and is now {value!r}"
    return "another corpus, or of this one before it changed"
