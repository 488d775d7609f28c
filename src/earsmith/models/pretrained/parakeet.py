"""Parakeet as an architecture, with either head."""

import json
from collections.abc import Callable
from functools import partial

from torch import nn

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.pretrained import encoder_recipe as recipe
from earsmith.models.pretrained.checkpoint import PARAKEET_CTC
from earsmith.models.pretrained.parakeet_checkpoint import (
    HEADS,
    describe_parakeet,
    read_byte_pairs,
    read_parakeet_weights,
)
from earsmith.models.pretrained.parakeet_network import Parakeet, ParakeetOptions, parakeet_config
from earsmith.settings.loading import Tables, merged
from earsmith.text.vocabulary import Tokenizer

Builder = Callable[[ParakeetOptions, Tokenizer], Parakeet]


def parakeet_architecture(kind: str, build: Builder, family: str) -> Architecture[ParakeetOptions]:
    return Architecture(
        ParakeetOptions,
        _defaults,
        build,
        family=family,
        head=HEADS[kind],
        initialise=partial(_initialise, kind),
        tokenizer=_tokenizer,
        load_as_published=partial(_load_as_published, build),
        fetch=_fetch,
        tunes=recipe.TUNES,
        lasting_options=recipe.LASTING_OPTIONS,
        epochs=recipe.EPOCHS,
    )


def _tokenizer(name: str, options: ParakeetOptions) -> Tokenizer | None:
    return None if options.new_head else _own_tokenizer(name)


def _own_tokenizer(name: str) -> Tokenizer:
    if not (tokenizer := read_byte_pairs(name)):
        raise UserError(
            f"{name} has no tokenizer.json. Copy it there, or download the model again."
        )
    return tokenizer


def _initialise(kind: str, network: nn.Module, name: str, tokenizer: Tokenizer) -> None:
    note(f"Loading {name}")
    assert isinstance(network, Parakeet) and isinstance(network.options, ParakeetOptions)
    weights, published = read_parakeet_weights(name), _tokenizer(name, network.options)
    recipe.start_from(network, name, weights, HEADS[kind], published, tokenizer)


def _load_as_published(build: Builder, name: str) -> tuple[nn.Module, Tokenizer]:
    tokenizer = _own_tokenizer(name)
    network = build(ParakeetOptions(config=describe_parakeet(name)), tokenizer)
    network.load_state_dict(read_parakeet_weights(name), assign=True)
    return network, tokenizer


def _fetch(name: str, language: str) -> None:
    describe_parakeet(name)
    _own_tokenizer(name)
    read_parakeet_weights(name)


def _defaults(workload: Workload) -> Tables:
    config = json.loads(workload.inherited.get("config") or describe_parakeet(workload.name))
    sizes = parakeet_config(config).encoder_config
    base = recipe.Base(
        layers=sizes.num_hidden_layers,
        parameters=24 * sizes.num_hidden_layers * sizes.hidden_size**2,
        frames_per_second=100 / sizes.subsampling_factor,
        tokens=() if workload.inherited else _own_tokenizer(workload.name).tokens,
    )
    defaults = recipe.tuning_defaults(workload, base)
    if workload.asked.get("new_head", defaults["model"].get("new_head")):
        config = {"model_type": PARAKEET_CTC, "encoder_config": config["encoder_config"]}
    return merged(defaults, {"model": {"config": json.dumps(config)}})
