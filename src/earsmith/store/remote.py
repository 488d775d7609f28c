"""A store at a URL: reading it in place, copying it here, and uploading one."""

import hashlib
import json
import tempfile
from contextlib import suppress
from pathlib import Path

from earsmith.console import note, size
from earsmith.errors import UserError
from earsmith.remote.copies import download_files, folder_for, upload_files
from earsmith.remote.places import Place
from earsmith.remote.url import Url
from earsmith.runs.folder import Run
from earsmith.store.header import damaged
from earsmith.store.reader import HEADER, INDEX, REJECTED, STORE_MARKERS, Store, is_store

# This file goes up first and is deleted last. It says which store the other files belong to.
UPLOADING = "uploading.json"


class RemoteStore(Store):
    """`path` is a temporary folder with the header and the index. A clip takes one request."""

    def __init__(self, url: Url, *, needs_shards: bool = True) -> None:
        self._url, self.files = url, url.entries().files
        if HEADER not in self.files:
            if UPLOADING in self.files:
                raise UserError(f"{url} is not finished. Run its `earsmith prepare` command again.")
            if self.files.keys() >= set(STORE_MARKERS):
                raise damaged(url / HEADER, "it is missing")
            advice = "Make a store with: earsmith prepare CORPUS -o STORE"
            url.check_exists(advice)
            raise UserError(f"{url} is not a store. {advice}")
        self._scratch = tempfile.TemporaryDirectory(prefix="earsmith-")
        folder = Path(self._scratch.name)
        for name in sorted(self.files.keys() & {HEADER, INDEX}):
            (url / name).download(folder / name)
        try:
            super().__init__(folder, needs_shards=needs_shards)
        except UserError as error:
            raise type(error)(str(error).replace(str(folder), str(url))) from None

    @property
    def place(self) -> Url:
        return self._url

    def _size_of(self, name: str) -> int | None:
        return self.files[name].size if name in self.files else None

    def read(self, name: str, offset: int, size: int) -> bytes:
        return (self._url / name).read(offset, offset + size)

    def copied_into(self, run: Run) -> Store:
        """A whole copy among the run's downloads, which every node can read without a network."""
        names, folder = _file_names(self), folder_for(self._url, run.downloads)
        if lacking := [name for name in names if name not in self.files and name != REJECTED]:
            raise UserError(f"{self._url} lacks {lacking[0]!r}. Delete it, and prepare it anew.")
        files = {name: self.files[name] for name in names if name in self.files}
        download_files(self._url, files, folder, self.checksums)
        return Store(folder)


def whole_copy(url: Url, run: Run, fingerprint: str | None) -> Store | None:
    """The copy of the store at `url` that the run trains on, if it is still there."""
    with suppress(UserError):
        if (store := Store(folder_for(url, run.downloads))).fingerprint == fingerprint:
            store.index.check()
            return store
    return None


def holds_store(place: Place) -> bool:
    """As `is_store`, for a URL too."""
    if isinstance(place, Path):
        return is_store(place)
    has_header = any((place / name).stat() for name in (HEADER, UPLOADING))
    return has_header or all((place / name).stat() for name in STORE_MARKERS)


def store_at(place: Place, *, needs_shards: bool = True) -> Store:
    if isinstance(place, Path):
        return Store(place, needs_shards=needs_shards)
    return RemoteStore(place, needs_shards=needs_shards)


def check_is_free(url: Url) -> None:
    """Refuse a place that cannot be written to, or that holds anything but an unfinished store."""
    if url.stat():
        raise UserError(f"{url} is a file. Give -o a new or empty folder.")
    folders, files = url.entries()
    if (folders or files) and UPLOADING not in files:
        raise UserError(f"{url} holds other files, and no store. Give -o a new or empty folder.")
    url.check_writable()


def check_can_upload(url: Url, fingerprint: str) -> None:
    """The place must be empty, or hold a part of this very store."""
    files = url.entries().files.keys()
    if HEADER in files:
        raise UserError(f"Another prepare has just written {url}. Run this one again to compare.")
    if files - {UPLOADING} and _pending(url)[0] != fingerprint:
        raise UserError(
            f"{url} holds an unfinished store of another corpus or other settings. "
            "Run its own command again to finish it, or delete it first."
        )


def upload_store(store: Store, url: Url) -> None:
    """The header goes last. An interrupted upload continues with the file that it was at."""
    check_can_upload(url, store.fingerprint)
    with (store.path / INDEX).open("rb") as index:
        # Two builds of one store may differ in their bytes, so their shards must not be mixed.
        build = [store.fingerprint, hashlib.file_digest(index, "sha256").hexdigest()]
    present, files = url.entries().files, {n: store.path / n for n in _file_names(store)[:-1]}
    if _pending(url) != build:
        for name in present.keys() & files.keys():
            (url / name).remove()
        present = {}
        (url / UPLOADING).write(json.dumps(build).encode())
    missing = {
        name: path
        for name, path in files.items()
        if name not in present or present[name].size != path.stat().st_size
    }
    note(f"Uploading {size(sum(path.stat().st_size for path in missing.values()))} to {url}")
    upload_files(missing, url)
    if _pending(url) != build:
        raise UserError(f"Another prepare is writing {url}. Wait for it, then run this one again.")
    (url / HEADER).write(store.path / HEADER)
    (url / UPLOADING).remove()


def _pending(url: Url) -> list[str]:
    """The fingerprint and the index's digest of the store that is being uploaded, if any."""
    with suppress(ValueError, TypeError):
        if (url / UPLOADING).stat():
            fingerprint, digest = json.loads((url / UPLOADING).read())
            return [fingerprint, digest]
    return ["", ""]


def _file_names(store: Store) -> list[str]:
    """The header comes last."""
    return [*store.shards, *store.header["noise"], REJECTED, INDEX, HEADER]
