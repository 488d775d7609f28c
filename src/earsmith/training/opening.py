"""Rank 0's work before any step: claim the folder, find the store, settle the settings."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earsmith.console import copied_to, note
from earsmith.corpora.downloads import archive_named, fetch_into
from earsmith.errors import UserError
from earsmith.launch.stops import StopRequests
from earsmith.lock import LockedError, locked
from earsmith.runs.config import write_settings
from earsmith.runs.folder import Run
from earsmith.settings.data import DataSettings
from earsmith.settings.loading import Tables, validated
from earsmith.settings.run import Settings
from earsmith.store.building import OtherStoreError, build_store, sample_store
from earsmith.store.reader import HEADER, Store, is_store
from earsmith.store.summary import remarks
from earsmith.training.changes import continued_settings, is_finished
from earsmith.training.recipe import Hardware
from earsmith.training.setup import blocklist_digest, write_setup

TRIAL_CLIPS = 2_000
# A shorter time limit does not interrupt preparing, which might then never get past its listing.
INTERRUPTIBLE_SECONDS = 300


@dataclass(frozen=True)
class Request:
    """One call of `train`, as plain values that can be handed to another process."""

    data: str
    output: str
    asked: Tables
    trial: bool
    started: float
    is_submitted: bool


class Opening:
    def __init__(self, request: Request, stops: StopRequests) -> None:
        self.run = Run(Path(request.output))
        self.has_begun = False
        """Whether this job has taken over `state.json`. A refused one leaves it alone."""
        self._request, self._stops = request, stops
        self._archive = archive_named(request.data)
        self._data = (
            self.run.downloads / self._archive.name if self._archive else Path(request.data)
        )

    def open(self, hardware: Hardware, stack: ExitStack) -> dict[str, Any]:
        """Returns what the other ranks need to know."""
        run, asked = self.run, self._request.asked
        run.path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(locked(run.path))
        except LockedError as holder:
            raise UserError(
                f"{run.path} is being trained by {holder}. Wait for that job, stop it by creating "
                f"the file {run.stop_files[0]}, or give -o another folder."
            ) from None
        run.check_is_ours()
        run.remove_leftovers()
        if run.config_file.exists():
            return self._continue(stack)
        data = validated(Settings, asked).data
        self._begin(stack)
        store, scale = self._store(data)
        run.record(
            "running",
            "setting up",
            store=store.fingerprint,
            owns_store=store.path == run.data,
            blocklist=blocklist_digest(data),
        )
        write_setup(run, store, asked, hardware, scale)
        return self._opened(store, scale)

    def _opened(self, store: Store, scale: float) -> dict[str, Any]:
        # The relative place serves when run and store are moved together.
        place = store.path.resolve()
        places = [os.path.relpath(place, self.run.path.resolve()), str(place)]
        self.run.record("running", "setting up", store_places=places)
        return {"store": str(store.path), "scale": scale}

    def _continue(self, stack: ExitStack) -> dict[str, Any]:
        run, state = self.run, self.run.state()
        settings = continued_settings(run, self._request.asked, self._data)
        store = self._same_store(settings.data, state)
        if is_finished(run, settings):
            return {"finished": True}
        self._begin(stack)
        write_settings(run, settings)
        return self._opened(store, 1.0)

    def _begin(self, stack: ExitStack) -> None:
        run, state = self.run, self.run.state()
        job = state.get("job", 0) + 1
        asked_patience = "patience" in self._request.asked.get("length", {})
        run.record(
            "running",
            "starting",
            job=job,
            asked_patience=asked_patience or state.get("asked_patience", False),
        )
        self.has_begun = True
        if not self._request.is_submitted:
            run.chain.forget()
        run.logs.mkdir(exist_ok=True)
        stack.enter_context(copied_to(run.logs / "train.log"))

    def _store(self, settings: DataSettings) -> tuple[Store, float]:
        if is_store(self._data):
            return Store(self._data), 1.0
        with self._stops.interrupting(), self._until_the_limit():
            if self._archive:
                fetch_into(self._archive, self.run.downloads)
            if self._request.trial:
                return sample_store(self._data, self.run.data, settings, TRIAL_CLIPS)
            note(f"{self._data} is a raw corpus, so it is prepared into {self.run.data}.")
            store = build_store([self._data], self.run.data, settings)
        for line in remarks(store):
            note(line)
        return store, 1.0

    def _same_store(self, settings: DataSettings, state: dict[str, Any]) -> Store:
        run, data, store = self.run, self._data, None
        if is_store(data):
            store = Store(data)
        elif state["owns_store"] and _is_source(run.data, data):
            store = Store(run.data)
        elif state["owns_store"]:  # The corpus has moved, or the run's store was deleted.
            given = validated(Settings, self._request.asked).data.exclude
            try:
                changes = {"exclude": given or settings.exclude}
                settings = settings.model_copy(update=changes)
                store = self._store(settings)[0]
            except OtherStoreError:
                store = None
        if store is None or store.fingerprint != state["store"]:
            raise UserError(
                f"{run.path} holds a different run, on other data than {data}. Name the data that "
                f"it began with; or give -o a new folder, with --init {run.path} to start from "
                "this run's best weights."
            )
        return store

    @contextmanager
    def _until_the_limit(self) -> Iterator[None]:
        limit = validated(Settings, self._request.asked).execution.time_limit or 0
        left = 0.98 * limit - (time.time() - self._request.started)
        timer = threading.Timer(left, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
        if limit >= INTERRUPTIBLE_SECONDS and signal.getsignal(signal.SIGUSR1) is self._stops:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _is_source(store: Path, corpus: Path) -> bool:
    sources = Store(store).header["sources"] if (store / HEADER).exists() else []
    return [source["path"] for source in sources] == [str(corpus.resolve())]
