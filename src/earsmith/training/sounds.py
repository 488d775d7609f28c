"""The noise and the rooms of a run: copied into it once by rank 0, and mapped by every rank.

Later jobs read only the copy, so they hear the same sounds whatever becomes of the user's folders.
"""

from collections.abc import Iterator
from pathlib import Path

from earsmith.audio.decode import SAMPLE_RATE, AudioError
from earsmith.checksums import file_checksum
from earsmith.console import duration, note, warn
from earsmith.errors import UserError
from earsmith.runs.folder import Run
from earsmith.runs.sounds import Sound, is_as_recorded, sounds_file, write_sounds
from earsmith.runs.state import SoundsRecord
from earsmith.settings.recipe import AugmentSettings
from earsmith.store.sound_folders import SoundFolder, sound_folders

_NAMED_FILES = 3


def copy_sounds(run: Run, settings: AugmentSettings) -> None:
    """For a new run."""
    records = {folder.kind: _copy(folder, run) for folder in sound_folders(settings)}
    if records or "sounds" in run.state():
        run.record("running", "setting up", sounds=records)


def recover_sounds(run: Run, settings: AugmentSettings, given: AugmentSettings) -> None:
    """Make a damaged copy again, from the folder that this job was `given` or else the run's."""
    named = {folder.kind: folder for folder in (*sound_folders(settings), *sound_folders(given))}
    for kind in (folder.kind for folder in sound_folders(settings)):
        state, path, folder = run.state(), sounds_file(run, kind), named[kind]
        record = state.get("sounds", {}).get(kind)
        if record and is_as_recorded(path, record):
            continue
        if record and not _is_same(folder, record):
            raise UserError(
                f"{path} is damaged or missing, and {folder.path} does not hold the files that it "
                f"was made from. Give --{kind} those, restore it from a copy, or {run.start_anew}."
            )
        records = state.get("sounds", {}) | {kind: _copy(folder, run)}
        run.record(state["state"], state["reason"], sounds=records)
        warn(f"{path} was damaged, and is made again.")


def is_run_folder(run: Run, folder: SoundFolder, began_with: str) -> bool:
    """Whether a later job's `folder` stands for the one that the run copied, and is no other."""
    record, path = run.state().get("sounds", {}).get(folder.kind), folder.path
    if record and _is_same(folder, record):
        return True
    if not path.exists():
        is_named_again, change = path.name == Path(began_with).name, "is no longer there"
    else:
        is_named_again, change = path.resolve() == Path(began_with).resolve(), "has changed"
    if is_named_again and record:
        warn(
            f"{path} {change}. The run goes on with its own copy of the {folder.kind} that it "
            "began with."
        )
    return is_named_again


def _is_same(folder: SoundFolder, record: SoundsRecord) -> bool:
    return folder.path.exists() and folder.fingerprint() == record["fingerprint"]


def _copy(folder: SoundFolder, run: Run) -> SoundsRecord:
    folder.check()
    file_samples, faults = list[int](), list[str]()

    def sounds() -> Iterator[Sound]:
        for file, found in folder.read():
            if isinstance(found, AudioError):
                faults.append(f"\n  {file}: {found}")
            else:
                file_samples.append(sum(map(len, found)))
                yield from found

    write_sounds(path := sounds_file(run, folder.kind), sounds())
    if faults:
        examples = "".join(faults[:_NAMED_FILES])
        warn(f"{len(faults):,} file(s) of {folder.path} are left out, such as:{examples}")
    if not file_samples:
        raise UserError(f"Too few files of {folder.path} can be used. Name a folder within it.")
    seconds, files, used = sum(file_samples) / SAMPLE_RATE, len(folder.files), len(file_samples)
    taken = f"{duration(seconds)} of noise" if folder.kind == "noise" else "rooms"
    note(f"Taking {taken} from {used:,} of the {files:,} audio file(s) in {folder.path}.")
    return SoundsRecord(
        name=folder.path.name,
        files=files,
        used_files=used,
        seconds=seconds,
        fingerprint=folder.fingerprint(),
        checksum=file_checksum(path),
    )
