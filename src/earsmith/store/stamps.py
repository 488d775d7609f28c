"""Stamps of a corpus's files. While they hold, its audio need not be compared with its store."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from earsmith.checksums import bytes_checksum
from earsmith.corpora.trees import FileStat, local_stat, remote_stat
from earsmith.remote.copies import cache_folder
from earsmith.remote.places import Place, full_name
from earsmith.settings.data import DataSettings
from earsmith.store.listing import Listing
from earsmith.store.reader import Store

_ARCHIVE_SUFFIXES = (".gz", ".tgz", ".bz2", ".xz", ".zst", ".tar", ".zip")
# A smaller store is compared again in moments, so it leaves nothing in the user's cache.
_REMEMBERED_CLIPS = 5_000


def corpus_stamp(listing: Listing) -> str:
    """Empty if the file system gives no sign of a change."""
    trees = [source.tree for source in listing.sources]
    if all(tree.is_archive for tree in trees):
        return _archives_stamp([tree.path for tree in trees])
    in_archive = np.array([tree.is_archive for tree in trees])[listing.array("source")]
    others = [_stat(tree.path).stamp for tree in trees if tree.is_archive]
    for source in listing.sources:
        noises = () if source.tree.is_archive else map(source.tree.stat, source.corpus.noise)
        others += [stat.stamp for stat in noises if stat]
    stamps = np.append(
        listing.array("stamp")[listing.usable & ~in_archive], np.array(others, np.int64)
    )
    return f"{bytes_checksum(stamps.tobytes()):016x}" if stamps.all() else ""


def _archives_stamp(archives: Sequence[Place]) -> str:
    """It covers their paths, since an archive's name or folder may say which split it is."""
    stamps = {full_name(path): _stat(path).stamp for path in archives}
    return f"{bytes_checksum(ascii(stamps).encode()):016x}" if all(stamps.values()) else ""


def _stat(path: Place) -> FileStat:
    if isinstance(path, Path):
        return local_stat(path.stat()) if path.is_file() else FileStat(0)
    return remote_stat(found) if (found := path.stat()) else FileStat(0)


def archive_size_and_date(path: Place) -> list[int] | None:
    """None for any other corpus."""
    is_archive = path.name.lower().endswith(_ARCHIVE_SUFFIXES)
    return [stat.size, stat.modified_ns] if is_archive and (stat := _stat(path)).stamp else None


def archives_are_unchanged(store: Store, corpora: Sequence[Place], settings: DataSettings) -> bool:
    """Compare stamps only, because listing a compressed archive reads all of it."""
    made_with = DataSettings().model_dump(mode="json") | store.header["settings"]
    if settings.exclude or made_with != settings.model_dump(mode="json"):
        return False
    if not store.checksums:  # An earlier release recorded only an archive's size and date.
        recorded = [(Path(s["path"]).name, s.get("archive", [])) for s in store.header["sources"]]
        if recorded == [(path.name, archive_size_and_date(path)) for path in corpora]:
            return True
    return is_known(store, _archives_stamp(corpora))


def is_known(store: Store, stamp: str) -> bool:
    """Whether the store was made from files with this stamp, or has been compared with them."""
    is_own = stamp == store.header["corpus_stamp"]
    return bool(stamp) and (is_own or os.path.exists(_marker(store, stamp)))  # noqa: PTH110


def remember(store: Store, stamp: str) -> None:
    """Spare a copied corpus a second comparison. The store itself is never written to."""
    if stamp and len(store.all) >= _REMEMBERED_CLIPS:
        with suppress(OSError):
            (marker := _marker(store, stamp)).parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _marker(store: Store, stamp: str) -> Path:
    """An empty file, whose name says all."""
    content = bytes_checksum(store.column("digest").to_numpy().tobytes())
    header = bytes_checksum(ascii(store.header).encode())
    return cache_folder("compared") / f"{header:016x}-{content:016x}-{stamp}"
