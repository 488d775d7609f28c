"""Checked copies of what is published, which stay as they are while a run or an export goes on."""

import shutil
from dataclasses import replace
from pathlib import Path

from earsmith.checksums import Verification
from earsmith.errors import UserError
from earsmith.files import link_or_copy
from earsmith.release.card import CardFacts, read_facts
from earsmith.release.card_edits import OldCard
from earsmith.release.verifying import verify_model
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import WEIGHTS, ModelHeader
from earsmith.runs.model_files import at_one_moment, read_whole, shipped_files
from earsmith.runs.tensor_files import DamagedError, check_checkpoint, check_tensors


def copy_model(folder: Path, scratch: Path) -> ModelHeader:
    """Its weights, and their header, which is returned as it was read."""

    def copy(header: ModelHeader) -> ModelHeader:
        (scratch / WEIGHTS).unlink(missing_ok=True)
        link_or_copy(folder / WEIGHTS, scratch / WEIGHTS)
        return header

    header = read_whole(folder, copy)
    replace(header, checksums={WEIGHTS: header.checksums[WEIGHTS]}).write(scratch)
    return header


def copy_shipped(folder: Path, scratch: Path) -> tuple[CardFacts, OldCard | None]:
    """All the files of an export or a published model but its card, which is returned."""

    def copy() -> tuple[CardFacts, OldCard | None]:
        verify_model(folder, found := Verification())
        if found.faults:
            raise UserError(found.faults[0])
        shutil.rmtree(scratch)
        scratch.mkdir(mode=0o700)
        for name in shipped_files(folder):
            link_or_copy(folder / name, scratch / name)
        return read_facts(folder), OldCard.in_folder(folder)

    return at_one_moment(folder, copy)


def copy_checkpoint(run: Run | None, folder: Path, scratch: Path) -> None:
    """The run's last, and the frozen weights if it needs them."""
    if not run or not (last := max(run.checkpoints.glob("step-*"), default=None)):
        raise UserError(f"{folder} has no run with a checkpoint. Leave out --checkpoint.")
    for path in [last, *[run.base_file] * (read_settings(run).model.tune != "full")]:
        copy = scratch / path.relative_to(run.path)
        try:
            for part in sorted(path.iterdir()) if path.is_dir() else [path]:  # It may be sharded.
                link_or_copy(part, scratch / part.relative_to(run.path))
            check_checkpoint(copy) if path == last else check_tensors(copy)
        except (DamagedError, FileNotFoundError) as error:
            if path == last and not last.exists():  # The run has just made way for a newer one.
                shutil.rmtree(copy.parent, ignore_errors=True)
                return copy_checkpoint(run, folder, scratch)
            raise UserError(
                f"{path} is damaged ({error}). Restore it from a copy, or leave out --checkpoint."
            ) from error
    return None
