"""Where a call of `train` runs: on a cluster, in this process, or in child processes.

Importing this needs no PyTorch, which a login node may lack.
"""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from earsmith.console import note, warn
from earsmith.corpora.downloads import archive_named
from earsmith.errors import EXIT_BUG, UserError, require_extra, require_utf8
from earsmith.launch.local import LocalRanks
from earsmith.launch.queueing import check_is_idle
from earsmith.launch.request import NamedCorpus, TrainRequest, TrainResult
from earsmith.launch.stops import stop_requests
from earsmith.launch.submitting import submit
from earsmith.launch.supervising import supervise, supervise_node
from earsmith.launch.topology import RankInfo, is_first_process, node_of_job, rank_from_environment
from earsmith.launch.trackers import require_trackers
from earsmith.runs.folder import DamagedStateError, Run
from earsmith.runs.model_files import is_whole
from earsmith.runs.state import StoreFacts, stores_recorded_in
from earsmith.settings.cluster import Cluster
from earsmith.settings.loading import flattened, validated
from earsmith.settings.names import AUTO, is_class, is_on_hub
from earsmith.store.combined import stated_language
from earsmith.store.remote import RemoteStore, holds_store, store_at, whole_copy
from earsmith.text.languages import language_code
from earsmith.training.callbacks.base import Callback, event_handler
from earsmith.training.early_checks import (
    check_corpora,
    check_corpus_count,
    check_model,
    check_settings,
)
from earsmith.training.processes import default_procs
from earsmith.training.refused_run import removed_if_refused

FINISHED_ALREADY = "{} is finished already. To go on, ask for more epochs, steps or budget."
_FETCHING = "Fetching {}, since the nodes may have no network."
_NOT_FETCHED = "Without PyTorch here, {0} is not fetched. Run: hf download {0}"


def train_here(request: TrainRequest, callbacks: Sequence[Callback]) -> TrainResult:
    """Train on this machine, which may be one node of a job or one rank of another launcher's."""
    on_event = event_handler(callbacks)
    check_corpora(request)
    request = _with_checked_paths(request)
    require_extra("torch", "train", "Training")
    require_trackers(request.settings.execution)
    execution, chain, node = request.settings.execution, request.run.chain, node_of_job()
    rank = None if node else rank_from_environment()
    is_alone = not node and not rank
    with stop_requests() as stops, ExitStack() as cleanup:
        if request.trial:
            request = replace(request, output=str(_trial_folder(request.run, is_alone, cleanup)))
        if is_first_process():
            request.run.check_is_ours()
        if not node and not request.run.config_file.exists():
            check_settings(request, check_model(request.settings.model, is_here=is_alone))
        if is_alone:
            cleanup.enter_context(removed_if_refused(request.run))
        if node:
            return supervise_node(replace(request, is_submitted=True), chain, node, stops)
        if is_alone and (count := execution.procs or default_procs(request)) > 1:
            ranks = LocalRanks([[]] * count)
            return supervise(request, ranks, stops, restarts=execution.restarts, on_event=on_event)
        if rank and execution.procs not in (None, rank.local_size):
            warn(f"--procs is ignored: the launcher started {rank.size} rank(s) itself.")
        from earsmith.training.run_job import run_job

        return run_job(request, rank or RankInfo(), stops, on_hang=_exit_on_hang, on_event=on_event)


def train_on_cluster(request: TrainRequest, cluster: Cluster, *, dry_run: bool) -> TrainResult:
    """Submit the run, once all that can be checked before the queue has been."""
    run = request.run
    check_corpora(request)
    if cluster.scheduler != "kubeflow":  # A pod's paths mean nothing here.
        request = _with_checked_paths(request)
        if not (cluster.image or cluster.python or cluster.modules):  # The job uses this Python.
            require_trackers(request.settings.execution)
    run.check_is_ours()
    if cluster.scheduler != "kubeflow" and not run.config_file.exists():
        _check_before_queue(request, dry_run)
    if dry_run or cluster.scheduler == "kubeflow-local":
        return submit(request, cluster, dry_run=dry_run)
    check_is_idle(run)
    if cluster.scheduler != "kubeflow":
        if not run.config_file.exists():
            _fetch_model(request)
            _fetch_teacher(request.settings.model.teacher or "")
        elif not request.trial and _is_finished(request) and is_whole(run.model):
            note(FINISHED_ALREADY.format(run.path))
            return {"state": "finished", "run": str(run.path), "model": str(run.model)}
        request = _with_fetched_stores(request)
    return submit(request, cluster, dry_run=False)


