"""`download`: fetch a public corpus's archive, which `prepare` and `train` read as it is."""

from pathlib import Path

from earsmith.corpora.downloads import fetch_into, public_archive
from earsmith.remote.places import local_path


def download(name: str, folder: str | Path, *, mirror: str | None = None) -> Path:
    """Download a public corpus's archive into `folder`, and return the archive's path.

    `name` is a corpus that earsmith knows, such as `speech-commands`. `mirror` is the address of a
    folder on another server that holds the same file.
    """
    return fetch_into(
        public_archive(name, mirror), local_path(folder, "The folder to download into")
    )
