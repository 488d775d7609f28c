"""Planning a run into one frozen record.

Rank 0 locks the folder, finds the store and settles the settings, and leaves the outcome in the
run's files. Every rank of every job then reads its plan from those files.
"""

import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from earsmith.console import note
from earsmith.errors import EXIT_USER, UserError
from earsmith.families.building import family_of
from earsmith.families.family import Family
from earsmith.files import remove
from earsmith.launch.stops import Interrupted
from earsmith.lock import LockedError, locked
from earsmith.models.registry import PRETRAINED, saved_name
from earsmith.runs.clips import read_clips
from earsmith.runs.config import read_settings, write_settings
from earsmith.runs.folder import Run
from earsmith.runs.metrics import last_checksum
from earsmith.runs.metrics_faults import lacks_end
from earsmith.settings.run import Settings
from earsmith.store.combined import stores_in
from earsmith.store.of_run import as_one_store, places_of_store
from earsmith.store.reader import Clips, Store
from earsmith.store.run_records import read_vocabulary
from earsmith.store.staging import staged
from earsmith.text.encoded import EncodedTexts, encode_texts
from earsmith.text.languages import UNKNOWN
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Tokenizer
from earsmith.training.best_weights import settings_to_restore_model
from earsmith.training.changes import continued_settings, is_finished
from earsmith.training.checkpoint_files import newest_sound
from earsmith.training.corpus import open_stores, reopen_stores
from earsmith.training.hardware import Hardware
from earsmith.training.job import Job
from earsmith.training.mixture import mean_scale
from earsmith.training.new_run import write_new_run
from earsmith.training.recovery import recover_files, recover_state
from earsmith.training.sounds import recover_sounds
from earsmith.training.start import FINISHED_ALREADY

NothingToTrain = Literal["paused", "finished"]


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """All that is fixed before the first step."""

    run: Run
    settings: Settings
    family: Family
    tokenizer: Tokenizer
    train: Clips
    joinable: NDArray[np.bool_]
    """Which training clips may be joined to others."""
    tokens: NDArray[np.int64] | None = None
    """For a model with a window: how many of its tokens each training clip takes."""
    dev: Clips
    """The part of dev that this run evaluates on."""
    scales: Sequence[float] = (1.0,)
    """How many times as large as its store each corpus is: 1, except in a trial."""

    @cached_property
    def corpus_scale(self) -> float:
        return mean_scale(self.train, self.scales)

    @property
    def normaliser(self) -> Normaliser:
        return replace(self.train.store.normaliser, language=self.settings.data.language or UNKNOWN)

    @property
    def is_fine_tuning(self) -> bool:
        model = self.settings.model
        return bool(model.init) or saved_name(model.name or "") == PRETRAINED

    @cached_property
    def longest_samples(self) -> int:
        return int(self.train.samples.max())

    @cached_property
    def encoded_targets(self) -> EncodedTexts:
        """What the model learns to write for each training clip."""
        return encode_texts(self.tokenizer, self.family.targets(self.train, self.settings.text))

    def encoded_target(self, clip: int) -> list[int]:
        return self.encoded_targets[clip]


class _OpenedRun(TypedDict):
    """What rank 0 tells the others."""

    stores: list[str]
    scales: list[float]


def plan_run(job: Job, hardware: Hardware) -> RunPlan | NothingToTrain:
    run, execution = job.run, job.request.settings.execution
    opened = job.group.on_first(lambda: _open_or_pause(job, hardware))
    if isinstance(opened, str):
        return opened
    job.share_lock()
    job.group.use_device(hardware.device, execution.hang_after)
    if not run.config_file.exists():
        raise UserError(f"{job.rank_name} cannot see {run.path}. Put it where all nodes can.")
    stores = list(map(Path, opened["stores"]))
    if execution.stage:
        stores = [_copy_to_each_node(store, execution.stage, job) for store in stores]
    plan = read_plan(run, as_one_store(run, list(map(Store, stores))))
    settings = plan.settings.model_copy(update={"execution": execution})
    return replace(plan, settings=settings, scales=opened["scales"])


