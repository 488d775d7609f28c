"""`verify`: check a store, run, model or export against its checksums."""

from pathlib import Path
from typing import TypedDict

from earsmith.checksums import Verification
from earsmith.errors import UserError, require_utf8
from earsmith.inference.remote_models import fetch_model
from earsmith.release.verifying import is_shipped_folder, verify_model
from earsmith.remote.places import Place, place_named
from earsmith.remote.url import Url
from earsmith.runs.folder import Run
from earsmith.runs.model import HEADER, WEIGHTS
from earsmith.store.reader import INDEX
from earsmith.store.remote import holds_store
from earsmith.store.verifying import verify_store
from earsmith.training.verifying import verify_run_files


class VerifyResult(TypedDict):
    path: str
    kind: str
    checked: list[str]
    unchecked: list[str]


def verify(path: str | Path) -> VerifyResult:
    """Check every file of a store, a run, a model or an export for damage, and change nothing.

    Damage raises `UserError`, which names each damaged file and its fix. The result has `kind`, the
    files that are `checked`, and those that are `unchecked` because an earlier release wrote them
    without a checksum. Those are checked only as far as their content allows.
    """
    found = Verification()
    kind = _check(place_named(path), found)
    if faults := list(dict.fromkeys(found.faults)):
        listed = "".join(f"\n  {fault}" for fault in faults)
        raise UserError(f"{path} has {len(faults)} faults:{listed}" if faults[1:] else faults[0])
    return {
        "path": str(path),
        "kind": kind,
        "checked": list(map(str, found.checked)),
        "unchecked": list(map(str, found.unchecked)),
    }


def _check(place: Place, found: Verification) -> str:
    """Returns its kind, which is told by any of several files, since one may be lost."""
    if _is_store(place):
        verify_store(place, found)
        return "store"
    folder = fetch_model(place) if isinstance(place, Url) else place
    require_utf8(folder)
    run = Run(folder)
    if run.state_file.exists() or run.is_set_up:
        verify_run_files(run, found)
        if _is_model(run.model) or run.state_if_sound().get("state") == "finished":
            verify_model(run.model, found)
        for store in filter(_is_store, [run.data, *sorted(run.data.glob("[0-9]*"))]):
            verify_store(store, found)
        return "run"
    if _is_model(folder):
        verify_model(folder, found)
        return "model"
    cause = "is not a store, run, model or export" if folder.exists() else "does not exist"
    raise UserError(f"{folder} {cause}. Name a folder that earsmith wrote.")


def _is_store(place: Place) -> bool:
    return holds_store(place) or (isinstance(place, Path) and (place / INDEX).exists())


def _is_model(folder: Path) -> bool:
    is_foreign = (folder / "config.json").exists()
    has_weights = (folder / WEIGHTS).exists() and not is_foreign
    return (folder / HEADER).exists() or has_weights or is_shipped_folder(folder)
