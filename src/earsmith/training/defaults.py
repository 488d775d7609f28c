"""A new run's settings: the user's, over the model's defaults for this corpus and hardware."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from earsmith.errors import UserError
from earsmith.families.building import architecture_of, family_of
from earsmith.families.family import Family, default_family
from earsmith.launch.request import TrainRequest
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.registry import PRETRAINED, full_name
from earsmith.runs.model import ModelHeader, model_folder
from earsmith.settings.loading import Tables, merged, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.recipe import TextSettings
from earsmith.settings.run import Settings
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import Tokenizer
from earsmith.training.hardware import Hardware


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    family: Family
    tokenizer: Tokenizer
    workload: Workload
    epochs: int | None
    """The architecture's own default length, if it has one."""


def choose_recipe(
    request: TrainRequest, train: Clips, hardware: Hardware, corpus_scale: float
) -> Recipe:
    given, task, initial = request.settings.model, train.store.task, None
    if given.init:
        initial = ModelHeader.read(model_folder(Path(given.init)))
        check_named_again(initial.architecture, given.name, Path(given.init))
    default = initial.architecture if initial else default_family(task).default_model
    name = full_name(given.name or default)
    own_options = initial.options if initial else {}
    described = own_options if name == PRETRAINED else given.options
    architecture, family = architecture_of(name, described), family_of(name, task, described)
    if family.task != task:
        raise UserError(
            f"The model {name} is for {family.task}, and this corpus is for {task}. "
            "Leave out --model to get one that suits it."
        )
    workload = Workload(
        name=name,
        samples=train.samples,
        targets=family.targets(train, request.settings.text),
        hours=corpus_scale * train.seconds / 3600,
        has_noise=bool(train.store.header["noise"]),
        gpus=hardware.gpus,
        cores=hardware.cores,
        budget_seconds=request.settings.length.budget,
        ranks=hardware.ranks,
        inherited=_inherited_options(initial, architecture) if initial else {},
    )

    overrides = merged(request.overrides, {"model": {"name": name}})
    defaults = merged(architecture.defaults(workload), {"model": workload.inherited})
    settings = validated(Settings, merged(defaults, overrides))
    inherited = initial.vocabulary if initial and "text" not in overrides else None
    if architecture.tokenizer:
        inherited = initial.vocabulary if initial else architecture.tokenizer(name).to_dict()
    tokenizer = family.build_tokenizer(workload.targets, settings.text, inherited)
    options = validated(architecture.options, settings.model.options, "model")
    if architecture.fit and (architecture.lasting_options or not initial):
        defaults = merged(defaults, {"model": architecture.fit(workload, options, tokenizer)})
        settings = validated(Settings, merged(defaults, overrides))
        options = validated(architecture.options, settings.model.options, "model")

    resolved: Tables = {"model": options.model_dump(mode="json", exclude_none=True)}
    if tokenizer.kind in get_args(TextSettings.model_fields["vocabulary"].annotation):
        resolved["text"] = {"vocabulary": tokenizer.kind}
    settings = validated(Settings, merged(settings.model_dump(), resolved))
    return Recipe(settings, family, tokenizer, workload, architecture.epochs)


def _inherited_options(initial: ModelHeader, architecture: Architecture[Any]) -> Tables:
    if architecture_of(initial.architecture, initial.options).options is not architecture.options:
        raise UserError(
            f"The model after --init is a {initial.architecture}, and --model names another kind. "
            "Leave out --model."
        )
    return {key: initial.options[key] for key in architecture.lasting_options or initial.options}
