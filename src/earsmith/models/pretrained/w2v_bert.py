"""w2v-BERT as an architecture."""

import json

from torch import nn

from earsmith.console import note
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.pretrained import encoder_recipe as recipe
from earsmith.models.pretrained.checkpoint import read_config
from earsmith.models.pretrained.letter_heads import (
    HEAD,
    distinct,
    read_lettered_weights,
    read_letters,
)
from earsmith.models.pretrained.w2v_bert_network import W2vBert, W2vBertOptions
from earsmith.settings.loading import Tables, merged
from earsmith.text.vocabulary import Tokenizer


def _tokenizer(name: str, options: W2vBertOptions) -> Tokenizer | None:
    return None if options.new_head else distinct(read_letters(name))


def _initialise(network: nn.Module, name: str, tokenizer: Tokenizer) -> None:
    note(f"Loading {name}")
    assert isinstance(network, W2vBert)
    published = None if network.options.new_head else read_letters(name)
    recipe.start_from(network, name, read_lettered_weights(name), HEAD, published, tokenizer)


def _load_as_published(name: str) -> tuple[nn.Module, Tokenizer]:
    letters = read_letters(name)
    if not letters or HEAD[0] not in (weights := read_lettered_weights(name)):
        raise recipe.headless(name)
    network = W2vBert(W2vBertOptions(config=json.dumps(read_config(name))), letters)
    network.load_state_dict(weights, assign=True)
    return network, letters


def _fetch(name: str, language: str) -> None:
    read_letters(name)
    read_lettered_weights(name)


def _defaults(workload: Workload) -> Tables:
    config = workload.inherited.get("config") or json.dumps(read_config(workload.name))
    layers, width = (json.loads(config)[key] for key in ("num_hidden_layers", "hidden_size"))
    letters = None if workload.inherited else read_letters(workload.name)
    base = recipe.Base(
        layers=layers,
        parameters=23 * layers * width**2,
        frames_per_second=50,
        tokens=letters.tokens if letters else (),
    )
    return merged(recipe.tuning_defaults(workload, base), {"model": {"config": config}})


ARCHITECTURE = Architecture(
    W2vBertOptions,
    _defaults,
    W2vBert,
    family="ctc",
    head=HEAD,
    initialise=_initialise,
    tokenizer=_tokenizer,
    load_as_published=_load_as_published,
    fetch=_fetch,
    tunes=recipe.TUNES,
    lasting_options=recipe.LASTING_OPTIONS,
    epochs=recipe.EPOCHS,
)
