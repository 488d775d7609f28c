"""`train`: start a run or continue it, in this process, in several, or as a launcher's rank."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from earsmith.console import note, warn
from earsmith.corpora.downloads import archive_named
from earsmith.errors import EXIT_BUG, UserError, require_extra
from earsmith.launch.local import LocalRanks
from earsmith.launch.stops import stop_requests
from earsmith.launch.submitting import submit
from earsmith.launch.supervising import count_gpus, serve_as_node, supervise
from earsmith.launch.topology import RankInfo, node_of_job, rank_from_environment
from earsmith.runs.folder import Run
from earsmith.settings.cluster import cluster_named
from earsmith.settings.loading import Tables, asked_settings, merged, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.run import Settings


def train(
    data: str | Path,
    output: str | Path,
    *,
    model: str | None = None,
    language: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    max_steps: int | None = None,
    budget: str | float | None = None,
    time_limit: str | float | None = None,
    seed: int | None = None,
    procs: int | None = None,
    device: str | None = None,
    limit: str | int | None = None,
    exclude: str | Path | None = None,
    init: str | Path | None = None,
    lm: str | Path | None = None,
    trial: bool = False,
    on: str | Path | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    cpus_per_node: int | None = None,
    memory: str | None = None,
    image: str | Path | None = None,
    volume: str | None = None,
    stage: str | Path | None = None,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Train on a store or a raw corpus, in the run folder `output`. The same call continues.

    `settings` maps dotted keys to values. Times are seconds, or text such as `10m`. The result's
    `state` is `finished` or `paused`, with `step`, the dev figures and the `model` folder; or
    `trial`, with the forecast. With `on`, a scheduler or a profile, it is `submitted`, with the
    `job`; or `dry-run`, with the `script`.
    """
    started = time.time()
    flags = {
        "model.name": model,
        "model.init": init and str(init),
        "data.language": language,
        "data.limit": limit,
        "data.exclude": exclude and str(exclude),
        "evaluation.lm": lm and str(lm),
        "execution.time_limit": time_limit,
        "execution.procs": procs,
        "execution.device": device,
        "execution.stage": stage and str(stage),
        "seed": seed,
    }
    lengths = {"epochs": epochs, "max_steps": max_steps, "budget": budget}
    resources = {
        "nodes": nodes,
        "gpus_per_node": gpus_per_node,
        "cpus_per_node": cpus_per_node,
        "memory": memory,
        "image": image and str(image),
        "volume": volume,
    }
    asked = _with_length(asked_settings(config, settings, flags), lengths)
    if (name := validated(Settings, asked).model.name) and config:
        typed = asked_settings(None, settings, flags).get("model", {}).get("name")
        check_named_again(name, typed, Path(config))
    cluster = cluster_named(str(on), resources) if on else None
    if not cluster and (dry_run or any(value is not None for value in resources.values())):
        raise UserError("--nodes, --image, --dry-run and the like are for a cluster. Add --on.")
    is_here = not cluster or cluster.scheduler != "kubeflow"
    if is_here and not archive_named(str(data)) and not Path(data).exists():
        raise UserError(
            f"{data} does not exist. Name a store, or a corpus's folder, archive or table."
        )
    if is_here and (named := validated(Settings, asked).evaluation.lm):
        from earsmith.decoding.lm_cache import check_kind

        check_kind(Path(named))
        asked = merged(asked, {"evaluation": {"lm": str(Path(named).absolute())}})
    run = Run(Path(output))
    if not cluster:
        return _train_here(str(data), run, asked, trial, started)
    run.check_is_ours()
    return submit(str(data), run, asked, cluster, trial=trial, dry_run=dry_run)


def _train_here(data: str, run: Run, asked: Tables, trial: bool, started: float) -> dict[str, Any]:
    require_extra("torch", "train", "Training")
    execution, node = validated(Settings, asked).execution, node_of_job()
    place = None if node else rank_from_environment()
    is_alone, is_first = (
        not node and not place,
        (node.index if node else place.rank if place else 0) == 0,
    )
    with stop_requests() as stops, ExitStack() as stack:
        working = Run(_scratch_run(run, is_alone, is_first, stack)) if trial else run
        if is_first:
            working.check_is_ours()
        request: dict[str, Any] = {
            "data": data,
            "output": str(working.path),
            "asked": asked,
            "trial": trial,
            "started": started,
            "is_submitted": node is not None,
        }
        if node:
            return serve_as_node(request, run, node, execution, stops)
        if is_alone and (count := execution.procs or count_gpus(execution)) > 1:
            return supervise(request, LocalRanks([[]] * count), execution.restarts, stops)
        if place and execution.procs not in (None, place.local_size):
            warn(f"--procs is ignored: the launcher started {place.size} rank(s) itself.")
        from earsmith.training.finishing import finish
        from earsmith.training.job import run_job
        from earsmith.training.opening import Request

        return run_job(Request(**request), place or RankInfo(), stops, _leave, finish)


def _with_length(asked: Tables, lengths: dict[str, Any]) -> Tables:
    """A length on the command line replaces one of another kind in a file."""
    given = {key: value for key, value in lengths.items() if value is not None}
    if not given or not isinstance(table := asked.get("length", {}), dict):
        return asked
    return {**asked, "length": {key: table[key] for key in table.keys() - lengths.keys()} | given}


def _scratch_run(run: Run, is_alone: bool, is_first: bool, stack: ExitStack) -> Path:
    """A folder beside the run's, which every rank can name and rank 0 deletes."""
    near = next(folder for folder in run.path.absolute().parents if folder.is_dir())
    if is_alone:
        return Path(
            stack.enter_context(
                tempfile.TemporaryDirectory(dir=near, prefix=".trial-", ignore_cleanup_errors=True)
            )
        )
    folder = near / f".trial-{run.path.name}"
    if is_first:
        shutil.rmtree(folder, ignore_errors=True)
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _leave(message: str) -> None:
    note(f"error: {message}")
    os._exit(EXIT_BUG)