def read_plan(run: Run, store: Store) -> RunPlan:
    settings = read_settings(run)
    family = family_of(settings.model.name or "", store.task, settings.model.options)
    rows = read_clips(run)
    return RunPlan(
        run=run,
        settings=settings,
        family=family,
        tokenizer=family.load_tokenizer(read_vocabulary(run)),
        train=Clips(store, rows["train"]),
        joinable=rows["joinable"],
        tokens=rows.get("tokens"),
        dev=Clips(store, rows["dev"]),
    )


def _open_or_pause(job: Job, hardware: Hardware) -> _OpenedRun | NothingToTrain:
    try:
        return _open_run(job, hardware)
    except Interrupted:
        reason = job.stops.signal.name if job.stops.signal else ""
        if job.owns_state:
            job.run.record("paused", reason)
            remove(job.run.chain.tries_file)
        note(f"Paused by {reason} while preparing. The same command continues.")
        return "paused"
    except UserError as error:
        # Once the other ranks hear of it and exit, torchrun kills this one.
        if job.owns_state:
            job.run.record("failed", str(error), exit_status=EXIT_USER)
        raise


def _open_run(job: Job, hardware: Hardware) -> _OpenedRun | NothingToTrain:
    run = job.run
    _lock_run(job)
    recover_state(job)
    if run.is_set_up or run.config_file.exists():
        settings = continued_settings(job.request)
        store, scales = reopen_stores(job, settings.data.of_store), [1.0]
        recover_files(run, store, settings)
        if is_finished(run, settings):
            if not (restoring := settings_to_restore_model(run, settings)):
                _update_finished(run, store)
                note(FINISHED_ALREADY.format(run.path))
                return "finished"
            settings = restoring
        recover_sounds(run, settings.augment, job.request.settings.augment)
        if run.state()["state"] == "finished" and run.state()["step"]:
            newest_sound(run, is_needed=True)  # A refusal must leave the run finished.
        job.begin()
        write_settings(run, settings)
    else:
        job.begin()
        store, scales = open_stores(job, job.request.settings.data.of_store)
        write_new_run(job.request, store, hardware, scales)
    # The job is about to drop the metrics' lines that follow its checkpoint.
    run.record("running", "setting up", store_places=places_of_store(run, store), metrics_end=None)
    return {"stores": [str(one.path) for one in stores_in(store)], "scales": scales}


def _update_finished(run: Run, store: Store) -> None:
    """Complete a state that was made again, and accept the loss of the metrics' end.

    Several stores that have moved are recorded too, since no other command can be given them all.
    """
    state, end, places = run.state(), last_checksum(run.metrics_file), places_of_store(run, store)
    if "corpora" not in state:
        places = state.get("store_places") or places
    if places != state.get("store_places") or lacks_end(run, state):
        run.record("finished", state["reason"], store_places=places, metrics_end=end)


def _lock_run(job: Job) -> None:
    run = job.run
    run.path.mkdir(parents=True, exist_ok=True)
    try:
        job.cleanup.enter_context(locked(run.path))
    except LockedError as holder:
        raise UserError(
            f"{run.path} is being trained by {holder}. Wait for that job, stop it by creating "
            f"the file {run.stop_files[0]}, or give -o another folder."
        ) from None
    run.check_is_ours()
    run.remove_leftovers()


def _copy_to_each_node(store: Path, disk: str, job: Job) -> Path:
    """The first rank of each node copies the store, and tells the others where to."""
    host, copy = socket.gethostname(), None
    if job.group.info.local_rank == 0:
        copy = [host, str(job.cleanup.enter_context(staged(store, disk)))]
    return Path(dict(filter(None, job.group.gather(copy)))[host])
