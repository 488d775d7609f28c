"""Publishing to a folder at a URL, where nothing can be renamed into place."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from earsmith.errors import UserError
from earsmith.inference.remote_models import MODEL_MARKERS, PUBLISHING, SPARE_FOLDERS, whole_part
from earsmith.release.card import files_listed
from earsmith.remote.copies import upload_files
from earsmith.remote.url import Url
from earsmith.runs.model import FACTS


def replaceable_files(url: Url) -> set[str]:
    """The files at `url`, which must all belong to a published model or an unfinished one."""
    if url.stat():
        raise UserError(f"{url} is a file. Name a new or empty folder.")
    present, known = set(url.files_below()), {PUBLISHING}
    for listing in present & {FACTS, PUBLISHING}:
        known |= files_listed((url / listing).read())
    known |= {name for name in present if name.partition("/")[0] in SPARE_FOLDERS}
    if present - known:
        raise UserError(f"{url} holds other files. Name a new or empty folder.")
    return present - {PUBLISHING}


def read_published(url: Url, name: str) -> bytes | None:
    """A file of the model that is whole there."""
    whole = whole_part(url) if (url / PUBLISHING).stat() else ""
    file = url / whole / name if whole else url / name
    return file.read() if file.stat() else None


def upload_model(files: Mapping[str, Path], url: Url) -> None:
    """Replace the model at `url`. It goes to a spare folder first, unless there is none to lose."""
    earlier, last = replaceable_files(url), {FACTS, *MODEL_MARKERS}
    whole = "" if FACTS in earlier else None
    if (url / PUBLISHING).stat():
        whole = whole_part(url)
    spare = next(name for name in SPARE_FOLDERS if name != whole)
    in_order = {name: files[name] for name in sorted(files, key=lambda name: name in last)}

    def announce(whole: str | None) -> None:
        pending = {"format": "earsmith-card", "files": sorted({*earlier, *files}), "whole": whole}
        (url / PUBLISHING).write(json.dumps(pending).encode())

    def remove(names: Iterable[str]) -> None:
        for name in names:
            (url / name).remove()

    announce(whole)
    remove(in_spare := {name for name in earlier if name.startswith(f"{spare}/")})
    if whole is not None:
        upload_files(in_order, url / spare)
        announce(spare)
    # Meanwhile the folder itself has none of the files by which a model is known.
    remove(earlier & last)
    remove(earlier - in_spare - files.keys() - last)
    upload_files(in_order, url)
    if whole is not None:
        announce("")
        remove(f"{spare}/{name}" for name in files)
    remove([PUBLISHING])
