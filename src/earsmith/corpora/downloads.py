"""Fetching a public corpus's archive: resumable, checksummed, and only if it fits the disk."""

import hashlib
import http.client
import re
import shutil
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from earsmith.console import ProgressBar, note, size
from earsmith.errors import UserError
from earsmith.lock import LockedError, locked

TRIES_WITHOUT_PROGRESS = 4
TIMEOUT_SECONDS = 30
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class Archive:
    folder_url: str
    name: str
    checksum: str
    """As its publisher gives it: `md5:...` or `sha256:...`. Empty for a user's own link."""
    query: str = ""
    """A signed link's token, which must reach no log."""


_SPEECH_COMMANDS = "https://storage.googleapis.com/download.tensorflow.org/data"
_LIBRISPEECH = (
    (12, "dev-clean", "42e2234ba48799c1f50f24a7926300a1"),
    (12, "dev-other", "c8d0bcc9cca99d4f8b62fcc847357931"),
    (12, "test-clean", "32fa31d27d2e1cad72775fee3f4849a9"),
    (12, "test-other", "fb5a50374b501bb3bac4815ee91d3135"),
    (12, "train-clean-100", "2a93770f6d5c6c964bc36631d331a522"),
    (12, "train-clean-360", "c0e676e450a7ff2f54aeade5171606fa"),
    (12, "train-other-500", "d1a0fd59409feb2c614ce4d30c387708"),
    (31, "dev-clean-2", "6d7ab67ac6a1d2c993d050e16d61080d"),
    (31, "train-clean-5", "5df7d4e78065366204ca6845bb08f490"),
)
ARCHIVES = {
    "speech-commands": Archive(
        _SPEECH_COMMANDS,
        "speech_commands_v0.02.tar.gz",
        "sha256:af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58",
    ),
    "speech-commands-v1": Archive(
        _SPEECH_COMMANDS,
        "speech_commands_v0.01.tar.gz",
        "sha256:743935421bb51cccdb6bdd152e04c5c70274e935c82119ad7faeec31780d811d",
    ),
    **{
        f"librispeech-{subset}": Archive(
            f"https://www.openslr.org/resources/{resource}", f"{subset}.tar.gz", f"md5:{md5}"
        )
        for resource, subset, md5 in _LIBRISPEECH
    },
}


def archive_named(data: str, *, even_if_here: bool = False) -> Archive | None:
    """What to fetch for a `train` whose DATA is a link, or the name of a public corpus."""
    if data.startswith(("http://", "https://")):
        address, mark, query = data.partition("?")
        folder_url, _, name = address.rpartition("/")
        if not re.fullmatch(r"\w[\w.%+-]*", name) or folder_url.endswith("/"):
            raise UserError("The link to the corpus must end in the name of a tar or zip file.")
        return Archive(folder_url, name, "", mark + query)
    return ARCHIVES.get(data) if even_if_here or not Path(data).exists() else None


def fetch_into(archive: Archive, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with locked(folder, f".{archive.name}.claim"):
            return _fetch(archive, folder)
    except LockedError as holder:
        raise UserError(f"{holder} is fetching {archive.name} already. Wait for it.") from None


def _fetch(archive: Archive, folder: Path) -> Path:
    target, partial = folder / archive.name, folder / f"{archive.name}.part"
    if target.exists():
        if not _matches(target, archive.checksum):
            raise UserError(f"{target} exists, and has the wrong checksum. Move or delete it.")
        note(f"{target} is already there.")
        return target
    url, failures = f"{archive.folder_url.rstrip('/')}/{archive.name}{archive.query}", 0
    server = urlsplit(url).hostname  # A mirror's address may hold a token.
    note(f"Fetching {archive.name} from {server} into {folder}")
    while True:
        before = _size_of(partial)
        try:
            _continue(url, partial)
            break
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            failures = 0 if _size_of(partial) > before else failures + 1
            refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
            if refused or failures >= TRIES_WITHOUT_PROGRESS:
                cause = getattr(error, "reason", type(error).__name__)  # Others may quote the link.
                raise UserError(
                    f"{archive.name} cannot be fetched from {server} ({cause}). Run the same "
                    "command to continue, or name another server with --mirror."
                ) from None
            time.sleep(failures / 2)
    if not _matches(partial, archive.checksum):
        partial.unlink()
        raise UserError(
            f"{archive.name} from {server} has the wrong checksum, and was deleted. Run the same "
            "command again, or name another server with --mirror."
        )
    return partial.replace(target)


def _continue(url: str, partial: Path) -> None:
    have = _size_of(partial)
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # It is whole, or the checksum will say otherwise.
        raise
    with response:
        continues = re.match(rf"bytes {have}-", response.headers.get("Content-Range", ""))
        left = int(response.headers.get("Content-Length") or 0)
        free = shutil.disk_usage(partial.parent).free + (0 if continues else have)
        if left > free:
            raise UserError(
                f"{partial.stem} needs {size(left)} more, and {partial.parent} has {size(free)} "
                "free. Free some space, or name a folder on another disk."
            )
        with (
            partial.open("ab" if continues else "wb") as file,
            ProgressBar(partial.stem, left // 10**6, "MB") as bar,
        ):
            taken = 0
            while block := response.read1(_BLOCK_BYTES):
                file.write(block)
                bar.advance((taken + len(block)) // 10**6 - taken // 10**6)
                taken += len(block)
        if taken < left:
            raise ConnectionError("the connection was closed early")


def _size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _matches(path: Path, checksum: str) -> bool:
    if not checksum:
        return True
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return digest.hexdigest() == expected
