"""Checking a saved model, an export or a published model whole. It needs no PyTorch."""

import hashlib
import json
from importlib.util import find_spec
from pathlib import Path

from earsmith.checksums import Verification
from earsmith.corpora.compression import decompressed, reporting_damage
from earsmith.errors import UserError
from earsmith.families.family import recorded_family
from earsmith.families.recogniser import ModelInfo
from earsmith.inference.loading import open_unchecked
from earsmith.release.card import card_text, read_facts
from earsmith.runs.model import (
    CARD,
    EXPORTED_LM,
    FACTS,
    GRAPH,
    HEADER,
    LM_WEIGHTS,
    WEIGHTS,
    ModelHeader,
    damaged,
    fix_for,
    is_export,
    whole_folder,
)
from earsmith.runs.model_files import at_one_moment, check_file, files_to_load, shipped_files
from earsmith.runs.records import holds_checksum
from earsmith.runs.result_cache import read_cache_file
from earsmith.runs.tensor_files import METADATA_KEY


def verify_model(folder: Path, found: Verification) -> None:
    """The card is the user's to edit, so it is not checked."""
    folder = whole_folder(folder)
    own = at_one_moment(folder, lambda: _verify(folder))
    found.checked += own.checked
    found.unchecked += own.unchecked
    found.faults += dict.fromkeys(own.faults)


def is_shipped_folder(folder: Path) -> bool:
    """Whether `export` or `publish` wrote it, even if it has since lost its card.json."""
    card = (folder / CARD).read_bytes() if (folder / CARD).is_file() else b""
    has_own_card = b"library_name:" in card and b"earsmith" in card
    return (
        (folder / FACTS).exists()
        or has_own_card
        or ((folder / HEADER).exists() and is_export(folder))
    )


def _verify(folder: Path) -> Verification:
    found, checksums = Verification(), dict[str, str | None]()
    is_transformers = (folder / "config.json").exists() and not is_export(folder)
    if is_shipped_folder(folder):
        with found.checking(folder / FACTS, has_checksum=holds_checksum(folder / FACTS)):
            check_file(folder / FACTS, None)
            checksums |= shipped_files(folder)
            card_text(read_facts(folder), folder.name)
    if HEADER in checksums or not (is_transformers and is_shipped_folder(folder)):
        with found.checking(folder / HEADER, has_checksum=holds_checksum(folder / HEADER)):
            check_file(folder / HEADER, checksums.pop(HEADER, None))
            header = ModelHeader.read(folder)
            _check_can_be_read(folder, header)
            checksums = {**files_to_load(header, folder), **checksums}
            checksums.pop(HEADER, None)
    for name in (WEIGHTS, EXPORTED_LM, LM_WEIGHTS):
        if (folder / name).exists():
            checksums.setdefault(name, None)
    for name, checksum in checksums.items():
        path = folder / name
        with found.checking(path, has_checksum=bool(checksum) or _has_own_checksum(path)):
            check_file(path, checksum)
            if not checksum:
                _check_older_file(path)
    return found


def _has_own_checksum(path: Path) -> bool:
    if path.suffix == ".safetensors" and path.is_file():
        with path.open("rb") as file:
            return f'"{METADATA_KEY}"'.encode() in file.read(64)
    return path.name == EXPORTED_LM or (path.suffix == ".json" and holds_checksum(path))


def _check_can_be_read(folder: Path, header: ModelHeader) -> None:
    try:
        ModelInfo.of(recorded_family(header.family, header.vocabulary), header)
    except (LookupError, TypeError, ValueError) as error:
        if header.predates_checksums:
            raise damaged(folder / HEADER, repr(error)) from error


def _check_older_file(path: Path) -> None:
    """As far as a file without a recorded checksum allows."""
    if path.name == GRAPH and find_spec("onnxruntime"):
        open_unchecked(path.parent, ModelHeader.read(path.parent))
    elif path.name == EXPORTED_LM:
        with path.open("rb") as file, reporting_damage(f"{path} is damaged", fix_for(path)):
            content = decompressed(file)
            while content.read(1 << 20):
                pass
    elif path.name == LM_WEIGHTS:
        _check_lm_weights(path)
    elif path.suffix == ".json":
        with reporting_damage(f"{path} is damaged", fix_for(path)):
            json.loads(path.read_bytes())


def _check_lm_weights(path: Path) -> None:
    """A shipped model's must be of its own language model, and those that its card states."""
    saved, folder = read_cache_file(path), path.parent
    if not ((folder / FACTS).exists() and (folder / EXPORTED_LM).exists()):
        return
    if not (stated := read_facts(folder).get("lm")):
        return
    with (folder / EXPORTED_LM).open("rb") as file:
        entry = saved["entries"].get(hashlib.file_digest(file, "sha256").hexdigest())
    expected = {key: value for key, value in stated.items() if key not in ("name", "digest")}
    if entry != expected or saved["steps"] != ModelHeader.read(folder).steps:
        raise UserError(
            f"{path} or {folder / EXPORTED_LM} is damaged (they do not match each other and the "
            f"card). {fix_for(path)}"
        )
