"""Making a run's damaged files again, before it continues. Rank 0 does this, and holds the lock."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from earsmith.checksums import with_checksum
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import write_json
from earsmith.runs.clips import clips_checksum, read_clips, write_clips
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run, RunFacts
from earsmith.runs.metrics import MetricsLine, read_metrics
from earsmith.runs.metrics_faults import warn_of_damaged_metrics
from earsmith.runs.model import HEADER, ModelHeader
from earsmith.runs.state import State
from earsmith.settings.names import AUTO
from earsmith.settings.run import Settings
from earsmith.store.of_run import corpus_record, facts_of_store
from earsmith.store.reader import Clips, Store, is_store
from earsmith.store.remote import holds_store
from earsmith.store.run_records import read_corpus_record, read_vocabulary
from earsmith.training.checkpoint_files import metadata_of, newest_sound
from earsmith.training.corpus import combined, open_store
from earsmith.training.job import Job
from earsmith.training.lengths import OPEN_PATIENCE
from earsmith.training.new_run import blocklist_digest, choose_clips_again
from earsmith.training.progress import Progress
from earsmith.training.schedule import Schedule


def recover_state(job: Job) -> None:
    """Write a damaged `state.json` anew. A finished run stays finished."""
    run = job.run
    if not run.has_damaged_state:
        return
    if not run.is_set_up:
        warn(f"{run.state_file} is damaged. The run had not begun to train, so it is set up again.")
        run.replace_state("paused", "its state was damaged", {})
        return
    settings, lines = read_settings(run), list(read_metrics(run.metrics_file))
    # A run with a model may have been trained for long, and must not begin again over it.
    checkpoint = newest_sound(run, is_needed=(run.model / HEADER).exists())
    metadata = metadata_of(checkpoint) if checkpoint else {}
    facts: RunFacts = metadata.get("run") or _facts_from_files(job, settings)
    facts["job"] = max([facts.get("job", 1), *(int(line.get("job", 1)) for line in lines)])
    state: State = "paused"
    reason = "its state was damaged"
    if checkpoint:
        progress = Progress(**metadata["progress"])
        facts.update(progress.run_facts())
        # A job may have changed the patience, and ended before it wrote a checkpoint.
        if settings.length.patience not in (0, progress.length.get("patience")):
            facts["asked_patience"] = True
        if _was_finished(settings, progress, lines):
            state = "finished"
            reason = "early stopping" if progress.cool_down else "it reached its length"
    run.replace_state(state, reason, facts)
    warn(f"{run.state_file} was damaged, and is made again from {checkpoint or 'the other files'}.")
    if "run" not in metadata:
        warn(
            "The hardware of earlier jobs, and what --model auto tried, are no longer known. The "
            f"data were recognised by the figures in {run.corpus_file}."
        )


def recover_files(run: Run, store: Store, settings: Settings) -> None:
    """What was fixed at the start is made again if it comes out the same, and else refused."""

    def vocabulary() -> None:
        write_json(run.vocabulary_file, with_checksum(ModelHeader.read(run.model).vocabulary))

    def clips() -> None:
        state = run.state()
        rows = choose_clips_again(run, store, settings) if "clips" in state else {}
        if clips_checksum(rows) != state.get("clips"):
            raise UserError("Other clips are chosen now.")
        write_clips(run, rows)

    def corpus() -> None:
        record = corpus_record(Clips(store, read_clips(run)["train"]), settings.data.weights)
        write_json(run.corpus_file, with_checksum(record))

    _recover(run, run.vocabulary_file, read_vocabulary, vocabulary)
    _recover(run, run.clips_file, read_clips, clips)
    _recover(run, run.corpus_file, read_corpus_record, corpus)
    warn_of_damaged_metrics(run)


def _recover(run: Run, path: Path, read: Callable[[Run], object], make: Callable[[], None]) -> None:
    with suppress(UserError):
        read(run)
        return
    try:
        make()
    except UserError as error:
        raise UserError(
            f"{path} is damaged or missing, and cannot be made again as it was. Restore it from a "
            f"copy, or {run.start_anew}."
        ) from error
    warn(f"{path} was damaged, and is made again.")


def _was_finished(settings: Settings, progress: Progress, lines: list[MetricsLine]) -> bool:
    """The last checkpoint comes before the mean of the best weights is evaluated."""
    has_mean = sum(score["step"] > 0 for score in progress.best) > 1
    is_averaged = any("averaged_steps" in one and one["step"] == progress.step for one in lines)
    return (
        progress.length == settings.length.model_dump()
        and Schedule(settings, progress).is_over
        and progress.evaluated_step == (progress.step if progress.best else 0)
        and (is_averaged or not has_mean)
    )


def _facts_from_files(job: Job, settings: Settings) -> RunFacts:
    """For a run that has no checkpoint yet, or only an earlier release's."""
    run, length = job.run, settings.length
    facts = facts_of_store(run, _recognised_store(job, settings))
    facts["asked_patience"] = length.patience != (OPEN_PATIENCE if length.epochs else 0)
    with suppress(UserError, OSError):  # The list is read again only if `train` is given one.
        exclude = settings.data.exclude and (
            job.request.settings.data.exclude or settings.data.exclude
        )
        facts["blocklist"] = blocklist_digest(settings.data.model_copy(update={"exclude": exclude}))
    if job.request.settings.model.name == AUTO:
        facts["choice"] = {"model": settings.model.name or "", "reason": "", "seconds": 0.0}
    return facts


def _recognised_store(job: Job, settings: Settings) -> Store:
    """The stores that `train` was given, or the run's own, if `corpus.json` describes them."""
    run, corpora, stores = job.run, job.request.corpora, []
    for corpus in corpora:
        if holds_store(corpus.place):
            stores.append(open_store(job, corpus, settings.data.of_store)[0])
        elif is_store(corpus.own_store):
            stores.append(Store(corpus.own_store))
    rows, recorded = read_clips(run)["train"], read_corpus_record(run)
    store = combined(job, stores, settings.data.language) if len(stores) == len(corpora) else None
    if store and rows.max() < len(store.all):
        found = corpus_record(Clips(store, rows))
        if (found["splits"], found["lengths"]) == (recorded["splits"], recorded["lengths"]):
            return store
    named = " ".join(corpus.shown for corpus in corpora)
    raise UserError(
        f"{run.state_file} is damaged, and is made again only with the store that the run began "
        f"with. {named} is not that store. Name it, or {run.start_anew}."
    )
