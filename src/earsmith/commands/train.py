"""`train`: start a run or continue it, in this process, in several, or as a launcher's rank."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from earsmith.corpora.downloads import archive_named
from earsmith.errors import UserError
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.remote.places import is_url, local_name, place_named, run_path
from earsmith.settings.cluster import cluster_asked_for
from earsmith.settings.data import Storage
from earsmith.settings.overrides import recorded_keys, train_overrides
from earsmith.training.callbacks.base import Callback
from earsmith.training.start import train_here, train_on_cluster


def train(
    data: str | Path | Sequence[str | Path],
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
    storage: Storage | None = None,
    all_validated: bool | None = None,
    include: str | Sequence[str] | None = None,
    init: str | Path | None = None,
    teacher: str | Path | None = None,
    lr: float | None = None,
    tune: str | None = None,
    lm: str | Path | None = None,
    noise: str | Path | None = None,
    rooms: str | Path | None = None,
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
    callbacks: Callback | Sequence[Callback] | None = None,
) -> TrainResult:
    """Train a model on a store or a raw corpus, in the run folder `output`.

    The same call continues a run that has stopped. The result's `state` is one of these:

    - `finished` or `paused`, with `step`, the dev figures and the `model` folder. Fine-tuning adds
      the rates that it started from, such as `dev_wer_before`.
    - `trial`, with a forecast of the whole run.
    - `submitted`, with the `job`, if `on` names a scheduler or a profile; or `dry-run`, with the
      `script`.

    `data` may be a list of several, which `data.weights` mixes. Each may be a URL, such as
    `s3://bucket/store`, but `output` may not. `settings` maps dotted keys to values. Times are
    seconds, or text such as `10m`. `callbacks` are told of each step, evaluation and checkpoint, in
    this process.

    `model="auto"` chooses a pretrained model, and `tune` says which part of it is trained: `full`,
    `lora`, `head` or `adapters`. `noise` is a folder of recordings to mix into the training clips,
    and `rooms` one of impulse responses to play them through. `teacher` is a stronger model for a
    Conformer to imitate.
    """
    flags = {
        "model.name": model and local_name(model, "--model"),
        "model.init": init and local_name(init, "--init"),
        "model.teacher": teacher and local_name(teacher, "--teacher"),
        "model.tune": tune,
        "optimizer.learning_rate": lr,
        "data.language": language,
        "data.limit": limit,
        "data.exclude": exclude and local_name(exclude, "--exclude"),
        "data.storage": storage,
        "data.all_validated": all_validated,
        "data.include": include,
        "evaluation.lm": lm and local_name(lm, "--lm"),
        "augment.noise_folder": noise and local_name(noise, "--noise"),
        "augment.rooms_folder": rooms and local_name(rooms, "--rooms"),
        "execution.time_limit": time_limit,
        "execution.procs": procs,
        "execution.device": device,
        "execution.stage": stage and local_name(stage, "--stage"),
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
    config = config and local_name(config, "--config")
    request = TrainRequest(
        data=list(map(_data_name, [data] if isinstance(data, str | os.PathLike) else data)),
        output=str(run_path(output)),
        overrides=train_overrides(config, settings, flags, lengths),
        recorded=recorded_keys(config, settings, flags),
        trial=trial,
        started=time.time(),
    )
    if not (cluster := cluster_asked_for(on, resources, dry_run=dry_run)):
        listed = callbacks or ()
        return train_here(request, listed if isinstance(listed, Sequence) else [listed])
    if callbacks:
        raise UserError(
            "Callbacks run in the process that calls train, and a submitted job outlives it. "
            "Leave out `on`, and call train from a script that you submit yourself."
        )
    return train_on_cluster(request, cluster, dry_run=dry_run)


def _data_name(data: str | Path) -> str:
    """A URL is checked here, before it can reach a log or a job's script."""
    return str(place_named(data) if is_url(data) and not archive_named(str(data)) else data)
