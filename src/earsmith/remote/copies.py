"""Copying a folder's files from and to a URL, so that a part never passes for the whole."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from earsmith.checksums import file_checksum
from earsmith.console import ProgressBar, note, size
from earsmith.errors import UserError
from earsmith.files import remove, replacing, write_json
from earsmith.lock import LOCK_FILE
from earsmith.remote.url import ObjectStat, RemoteError, Url, is_plain
from earsmith.waiting import wait_for_lock

# In a local copy, this file gives the remote files' versions, and the checksums of those copied.
_VERSIONS = ".versions.json"


def folder_for(url: Url, parent: Path) -> Path:
    """The one folder under `parent` that stands for this URL."""
    return parent / hashlib.sha256(os.fsencode(str(url))).hexdigest()[:16]


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "earsmith" / kind


def download_files(
    url: Url,
    files: Mapping[str, ObjectStat],
    folder: Path,
    expected: Mapping[str, str] | None = None,
) -> None:
    """Make `folder` hold just these files of `url`. It continues an interrupted copy.

    They arrive in the order given, so the file that marks the folder as whole goes last. A file
    that has been damaged here is fetched again. One that arrives without its `expected` checksum is
    refused.
    """
    if odd := [name for name in files if "/" in name or not is_plain(name)]:
        raise UserError(f"{url} names the file {odd[0]!r}, which lies outside it. Make it again.")
    with wait_for_lock(folder, f"fetching {url}"):
        versions = {name: list(stat) for name, stat in files.items()}
        checksums = _discard_stale(folder, versions)
        missing = {name: stat for name, stat in files.items() if name not in checksums}
        if not missing:
            return
        needed, free = sum(stat.size for stat in missing.values()), shutil.disk_usage(folder).free
        if needed > free:
            raise UserError(
                f"A copy of {url} needs {size(needed)} in {folder}, whose disk has {size(free)} "
                "free. Free some space, then run the same command."
            )
        note(f"Fetching {url} ({size(needed)}) into {folder}")
        with ProgressBar("Fetching", needed // 10**6, "MB") as bar:
            for name, stat in missing.items():
                with replacing(folder / name) as partial:
                    (url / name).download(partial)
                    if (now := (url / name).stat()) is None or not _is_same(now, stat, partial):
                        raise RemoteError(
                            f"{url / name} changed while it was read. Run the same command again."
                        )
                    checksums[name] = file_checksum(partial)
                    if (expected or {}).get(name) not in (None, checksums[name]):
                        raise UserError(
                            f"{url / name} is damaged: it fails its checksum. Run the same command "
                            "to fetch it again. If that fails too, upload it anew."
                        )
                write_json(folder / _VERSIONS, {"versions": versions, "checksums": checksums})
                bar.advance(stat.size // 10**6)


def upload_files(files: Mapping[str, Path], url: Url) -> None:
    """In the order given."""
    sizes = {name: path.stat().st_size for name, path in files.items()}
    with ProgressBar("Uploading", sum(sizes.values()) // 10**6, "MB") as bar:
        for name, path in files.items():
            (url / name).write(path)
            bar.advance(sizes[name] // 10**6)


def _is_same(now: ObjectStat, listed: ObjectStat, copy: Path) -> bool:
    """Dates are left out, since a listing may round them differently."""
    return now.tag == listed.tag and now.size == listed.size == copy.stat().st_size


def _discard_stale(folder: Path, versions: Mapping[str, object]) -> dict[str, str]:
    """Delete all but the whole copies of these versions, and return the checksums of those."""
    checksums = {}
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads((folder / _VERSIONS).read_text("utf-8"))
        if saved["versions"] == versions:
            checksums = dict(saved["checksums"])
    whole = {
        name: checksums[name]
        for name in checksums.keys() & versions.keys()
        if (folder / name).is_file() and file_checksum(folder / name) == checksums[name]
    }
    # The file that arrives last goes first, so that what is left never looks whole.
    if whole.keys() != versions.keys():
        whole.pop(list(versions)[-1], None)
    for name in dict.fromkeys([*reversed(list(versions)), *os.listdir(folder)]):  # noqa: PTH208
        if name not in whole and name not in (LOCK_FILE, _VERSIONS):
            remove(folder / name)
    return whole
