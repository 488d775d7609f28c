"""A new run's settings: the user's, over the model's defaults for this corpus and hardware."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from earsmith.errors import UserError
from earsmith.families.building import architecture_of, family_of
from earsmith.families.family import Family, default_family
from earsmith.launch.request import TrainRequest
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.registry import full_name
from earsmith.runs.model import ModelHeader, model_folder
from earsmith.settings.loading import Tables, merged, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.recipe import TextSettings
from earsmith.settings.run import Settings
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import Tokenizer
from earsmith.training.hardware import Hardware

LENGTHS = ("epochs", "max_steps", "budget")
# Without a length, a run goes on until dev stops improving, or for this many steps or epochs.
OPEN_STEPS, OPEN_EPOCHS, OPEN_PATIENCE = 30_000, (100, 1000), 20
# On a CPU, evaluating a second of audio can cost as much as training on it. So this many seconds
# are trained on for each that is evaluated.
TRAINED_PER_EVALUATED = 20
LEAST_DEV_SECONDS, MOST_DEV_SECONDS = 300, 7_200


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    family: Family
    tokenizer: Tokenizer
    workload: Workload


def choose_recipe(
    request: TrainRequest, train: Clips, hardware: Hardware, corpus_scale: float
) -> Recipe:
    given, task, initial = request.settings.model, train.store.task, None
    if given.init:
        initial = ModelHeader.read(model_folder(Path(given.init)))
        check_named_again(initial.architecture, given.name, Path(given.init))
    default = initial.architecture if initial else default_family(task).default_model
    name = full_name(given.name or default)
    architecture, family = architecture_of(name), family_of(name, task)
    if family.task != task:
        raise UserError(
            f"The model {name} is for {family.task}, and this corpus is for {task}. "
            "Leave out --model to get one that suits it."
        )
    workload = Workload(
        name=name,
        samples=train.samples,
        targets=family.targets(train),
        hours=corpus_scale * train.seconds / 3600,
        has_noise=bool(train.store.header["noise"]),
        gpus=hardware.gpus,
        cores=hardware.cores,
        budget_seconds=request.settings.length.budget,
    )

    overrides = merged(request.overrides, {"model": {"name": name}})
    defaults = architecture.defaults(workload)
    if initial:
        defaults = merged(defaults, {"model": _inherited_options(initial, architecture)})
    settings = validated(Settings, merged(defaults, overrides))
    inherited = initial.vocabulary if initial and "text" not in overrides else None
    tokenizer = family.build_tokenizer(workload.targets, settings.text, inherited)
    options = validated(architecture.options, settings.model.options, "model")
    if architecture.fit and not initial:
        defaults = merged(defaults, {"model": architecture.fit(workload, options, tokenizer)})
        settings = validated(Settings, merged(defaults, overrides))
        options = validated(architecture.options, settings.model.options, "model")

    resolved: Tables = {"model": options.model_dump(mode="json", exclude_none=True)}
    if tokenizer.kind in get_args(TextSettings.model_fields["vocabulary"].annotation):
        resolved["text"] = {"vocabulary": tokenizer.kind}
    settings = validated(Settings, merged(settings.model_dump(), resolved))
    return Recipe(settings, family, tokenizer, workload)


def choose_lengths(
    request: TrainRequest, recipe: Recipe, parameters: int, dev_seconds: float
) -> tuple[Settings, float]:
    """Fill in what follows from the run's length. Also returns how much of dev to evaluate on."""
    settings, epoch_seconds = recipe.settings, recipe.workload.hours * 3600
    length, batch_seconds = settings.length, settings.batch.seconds
    epoch_steps = math.ceil(epoch_seconds / batch_seconds)
    chosen: Tables = {}
    if length.budget:
        steps = length.budget * recipe.workload.throughput(parameters) / batch_seconds
    elif length.max_steps or length.epochs:
        steps = length.max_steps or (length.epochs or 0) * epoch_steps
    else:
        epochs = min(max(OPEN_EPOCHS[0], OPEN_STEPS // epoch_steps), OPEN_EPOCHS[1])
        chosen["length"] = {"epochs": epochs, "patience": OPEN_PATIENCE}
        steps = epochs * epoch_steps
    affordable = min(epoch_seconds, steps * batch_seconds / 4) / TRAINED_PER_EVALUATED
    dev_seconds = min(dev_seconds, max(LEAST_DEV_SECONDS, affordable), MOST_DEV_SECONDS)
    least_steps = math.ceil(TRAINED_PER_EVALUATED * dev_seconds / batch_seconds)
    chosen["evaluation"] = {"every_steps": max(least_steps, min(epoch_steps, 2_000))}
    if not length.budget:  # Under a budget the schedule shortens the warm-up by the clock.
        warmup = min(settings.schedule.warmup_steps, math.ceil(steps / 5))
        chosen["schedule"] = {"warmup_steps": warmup}
    chosen = merged(chosen, {table: request.overrides.get(table, {}) for table in chosen})
    return validated(Settings, merged(settings.model_dump(), chosen)), dev_seconds


def _inherited_options(initial: ModelHeader, architecture: Architecture[Any]) -> Tables:
    if architecture_of(initial.architecture).options is not architecture.options:
        raise UserError(
            f"The model after --init is a {initial.architecture}, and --model names another kind. "
            "Leave out --model."
        )
    return initial.options
