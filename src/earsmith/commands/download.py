"""`download`: a public corpus's archive, which `prepare` and `train` take as it is."""

from dataclasses import replace
from pathlib import Path

from earsmith.corpora.downloads import ARCHIVES, fetch_into
from earsmith.errors import UserError


def download(name: str, folder: str | Path, *, mirror: str | None = None) -> Path:
    """Fetch the archive into `folder`, and return its path.

    `mirror` is the address of a folder on another server that holds the same file.
    """
    key, folder = name.lower().replace("_", "-").replace("/", "-"), Path(folder)
    if key.replace("-", "").startswith(("commonvoice", "cv")):
        raise UserError(
            "Common Voice asks each user to accept its terms, so it cannot be fetched for you. "
            "Get your language's archive through https://commonvoice.mozilla.org/datasets and, "
            "without unpacking it, run: earsmith prepare ARCHIVE.tar.gz -o STORE"
        )
    archive = ARCHIVES.get(key) or ARCHIVES.get(f"librispeech-{key}")
    if archive is None:
        raise UserError(f"There is no corpus named {name}. Choose from: {', '.join(ARCHIVES)}.")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise UserError("--mirror must be an address that begins with http:// or https://.")
    return fetch_into(replace(archive, folder_url=mirror or archive.folder_url), folder)
