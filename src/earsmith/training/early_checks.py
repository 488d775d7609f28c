"""What can be refused of a new run before its corpus is prepared, or its job waits in a queue.

Importing this needs no PyTorch, which a login node may lack.
"""

import tempfile
from contextlib import closing
from pathlib import Path
from typing import get_args

from earsmith.corpora.sources import open_source
from earsmith.corpora.utterance import Task
from earsmith.errors import UserError
from earsmith.families.family import default_family
from earsmith.inference.loading import ModelSource
from earsmith.launch.request import TrainRequest
from earsmith.remote.places import is_url
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader, is_export, model_folder
from earsmith.runs.state import stores_recorded_in
from earsmith.settings import effects
from earsmith.settings.loading import Tables, flattened
from earsmith.settings.names import AUTO, check_named_again, is_class, is_on_hub
from earsmith.settings.recipe import AugmentSettings, ModelSettings
from earsmith.settings.run import Settings
from earsmith.store.by_corpus import corpus_names
from earsmith.store.combined import check_can_combine
from earsmith.store.reader import Store, is_store
from earsmith.store.sound_folders import sound_folders
from earsmith.training.mixture import check_weight_count

# An earlier release's `config.toml` lacks these, and TOML cannot spell a folder that is not set.
_OPTIONAL_KEYS = {
    "noise_folder",
    "noise_fade_steps",
    "rooms",
    "rooms_folder",
    "room_rt60",
    "telephone",
    "pauses",
}


def given_settings(request: TrainRequest) -> Tables:
    """The user's settings by dotted key, as they are once validated."""
    settings = flattened(request.settings.model_dump())
    keys = flattened(request.overrides).keys() - request.recorded
    return {key: value for key, value in settings.items() if key in keys}


def is_resolved(request: TrainRequest) -> bool:
    """Whether the settings come from a `config.toml`, which spells out a model's defaults too."""
    spelt_out = AugmentSettings.model_fields.keys() - _OPTIONAL_KEYS
    return bool(spelt_out <= request.overrides.get("augment", {}).keys())


def store_facts(store: Store) -> Tables:
    return {effects.TASK: store.task, effects.HAS_NOISE: bool(store.header["noise"])}


def check_corpora(request: TrainRequest) -> None:
    """What the names alone show, so that it holds for a pod's paths too."""
    names = [corpus.shown for corpus in request.corpora]
    if not names:
        raise UserError("No corpus is named. Name a store, or a corpus's folder, archive or table.")
    places = [name if is_url(name) else str(Path(name).resolve()) for name in names]
    for number, name in enumerate(names):
        if places[number] in places[:number]:
            raise UserError(
                f"{name} is named twice. Name each corpus once, and give it a larger share with "
                "data.weights."
            )
    if names[1:]:
        check_weight_count(request.settings.data.weights, names)


def check_corpus_count(request: TrainRequest) -> None:
    """For a run that has begun."""
    run = request.run
    if len(request.data) != len(stores_recorded_in(run.state())):
        raise other_data(run, ", ".join(corpus.shown for corpus in request.corpora))


def other_data(run: Run, named: object) -> UserError:
    """The refusal to continue a run with the data that is `named`."""
    names = [corpus["name"] for corpus in run.state().get("corpora", [])]
    order = f", in its order ({', '.join(names)})" * bool(names)
    return UserError(
        f"{run.path} holds a different run, on other data than {named}. Name the data that "
        f"it began with{order}; or give -o a new folder, with --init {run.path} to start from "
        "this run's best weights."
    )


def check_settings(request: TrainRequest, model_facts: Tables) -> None:
    """Refuse the settings that have no effect, whatever the model's defaults turn out to be.

    So is a folder of noise or of rooms that holds none.
    """
    if not is_resolved(request):
        given = given_settings(request)
        facts = {"augment.noise_folder": None} | model_facts | given | _corpus_facts(request)
        effects.check_effects(given, flattened(Settings().model_dump()), facts)
    for folder in sound_folders(request.settings.augment):
        folder.check()


def check_model(model: ModelSettings, *, is_here: bool = False) -> Tables:
    """Refuse a wrong name, option or --tune. Returns what the name tells about the run.

    `is_here` is whether this machine alone will hold the model.
    """
    if model.teacher:
        _check_teacher(model.teacher, model.name)
    if model.name == AUTO:
        return {}
    if model.init:
        initial = ModelHeader.read(model_folder(Path(model.init)))
        check_named_again(initial.architecture, model.name, Path(model.init))
    elif not model.name:
        if model.options or model.tune != "full":
            _check_default_model(model, is_here)
        return {"model.tune": "full"}
    if not model.name:
        return {}
    from earsmith.families.building import architecture_of
    from earsmith.models.registry import PRESETS, full_name, module_of
    from earsmith.models.size_check import check_size_alone
    from earsmith.training.defaults import check_asked

    name = full_name(model.name)
    architecture = architecture_of(name, model.options)
    check_asked(name, model, architecture)
    if is_here and name in PRESETS and model.options:
        check_size_alone(architecture, model.options)
    facts = {} if is_class(name) else {effects.ARCHITECTURE: module_of(name, model.options)}
    return facts | ({} if architecture.tunes[1:] else {"model.tune": "full"})


def _check_teacher(teacher: str, student: str | None) -> None:
    """What needs neither PyTorch nor a network."""
    if student == AUTO:
        raise UserError("--teacher trains a small Conformer. Leave out --model auto.")
    if not is_on_hub(teacher) and (folder := ModelSource.find(teacher).folder):
        if is_export(folder):
            raise UserError(f"--teacher {teacher} is an export. Name the model that it came from.")
        if is_class(own := ModelHeader.read(folder).architecture):
            raise UserError(f"--teacher {teacher} uses the class {own}. Name a built-in model.")


def _check_default_model(model: ModelSettings, is_here: bool) -> None:
    """The corpus decides which model it is, so only what suits none of them is refused."""
    refusals = []
    for task in get_args(Task):
        try:
            name = default_family(task).default_model
            check_model(model.model_copy(update={"name": name}), is_here=is_here)
            return
        except UserError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _corpus_facts(request: TrainRequest) -> Tables:
    """What holds of the corpora together, as far as it is known. Stores must suit each other."""
    corpora, data = request.corpora, request.settings.data
    stores = {one.name: Store(Path(one.name)) for one in corpora if is_store(Path(one.name))}
    check_can_combine(list(stores.values()), list(stores), data.language)
    if len(corpora) == 1 and stores:
        check_weight_count(data.weights, corpus_names(*stores.values()))
    elif not corpora[0].url:  # A remote store may hold several corpora.
        check_weight_count(data.weights, [one.shown for one in corpora])
    each = [
        store_facts(stores[one.name]) if one.name in stores else _raw_facts(one.name, request)
        for one in corpora
    ]
    known = [facts for facts in each if facts]
    facts = {effects.TASK: known[0][effects.TASK]} if known else {}
    has_noise = any(one[effects.HAS_NOISE] for one in known)
    return facts | ({effects.HAS_NOISE: has_noise} if has_noise or known == each else {})


def _raw_facts(name: str, request: TrainRequest) -> Tables:
    """A raw corpus is looked into only for noise, and only in a folder, where that is quick."""
    if not (request.settings.augment.noise and Path(name).is_dir()):
        return {}
    with tempfile.TemporaryDirectory(prefix="earsmith-") as scratch:
        source = open_source(Path(name), Path(scratch), request.settings.data)
        with closing(source.tree):
            return {effects.TASK: source.corpus.task, effects.HAS_NOISE: bool(source.corpus.noise)}
