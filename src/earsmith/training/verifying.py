"""Checking a run's files, other than its model and its store. The run may be training."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from earsmith.checksums import Verification
from earsmith.errors import UserError
from earsmith.runs.clips import read_clips
from earsmith.runs.config import read_settings, recorded_checksum
from earsmith.runs.folder import Run
from earsmith.runs.metrics import raw_lines
from earsmith.runs.metrics_faults import check_metrics
from earsmith.runs.records import holds_checksum, line_checksum
from earsmith.runs.result_cache import DEV_HYPOTHESES, SCORES, read_cache_file
from earsmith.runs.sounds import is_as_recorded, sounds_file
from earsmith.runs.tensor_files import DamagedError, check_checkpoint, check_tensors
from earsmith.store.run_records import read_corpus_record, read_vocabulary


def verify_run_files(run: Run, found: Verification) -> None:
    if run.state_file.exists() or run.is_set_up:
        with found.checking(run.state_file, has_checksum=holds_checksum(run.state_file)):
            run.state()
    _verify_chain(run, found)
    if not run.is_set_up:
        return
    tune = "full"
    has_checksum = run.config_file.exists() and recorded_checksum(run) is not None
    with found.checking(run.config_file, has_checksum=has_checksum):
        tune = read_settings(run).model.tune
    for path, read in (
        (run.vocabulary_file, read_vocabulary),
        (run.corpus_file, read_corpus_record),
    ):
        with found.checking(path, has_checksum=holds_checksum(path)):
            read(run)
    with found.checking(run.clips_file):  # Any zip archive has a checksum for each member.
        read_clips(run)
    for kind, record in run.state_if_sound().get("sounds", {}).items():
        with found.checking(path := sounds_file(run, kind)):
            if not is_as_recorded(path, record):
                raise UserError(
                    f"{path} is damaged or missing. Only further training needs it, and makes it "
                    f"again from the folder after --{kind}."
                )
    for path in filter(Path.exists, (run.path / SCORES, run.path / DEV_HYPOTHESES)):
        with found.checking(path, has_checksum=holds_checksum(path)):
            read_cache_file(path)
    step = run.state_if_sound().get("step")
    if step or run.metrics_file.exists():
        with found.checking(run.metrics_file, has_checksum=_lines_have_checksums(run.metrics_file)):
            check_metrics(run)
    _verify_weights(run, found, step=step, needs_base=tune != "full")


def _verify_chain(run: Run, found: Verification) -> None:
    chain = run.chain
    for path, read, has_checksum in (
        (chain.record_file, chain.record, holds_checksum(chain.record_file)),
        (chain.ended_file, chain.checked_ending, _lines_have_checksums(chain.ended_file)),
        (chain.ids_file, chain.ids, False),
    ):
        if path.exists():
            with found.checking(path, has_checksum=has_checksum):
                read()


def _verify_weights(run: Run, found: Verification, *, step: int | None, needs_base: bool) -> None:
    """`step` is that of the last checkpoint, and must be read before they are listed."""
    checkpoints = sorted(
        path
        for path in run.checkpoints.glob("step-*")
        if path.suffix in (".safetensors", ".sharded")
    )
    if step and not any(path.stem >= f"step-{step:09d}" for path in checkpoints):
        found.faults.append(
            f"{run.checkpoints} is damaged (the checkpoint of step {step:,} is missing). Only "
            "further training needs it. Restore it from a copy."
        )
    newest = None
    for path in checkpoints:
        fix = "Restore it from a copy, or delete it: training goes on from the newest sound one."
        newest = _verify_tensors(path, found, fix) or newest
    for path in sorted(run.best.glob("step-*.safetensors")):
        _verify_tensors(path, found, "Restore it from a copy, or delete it: the next best serve.")
    if run.base_file.exists():
        _verify_tensors(run.base_file, found, f"Restore it from a copy, or {run.start_anew}.")
    needed = [run.base_file] if needs_base and checkpoints else []
    # The whole of `best/` may be deleted, and a finished run needs none of it.
    if newest and run.best.exists() and run.state_if_sound().get("state") != "finished":
        needed += [
            run.best / f"step-{one['step']:09d}.safetensors" for one in newest["progress"]["best"]
        ]
    missing = [path for path in needed if not path.exists()]
    # A job drops best weights once it has dropped the checkpoints that need them.
    if all(path.exists() for path in checkpoints):
        found.faults += [
            f"{path} is damaged (it is missing). Restore it from a copy." for path in missing
        ]


def _verify_tensors(path: Path, found: Verification, fix: str) -> Any:
    """Returns a sound file's metadata. A file that a job has deleted meanwhile is passed over."""
    check = check_checkpoint if path.parent.name == "checkpoints" else check_tensors
    with suppress(FileNotFoundError), found.checking(path):
        written = path.stat().st_ino
        try:
            return check(path)
        except DamagedError as error:
            if path.stat().st_ino != written:  # A job has written this step again.
                raise FileNotFoundError from error
            raise UserError(f"{path} is damaged ({error}). {fix}") from error
    return None


def _lines_have_checksums(path: Path) -> bool:
    with suppress(ValueError):
        return all(
            line_checksum(line.data) is not None for line in raw_lines(path) if line.is_whole
        )
    return False
