"""A model's files as one whole: checking them, and reading or replacing them as a run trains."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from earsmith.checksums import file_checksum
from earsmith.errors import UserError
from earsmith.files import JsonObject, read_versioned, remove
from earsmith.runs.folder import Run
from earsmith.runs.model import (
    CARD,
    CARD_VERSION,
    EXPORTED_LM,
    FACTS,
    GRAPH,
    HEADER,
    LM_WEIGHTS,
    NEXT_HEADER,
    WEIGHTS,
    ModelHeader,
    damaged,
    is_export,
)
from earsmith.runs.tensor_files import DamagedError, check_tensors

Result = TypeVar("Result")
_OLDER_FILES = (WEIGHTS, GRAPH, f"{GRAPH}.data", EXPORTED_LM, LM_WEIGHTS, HEADER)


def read_whole(folder: Path, read: Callable[[ModelHeader], Result]) -> Result:
    """Check the model, and call `read` with its header to take what is needed from its files."""
    return at_one_moment(folder, lambda: read(_checked_header(folder)))


def at_one_moment(folder: Path, read: Callable[[], Result]) -> Result:
    """Call `read`, and again if the model was replaced meanwhile: what it met was then no fault."""
    while True:
        before = _stamp(folder)
        try:
            result = read()
        except Exception:
            if _stamp(folder) == before:
                raise
        else:
            if _stamp(folder) == before:
                return result


def whole_header(folder: Path) -> ModelHeader:
    """The header of a model that is whole. Any other is refused."""
    return read_whole(folder, lambda header: header)


def is_whole(folder: Path) -> bool:
    with suppress(UserError):
        return bool(whole_header(folder))
    return False


def present_header(folder: Path) -> ModelHeader:
    """Unchecked, but with its `digest` even if it predates checksums."""
    return at_one_moment(folder, lambda: _with_own_checksums(ModelHeader.read(folder), folder))


def header_of_run(run: Run) -> ModelHeader | None:
    """None if it has no model. A finished run's weights without their header are refused."""
    is_finished = run.state_if_sound().get("state") == "finished"
    has_model = (run.model / HEADER).exists() or (is_finished and (run.model / WEIGHTS).exists())
    return present_header(run.model) if has_model else None


def replace_model(folder: Path, weights: Path, header: ModelHeader) -> None:
    """Rename `weights` to be the model's. At each moment, the weights there have their header."""
    upcoming = folder / NEXT_HEADER
    if upcoming.exists():  # A job was killed here, and this file may be the only right header.
        with suppress(UserError):
            ModelHeader.read(folder).write(folder)
    header = replace(header, checksums={WEIGHTS: file_checksum(weights)}, predates_checksums=False)
    header.write(folder, NEXT_HEADER)
    weights.replace(folder / WEIGHTS)
    upcoming.replace(folder / HEADER)
    remove(weights)  # Renaming does nothing if both names are links to one file.


def check_file(path: Path, checksum: str | None) -> None:
    """Without a `checksum`, it must be there, and weights must pass the one that they hold."""
    if not path.is_file():
        raise damaged(path, "it is missing")
    if checksum and file_checksum(path) != checksum:
        raise damaged(path, "its checksum is wrong")
    if not checksum and path.suffix == ".safetensors":
        try:
            check_tensors(path, may_be_foreign=True)
        except DamagedError as error:
            raise damaged(path, error) from error


def read_card_record(folder: Path) -> JsonObject:
    facts = read_versioned(folder / FACTS, "card", CARD_VERSION)
    names = facts.get("files")
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise damaged(folder / FACTS, "its list of files is lost")
    return facts


def shipped_files(folder: Path) -> Mapping[str, str | None]:
    """The files that card.json names, with their checksums. The card itself is the user's."""
    facts = read_card_record(folder)
    names = [name for name in facts["files"] if name not in (CARD, FACTS)]
    if any(name.startswith("/") or ".." in name.split("/") or "\0" in name for name in names):
        raise damaged(folder / FACTS, "it names a file outside its folder")
    return {name: facts.get("checksums", {}).get(name) for name in names}


def check_transformers_export(folder: Path) -> None:
    """Only its card.json has checksums. A Transformers model from elsewhere passes."""
    if not (folder / FACTS).is_file():
        return
    if any(b"earsmith" in path.read_bytes() for path in (folder / FACTS, *folder.glob(CARD))):
        for name, checksum in shipped_files(folder).items():
            check_file(folder / name, checksum)


def files_to_load(header: ModelHeader, folder: Path) -> Mapping[str, str | None]:
    """With their checksums. Of an older export, only the card knows the files."""
    if not header.predates_checksums:
        return header.checksums
    listed = shipped_files(folder) if (folder / FACTS).exists() else {}
    needed = {name: one for name, one in listed.items() if name in _OLDER_FILES}
    return needed or ({} if is_export(folder) else {WEIGHTS: None})


def _checked_header(folder: Path) -> ModelHeader:
    header = ModelHeader.read(folder)
    for name, checksum in files_to_load(header, folder).items():
        check_file(folder / name, checksum)
    if (folder / FACTS).exists():
        read_card_record(folder)
    return _with_own_checksums(header, folder)


def _with_own_checksums(header: ModelHeader, folder: Path) -> ModelHeader:
    is_needed = header.predates_checksums and (folder / WEIGHTS).exists()
    return header.with_files(folder, [WEIGHTS]) if is_needed else header


def _stamp(folder: Path) -> list[tuple[str, int, int]]:
    """It changes with the model. The files are in the order in which `replace_model` writes."""
    stamp = []
    for name in (NEXT_HEADER, WEIGHTS, HEADER, FACTS):
        # Opening a file makes NFS fetch its present attributes.
        with suppress(OSError), (folder / name).open("rb") as file:
            stat = os.fstat(file.fileno())
            stamp.append((name, stat.st_ino, stat.st_mtime_ns))
    return stamp
