"""A new run's settings: the user's, over the model's defaults for this corpus and hardware."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from earsmith.errors import UserError
from earsmith.families.building import architecture_of, family_of
from earsmith.families.family import Family, default_family
from earsmith.launch.request import TrainRequest
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.registry import PRESETS, PRETRAINED, full_name
from earsmith.models.size_check import check_size
from earsmith.runs.model import ModelHeader, model_folder
from earsmith.settings.loading import Tables, check_each, keys_of, merged, validated
from earsmith.settings.names import check_named_again
from earsmith.settings.recipe import FOLDER_DEFAULTS, ModelSettings, TextSettings
from earsmith.settings.run import Settings
from earsmith.store.reader import Clips
from earsmith.text.languages import language_code
from earsmith.text.vocabulary import Tokenizer, is_foreign
from earsmith.training.early_checks import is_resolved
from earsmith.training.hardware import Hardware
from earsmith.training.recipe_effects import check_recipe_effects

# After --init, this share of the rate for random weights, unless the corpus has another script.
INIT_RATE = 0.1
_WAVEFORM_AUGMENTATIONS = (
    "speed",
    "join",
    "noise",
    "shift_seconds",
    "rooms",
    "telephone",
    "pauses",
)


@dataclass(frozen=True)
class Recipe:
    settings: Settings
    family: Family
    tokenizer: Tokenizer
    workload: Workload
    epochs: int | None
    """The architecture's own default length, if it has one."""
    growth: float = 1.0
    """How many times as large the default batch is for having several GPUs."""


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
    check_asked(name, given, architecture)
    asks_batch = "seconds" in request.overrides.get("batch", {})
    augment = request.settings.augment
    workload = Workload(
        name=name,
        samples=train.samples,
        targets=family.targets(train, request.settings.text),
        hours=corpus_scale * train.seconds / 3600,
        has_noise=bool(train.store.header["noise"]),
        varies_sound=bool(augment.folders or augment.rooms or augment.telephone),
        gpus=hardware.gpus,
        cores=hardware.cores,
        budget_seconds=request.settings.length.budget,
        epochs=request.settings.length.epochs,
        max_steps=request.settings.length.max_steps,
        ranks=hardware.ranks,
        inherited=_inherited_options(initial, architecture) if initial else {},
        inherited_tokens=tuple(initial.vocabulary["tokens"]) if initial else (),
        asked=request.overrides.get("model", {}),
        overrides=request.overrides,
        asked_batch_seconds=request.settings.batch.seconds if asks_batch else None,
        language=language_code(request.settings.data.language or train.store.normaliser.language),
        memory_bytes=hardware.memory_bytes,
    )

    overrides = merged(request.overrides, {"model": {"name": name}})
    single = architecture.recipe(workload)
    defaults = merged(architecture.for_all_gpus(single, workload), {"model": workload.inherited})
    if is_resolved(request):  # An option that an earlier release's file lacks is as it was then.
        defaults = merged(defaults, {"model": _left_out(architecture, given.options)})
    for kind in augment.folders:
        defaults = merged(defaults, {"augment": FOLDER_DEFAULTS[kind]})
    growth = defaults["batch"]["seconds"] / single["batch"]["seconds"]
    if initial and not architecture.initialise:
        defaults = merged(defaults, _fine_tuning_rate(defaults, workload))
    settings = validated(Settings, merged(defaults, overrides))
    _check_tuning(settings)
    if (with_head := family_of(name, task, settings.model.options)) is not family:
        # A transducer has been given a CTC head.
        architecture, family = architecture_of(name, settings.model.options), with_head
        workload = replace(workload, targets=family.targets(train, settings.text))
    options = validated(architecture.options, settings.model.options, "model")
    inherited = None
    if initial:
        inherited = initial.vocabulary if _keeps_vocabulary(initial, request) else None
    elif architecture.tokenizer and (published := architecture.tokenizer(name, options)):
        inherited = published.to_dict()
    tokenizer = family.build_tokenizer(workload.targets, settings.text, inherited)
    if architecture.fit and (architecture.lasting_options or not initial):
        defaults = merged(defaults, {"model": architecture.fit(workload, options, tokenizer)})
        settings = validated(Settings, merged(defaults, overrides))
        options = validated(architecture.options, settings.model.options, "model")

    resolved: Tables = {"model": options.model_dump(mode="json", exclude_none=True)}
    if tokenizer.kind in get_args(TextSettings.model_fields["vocabulary"].annotation):
        resolved["text"] = {"vocabulary": tokenizer.kind}
    settings = validated(Settings, merged(settings.model_dump(), resolved))
    check_recipe_effects(
        request,
        settings=settings,
        defaults=defaults,
        architecture=architecture,
        workload=workload,
        store=train.store,
        inherited=inherited,
    )
    if name in PRESETS and given.options:
        memory_bytes = hardware.memory_bytes * hardware.ranks
        check_size(lambda: architecture.build(options, tokenizer), memory_bytes)
    return Recipe(settings, family, tokenizer, workload, architecture.epochs, growth)


