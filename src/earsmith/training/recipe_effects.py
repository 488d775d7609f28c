"""Refusing the settings that have no effect on a new run, once its whole recipe is known."""

import math
from dataclasses import replace
from typing import Any

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.launch.request import TrainRequest
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.registry import module_of
from earsmith.settings import effects
from earsmith.settings.loading import Tables, flattened, validated
from earsmith.settings.names import is_class
from earsmith.settings.run import Settings
from earsmith.store.reader import Store
from earsmith.text.vocabulary import SavedTokenizer, is_foreign
from earsmith.training.early_checks import given_settings, is_resolved, store_facts

# Defaults that agree on these machines are taken not to depend on the hardware.
_MACHINES = ((0, 0.0), (1, 0.0), (8, math.inf))


def check_recipe_effects(
    request: TrainRequest,
    *,
    settings: Settings,
    defaults: Tables,
    architecture: Architecture[Any],
    workload: Workload,
    store: Store,
    inherited: SavedTokenizer | None,
) -> None:
    """`inherited` is the vocabulary that the model keeps.

    A setting that other hardware would give an effect only gets a warning.
    """
    given, name = given_settings(request), workload.name
    usual = flattened(validated(Settings, defaults).model_dump())
    usual = {
        f"model.{key}": one.default for key, one in architecture.options.model_fields.items()
    } | usual
    corpus = store_facts(store) | {effects.HAS_DEV: bool(len(store.split("dev")))}
    facts = flattened(settings.model_dump()) | corpus
    if not is_class(name):
        facts[effects.ARCHITECTURE] = module_of(name, settings.model.options)
    if inherited:
        facts |= _vocabulary_facts(inherited, request.settings, workload, architecture)
        del facts["text.vocabulary"]
        if not is_resolved(request):
            del usual["text.vocabulary"]
    for key, rule in effects.without_effect(given, usual, facts):
        is_chosen = "choice" in request.run.state()  # By --model auto, to suit the hardware.
        varying = facts.keys() - corpus.keys() if is_chosen else _varying(architecture, workload)
        if rule.when.keys().isdisjoint(varying - given.keys()):
            raise UserError(rule.explain(key))
        warn(f"{key} has no effect with what was chosen for this hardware: {rule.cause}.")


def _vocabulary_facts(
    inherited: SavedTokenizer,
    asked: Settings,
    workload: Workload,
    architecture: Architecture[Any],
) -> Tables:
    kind = "characters" if inherited["kind"] == "characters" else "subwords"
    # A model without a head of its own, as Whisper is, never gains a token.
    can_grow = kind == "subwords" and bool(architecture.head)
    return {
        effects.KEEPS_OTHER_VOCABULARY: kind != asked.text.vocabulary,
        effects.ADDS_SUBWORDS: can_grow and is_foreign(inherited["tokens"], workload.targets),
    }


def _varying(architecture: Architecture[Any], workload: Workload) -> set[str]:
    """The facts that other hardware would change."""
    first, *others = (
        flattened(architecture.recipe(replace(workload, gpus=gpus, memory_bytes=memory)))
        for gpus, memory in _MACHINES
    )
    keys = {key for other in others for key in first | other if first.get(key) != other.get(key)}
    vocabulary = {effects.KEEPS_OTHER_VOCABULARY, effects.ADDS_SUBWORDS}
    return keys | (vocabulary if "model.new_head" in keys else set())
