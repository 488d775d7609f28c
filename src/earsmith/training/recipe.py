"""Resolving a new run's settings from the user's, the model's defaults and the corpus."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from earsmith.errors import UserError
from earsmith.models.interface import Architecture, Workload
from earsmith.models.registry import DEFAULTS, architecture_of, full_name
from earsmith.runs.model import ModelHeader, model_folder
from earsmith.settings.loading import Tables, merged, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.run import Settings
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import Vocabulary, characters_of, labels_of, subwords_of

LENGTHS = ("epochs", "max_steps", "budget")
# Without a length, a run goes on until dev stops improving, or for this many steps or epochs.
OPEN_STEPS, OPEN_EPOCHS, OPEN_PATIENCE = 30_000, (100, 1000), 20
# Evaluating a second of audio costs up to as much as training on it does on a CPU.
TRAINED_PER_EVALUATED = 20
DEV_SECONDS = (300, 7_200)


@dataclass(frozen=True)
class Hardware:
    gpus: int
    cores: int


def describe_job(asked: Tables, clips: Clips, hardware: Hardware, scale: float) -> Workload:
    """`scale` is how much larger the corpus is than `clips`: 1, except in a trial."""
    given, store = validated(Settings, asked), clips.store
    start = _start_of(given)
    name = full_name(given.model.name or (start.architecture if start else DEFAULTS[store.task]))
    if start:
        check_named_again(start.architecture, given.model.name, Path(given.model.init or ""))
    asked = merged(asked, {"model": {"name": name}})
    return Workload(
        name=name,
        asked=asked,
        task=store.task,
        samples=clips.samples,
        texts=clips.column("text"),
        hours=scale * clips.seconds / 3600,
        has_noise=bool(store.header["noise"]),
        gpus=hardware.gpus,
        cores=hardware.cores,
        budget_seconds=given.length.budget,
    )


def resolve(job: Workload) -> tuple[Settings, Vocabulary]:
    architecture = architecture_of(job.name)
    if architecture.task not in (None, job.task):
        raise UserError(
            f"The model {job.name} is for {architecture.task}, and this corpus is for {job.task}. "
            "Leave out --model to get one that suits it."
        )
    start = _start_of(validated(Settings, job.asked))
    defaults: Tables = architecture.defaults(job)
    if start:
        defaults = merged(defaults, {"model": _inherited(start, architecture)})
    settings = validated(Settings, merged(defaults, job.asked))
    vocabulary = _vocabulary(job, settings, start)
    options = validated(architecture.options, settings.model.options, "model")
    if architecture.fit and not start:
        fitted = {"model": architecture.fit(job, options, vocabulary)}
        settings = validated(Settings, merged(merged(defaults, fitted), job.asked))
        options = validated(architecture.options, settings.model.options, "model")
    resolved: Tables = {"model": options.model_dump(mode="json", exclude_none=True)}
    if vocabulary.kind != "labels":
        resolved["text"] = {"vocabulary": vocabulary.kind}
    return validated(Settings, merged(settings.model_dump(), resolved)), vocabulary


def with_lengths(
    settings: Settings, job: Workload, parameters: int, dev_seconds: float
) -> tuple[Settings, float]:
    """Fill in what follows from the run's length. Also returns how much of dev to evaluate on."""
    length, batch, epoch_seconds = settings.length, settings.batch.seconds, job.hours * 3600
    epoch_steps = math.ceil(epoch_seconds / batch)
    chosen: Tables = {}
    if length.budget:
        steps = length.budget * job.pace(parameters) / batch
    elif length.max_steps or length.epochs:
        steps = length.max_steps or (length.epochs or 0) * epoch_steps
    else:
        epochs = min(max(OPEN_EPOCHS[0], OPEN_STEPS // epoch_steps), OPEN_EPOCHS[1])
        chosen["length"], steps = (
            {"epochs": epochs, "patience": OPEN_PATIENCE},
            epochs * epoch_steps,
        )
    most = min(epoch_seconds, steps * batch / 4) / TRAINED_PER_EVALUATED
    dev_seconds = min(dev_seconds, max(DEV_SECONDS[0], most), DEV_SECONDS[1])
    affordable = math.ceil(TRAINED_PER_EVALUATED * dev_seconds / batch)
    chosen["evaluation"] = {"every_steps": max(affordable, min(epoch_steps, 2_000))}
    if not length.budget:  # Under a budget the schedule shortens the warm-up by the clock.
        warmup = min(settings.schedule.warmup_steps, math.ceil(steps / 5))
        chosen["schedule"] = {"warmup_steps": warmup}
    asked = {table: job.asked.get(table, {}) for table in chosen}
    return validated(Settings, merged(settings.model_dump(), merged(chosen, asked))), dev_seconds


def _start_of(settings: Settings) -> ModelHeader | None:
    return (
        ModelHeader.read(model_folder(Path(settings.model.init))) if settings.model.init else None
    )


def _inherited(start: ModelHeader, architecture: Architecture[Any]) -> Tables:
    if architecture_of(start.architecture).options is not architecture.options:
        raise UserError(
            f"The model after --init is a {start.architecture}, and --model names another kind. "
            "Leave out --model."
        )
    return start.options


def _vocabulary(job: Workload, settings: Settings, start: ModelHeader | None) -> Vocabulary:
    if job.task == "classification":
        return labels_of(job.texts)
    characters, kind = characters_of(job.texts), settings.text.vocabulary
    if start and "text" not in job.asked:
        old = Vocabulary.from_dict(start.vocabulary)
        if set(characters.tokens) <= set(old.tokens):
            return old
        kind = "characters" if old.kind == "characters" else kind
    return characters if kind == "characters" else subwords_of(job.texts, settings.text.subwords)