def check_asked(name: str, given: ModelSettings, architecture: Architecture[Any]) -> None:
    """Refuse what is wrong in the user's [model] table, whatever defaults complete it."""
    if given.tune not in architecture.tunes:
        raise UserError(
            f"{name} cannot be trained with --tune {given.tune}. Use --tune "
            f"{' or '.join(architecture.tunes)}, or a pretrained encoder, as --model auto takes."
        )
    if given.teacher and not architecture.takes_teacher:
        raise UserError(
            f"{name} cannot learn from --teacher, which only a Conformer preset can. Leave it out, "
            "or leave out --model on a corpus with transcripts."
        )
    check_each(architecture.options, given.options, "model", keys_of(Settings))


def _inherited_options(initial: ModelHeader, architecture: Architecture[Any]) -> Tables:
    if architecture_of(initial.architecture, initial.options).options is not architecture.options:
        raise UserError(
            f"The model after --init is a {initial.architecture}, and --model names another kind. "
            "Leave out --model."
        )
    options = _left_out(architecture, initial.options) | initial.options
    lasting = architecture.lasting_options or options
    return {key: value for key, value in options.items() if key in lasting}


def _left_out(architecture: Architecture[Any], options: Tables) -> Tables:
    """The fallbacks of the options that were added after these were written."""
    fields = architecture.options.model_fields
    return {key: fields[key].default for key in architecture.added_options if key not in options}


def _fine_tuning_rate(defaults: Tables, workload: Workload) -> Tables:
    """For a model whose own defaults are those for random weights."""
    rate = validated(Settings, defaults).optimizer.learning_rate
    is_new = is_foreign("".join(workload.inherited_tokens), workload.targets)
    return {"optimizer": {"learning_rate": rate if is_new else float(f"{INIT_RATE * rate:.3g}")}}


def _keeps_vocabulary(initial: ModelHeader, request: TrainRequest) -> bool:
    """It does, unless the user asks for another kind."""
    kind, asked = initial.vocabulary["kind"], request.overrides.get("text", {})
    return initial.architecture == PRETRAINED or asked.get("vocabulary", kind) == kind


def _check_tuning(settings: Settings) -> None:
    model = settings.model
    if model.init and model.options.get("new_head"):
        raise UserError("--init keeps its model's head. Leave out model.new_head.")
    if model.teacher and settings.augment.shift_seconds:
        raise UserError(
            "augment.shift_seconds would move the audio against the outputs of --teacher. "
            "Leave one of them out."
        )
    for key in _WAVEFORM_AUGMENTATIONS if model.tune == "head" else ():
        if getattr(settings.augment, key):
            raise UserError(
                f"--tune head hears each clip once, so augment.{key} would have no effect. "
                "Leave it out, or use --tune lora."
            )
