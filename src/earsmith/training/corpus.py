"""From the `data` that `train` was given to a store."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from earsmith.console import note, warn
from earsmith.corpora.downloads import archive_named, fetch_into
from earsmith.errors import UserError
from earsmith.launch.request import TrainRequest
from earsmith.remote.places import Place, full_name
from earsmith.remote.url import Url
from earsmith.settings.data import DataSettings
from earsmith.store.building import build_store, change_since, sample_store
from earsmith.store.header import DamagedStoreError
from earsmith.store.identity import OtherStoreError
from earsmith.store.of_run import is_store_of
from earsmith.store.reader import HEADER, Store, is_store
from earsmith.store.remote import RemoteStore, holds_store, whole_copy
from earsmith.store.summary import remarks
from earsmith.text.normalise import NORMALISER_VERSION
from earsmith.training.job import Job

TRIAL_CLIPS = 2_000
# A shorter time limit does not interrupt preparing, which might then never get past its listing.
INTERRUPTIBLE_SECONDS = 300


def open_store(
    job: Job, settings: DataSettings, replaces: str | None = None
) -> tuple[Store, float]:
    """The store, prepared if need be, and how many times as large as it the corpus is.

    That is 1, except in a trial, which prepares only a sample. A stop raises `Interrupted`.
    `replaces` is the fingerprint of the store that the run has lost.
    """
    run, corpus = job.run, _place_of(job.request)
    if isinstance(corpus, Path) and is_store(corpus):
        return Store(corpus), 1.0
    with job.stops.interrupting(), _stopping_at_time_limit(job):
        if isinstance(corpus, Url) and holds_store(corpus):
            return RemoteStore(corpus).copied_into(run), 1.0
        if archive := archive_named(job.request.data):
            fetch_into(archive, run.downloads)
        if job.request.trial:
            return sample_store(corpus, run.data, settings, TRIAL_CLIPS)
        note(f"{corpus} is a raw corpus, so it is prepared into {run.data}.")
        store = build_store([corpus], run.data, settings, replaces)
    for line in remarks(store):
        note(line)
    return store, 1.0


def reopen_store(job: Job, settings: DataSettings) -> Store:
    """The store of a run that continues. It must hold the data that the run began with."""
    run, corpus, state, store = job.run, _place_of(job.request), job.run.state(), None
    if isinstance(corpus, Path) and is_store(corpus):
        store = Store(corpus)
    elif state["owns_store"] and _was_made_from(run.data, corpus):
        store = Store(run.data)
        if isinstance(corpus, Path):  # A run that has begun needs no network.
            _check_is_unchanged(job, store, corpus)
    elif isinstance(corpus, Url) and (copy := whole_copy(corpus, run)):
        store = copy
    elif isinstance(corpus, Url) and holds_store(corpus):
        if RemoteStore(corpus).fingerprint == state["store"]:
            store, _ = open_store(job, settings)
    elif state["owns_store"]:  # The corpus has moved, or the run's store was deleted.
        exclude = job.request.settings.data.exclude or settings.exclude
        with suppress(OtherStoreError):
            settings = settings.model_copy(update={"exclude": exclude})
            store, _ = open_store(job, settings, state["store"])
    if store is None or not is_store_of(run, store):
        raise UserError(
            f"{run.path} holds a different run, on other data than {corpus}. Name the data that "
            f"it began with; or give -o a new folder, with --init {run.path} to start from "
            "this run's best weights."
        )
    return store


def _check_is_unchanged(job: Job, store: Store, corpus: Path) -> None:
    """Refuse to let the user believe that an edit of the corpus has reached the run."""
    settings = DataSettings(**store.header["settings"])
    exclude = job.request.settings.data.exclude or settings.exclude
    store.index.check()
    try:
        with job.stops.interrupting(), _stopping_at_time_limit(job):
            change = change_since(store, corpus, settings.model_copy(update={"exclude": exclude}))
    except DamagedStoreError:
        raise
    except UserError as error:
        warn(f"The run continues on {store.path}, which cannot be compared with {corpus}: {error}")
        return
    if change and store.normaliser.version < NORMALISER_VERSION:
        # The earlier release may only have read the same corpus in another way.
        warn(f"The run continues on {store.path}, which seems to be of {change}.")
    elif change:
        raise UserError(
            f"{corpus} has changed since {job.run.path} began, and it has a store of {change}. To "
            f"continue on the clips as they were, name {store.path} as the data. To train on them "
            f"as they are, give -o a new folder, with --init {job.run.path} to start from this "
            "run's best weights."
        )


def _place_of(request: TrainRequest) -> Place:
    if archive := archive_named(request.data):
        return request.run.downloads / archive.name
    return request.data_url or Path(request.data)


def _was_made_from(store: Path, corpus: Place) -> bool:
    sources = Store(store).header["sources"] if (store / HEADER).exists() else []
    return [source["path"] for source in sources] == [full_name(corpus)]


@contextmanager
def _stopping_at_time_limit(job: Job) -> Iterator[None]:
    limit = job.request.settings.execution.time_limit or 0
    left = 0.98 * limit - (time.time() - job.request.started)
    timer = threading.Timer(left, signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1))
    if limit >= INTERRUPTIBLE_SECONDS and signal.getsignal(signal.SIGUSR1) is job.stops:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