def _with_checked_paths(request: TrainRequest) -> TrainRequest:
    require_utf8(request.run.path.resolve())
    advice = "Name a store, or a corpus's folder, archive or table."
    for corpus in request.corpora:
        if url := corpus.url:
            # A run that has begun has its own copy, and continues without the network.
            if not request.run.config_file.exists():
                url.check_exists(advice)
        elif not archive_named(corpus.name) and not Path(corpus.name).exists():
            raise UserError(f"{corpus.name} does not exist. {advice}")
    if lm := request.settings.evaluation.lm:
        from earsmith.decoding.lm_cache import check_kind

        check_kind(Path(lm))
        request = request.overriding({"evaluation": {"lm": str(Path(lm).absolute())}})
    if (teacher := request.settings.model.teacher) and not is_on_hub(teacher):
        request = request.overriding({"model": {"teacher": str(Path(teacher).resolve())}})
    for kind, name in request.settings.augment.folders.items():
        request = request.overriding({"augment": {f"{kind}_folder": str(Path(name).resolve())}})
    for value in flattened(request.overrides).values():
        require_utf8(str(value))
    return request


def _with_fetched_stores(request: TrainRequest) -> TrainRequest:
    """A remote store is copied before the queue, since the nodes may have no network."""
    run, corpora = request.run, request.corpora
    if run.has_damaged_state:
        return request
    recorded: Sequence[StoreFacts] = [{}] * len(corpora)
    if run.config_file.exists():
        check_corpus_count(request)
        recorded = stores_recorded_in(run.state())
    names = [_fetched(one, facts, run) for one, facts in zip(corpora, recorded, strict=True)]
    return replace(request, data=names)


def _fetched(corpus: NamedCorpus, facts: StoreFacts, run: Run) -> str:
    """The name by which the job is to read the corpus. A new run has no `facts`."""
    if not (url := corpus.url) or facts.get("owns_store"):
        return corpus.name
    if not (store := whole_copy(url, run, facts.get("store"))):
        if not holds_store(url):
            note(f"The job reads {url} itself, so its first node needs network and credentials.")
            return corpus.name
        remote = RemoteStore(url)
        if facts and remote.fingerprint != facts["store"]:
            raise UserError(
                f"{run.path} holds a different run, on other data than {url}. Name the data that "
                "it began with, or give -o a new folder."
            )
        store = remote.copied_into(run)
    return str(store.path)


def _check_before_queue(request: TrainRequest, dry_run: bool) -> None:
    """A user's class may import only on the nodes, and a dry run needs no network."""
    model = request.settings.model
    name = model.name or ""
    is_out_of_reach = is_class(name) or (dry_run and is_on_hub(name)) or not find_spec("torch")
    check_settings(request, {} if is_out_of_reach else check_model(model))


def _fetch_model(request: TrainRequest) -> None:
    """Weights are fetched where there is a network."""
    model = request.settings.model
    if not model.name or is_class(model.name):
        return
    if find_spec("torch") is None:
        if is_on_hub(model.name):
            note(_NOT_FETCHED.format(model.name))
        elif model.name == AUTO:
            note("Without PyTorch here, nothing is fetched for --model auto. See docs/models.md.")
        return
    from earsmith.models.registry import built_in_architecture, full_name
    from earsmith.training.auto import models_to_fetch

    stores = [store_at(one.place) for one in request.corpora if holds_store(one.place)]
    language = request.settings.data.language or stated_language(stores)
    names, language = [model.name], language_code(language)
    if model.name == AUTO:
        names = [] if stores and stores[0].task != "transcription" else models_to_fetch(language)
    for name in names:
        architecture = built_in_architecture(full_name(name), model.options)
        validated(architecture.options, model.options, "model")
        if is_on_hub(name) and architecture.fetch:
            note(_FETCHING.format(name))
            architecture.fetch(name, language)


def _fetch_teacher(name: str) -> None:
    if not is_on_hub(name):
        return
    if find_spec("torch") is None:
        note(_NOT_FETCHED.format(name))
        return
    from earsmith.training.initial_weights import load_teacher

    note(_FETCHING.format(name))
    load_teacher(name)


def _is_finished(request: TrainRequest) -> bool:
    """This also refuses a changed recipe now, and not after the queue."""
    with suppress(ModuleNotFoundError, DamagedStateError):  # The job mends the state.
        from earsmith.training.changes import continued_settings, is_finished

        return is_finished(request.run, continued_settings(request))
    return False


def _trial_folder(run: Run, is_alone: bool, cleanup: ExitStack) -> Path:
    """A scratch folder beside the run's, which every rank can name and rank 0 deletes."""
    near = next(folder for folder in run.path.absolute().parents if folder.is_dir())
    if is_alone:
        scratch = tempfile.TemporaryDirectory(
            dir=near, prefix=".trial-", ignore_cleanup_errors=True
        )
        return Path(cleanup.enter_context(scratch))
    folder = near / f".trial-{run.path.name}"
    if is_first_process():
        shutil.rmtree(folder, ignore_errors=True)
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _exit_on_hang(message: str) -> NoReturn:
    note(f"error: {message}")
    os._exit(EXIT_BUG)
