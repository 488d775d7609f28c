"""From the `data` that `train` was given to its stores."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from earsmith.console import note, warn
from earsmith.corpora.downloads import archive_named, fetch_into
from earsmith.errors import UserError
from earsmith.launch.request import NamedCorpus
from earsmith.remote.places import Place, full_name, is_url
from earsmith.remote.url import Url
from earsmith.runs.state import StoreFacts, stores_recorded_in
from earsmith.settings.data import DataSettings
from earsmith.store.building import build_store, change_since, sample_store
from earsmith.store.by_corpus import short_names
from earsmith.store.combined import CombinedStore, check_can_combine
from earsmith.store.header import DamagedStoreError
from earsmith.store.identity import OtherStoreError
from earsmith.store.of_run import as_one_store, is_store_of
from earsmith.store.reader import HEADER, Store, is_store
from earsmith.store.remote import RemoteStore, holds_store, whole_copy
from earsmith.store.setting_effects import DataEffects
from earsmith.store.summary import remarks
from earsmith.text.normalise import NORMALISER_VERSION
from earsmith.training.early_checks import check_corpus_count, other_data
from earsmith.training.job import Job

TRIAL_CLIPS = 2_000
# A shorter time limit does not interrupt preparing, which might then never get past its listing.
INTERRUPTIBLE_SECONDS = 300


def open_stores(job: Job, settings: DataSettings) -> tuple[Store, list[float]]:
    """A new run's stores as one, and how many times as large as its store each corpus is.

    That is 1, except in a trial, which prepares only a sample. A stop raises `Interrupted`.
    """
    corpora, stores, scales = job.request.corpora, list[Store](), []
    effects = DataEffects(sum(not holds_store(corpus.place) for corpus in corpora))
    for corpus in corpora:
        store, scale = open_store(job, corpus, settings, effects=effects)
        stores.append(store)
        scales.append(scale)
        # The next corpus may take hours to prepare, which is too long to wait for a refusal.
        check_can_combine(stores, [one.shown for one in corpora[: len(stores)]], settings.language)
    return combined(job, stores, settings.language), scales


def combined(job: Job, stores: Sequence[Store], language: str | None) -> Store:
    """The stores of the job's corpora as one, under the names that the user gave."""
    if not stores[1:]:
        return stores[0]
    paths = []
    for corpus, store in zip(job.request.corpora, stores, strict=True):
        path = corpus.shown if is_url(corpus.name) else os.path.abspath(corpus.name)  # noqa: PTH100
        # A submitted job is given the copy of a remote store, whose folder's name says nothing.
        is_copy = Path(path).parent == job.run.downloads.absolute()
        paths.append(store.header["sources"][0]["path"] if is_copy else path)
    return CombinedStore(job.run.path, stores, short_names(paths), language)


def open_store(
    job: Job,
    corpus: NamedCorpus,
    settings: DataSettings,
    replaces: str | None = None,
    effects: DataEffects | None = None,
) -> tuple[Store, float]:
    """One corpus's store, prepared if need be. `replaces` is the fingerprint of a lost one."""
    place, folder = corpus.place, corpus.own_store
    if isinstance(place, Path) and is_store(place):
        return Store(place), 1.0
    with job.stops.interrupting(), _stopping_at_time_limit(job):
        if isinstance(place, Url) and holds_store(place):
            return RemoteStore(place).copied_into(job.run), 1.0
        if archive := archive_named(corpus.name):
            fetch_into(archive, corpus.downloads)
        if job.request.trial:
            return sample_store(place, folder, settings, TRIAL_CLIPS, effects)
        note(f"{place} is a raw corpus, so it is prepared into {folder}.")
        store = build_store([place], folder, settings, replaces, effects)
    for line in remarks(store):
        note(line)
    return store, 1.0


def reopen_stores(job: Job, settings: DataSettings) -> Store:
    """The stores of a run that continues, as one. They must hold the data that it began with."""
    check_corpus_count(job.request)
    languages = [corpus["language"] for corpus in job.run.state().get("corpora", [])]
    each = [settings.model_copy(update={"language": one}) for one in languages] or [settings]
    recorded = zip(job.request.corpora, stores_recorded_in(job.run.state()), each, strict=True)
    return as_one_store(job.run, [_reopen_store(job, *one) for one in recorded])


def _reopen_store(
    job: Job, corpus: NamedCorpus, facts: StoreFacts, settings: DataSettings
) -> Store:
    run, place, store = job.run, corpus.place, None
    if isinstance(place, Path) and is_store(place):
        store = Store(place)
    elif facts["owns_store"] and _was_made_from(corpus.own_store, place):
        store = Store(corpus.own_store)
        if isinstance(place, Path):  # A run that has begun needs no network.
            _check_is_unchanged(job, store, place)
    elif isinstance(place, Url) and (copy := whole_copy(place, run, facts["store"])):
        store = copy
    elif isinstance(place, Url) and holds_store(place):
        if RemoteStore(place).fingerprint == facts["store"]:
            store, _ = open_store(job, corpus, settings)
    elif facts["owns_store"]:  # The corpus has moved, or the run's store was deleted.
        exclude = job.request.settings.data.exclude or settings.exclude
        with suppress(OtherStoreError):
            settings = settings.model_copy(update={"exclude": exclude})
            store, _ = open_store(job, corpus, settings, facts["store"])
    if store is None or not is_store_of(run, facts, store):
        raise other_data(run, place)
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
