"""Which module holds which preset, and which one reads pretrained models."""

import difflib
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import nn

from earsmith.errors import UserError
from earsmith.models.architecture import Architecture
from earsmith.runs.model import HEADER
from earsmith.settings.names import is_class
from earsmith.text.vocabulary import Tokenizer

_MODULES = {
    "conformer_recipe": "conformer conformer-tiny conformer-mini conformer-small conformer-medium "
    "conformer-large",
    "jasper": "jasper-5x3 jasper-10x3 jasper-10x5dr jasper-tiny "
    "quartznet quartznet-5x5 quartznet-tiny",
    "deepspeech": "deepspeech deepspeech-tiny",
    "keywords": "keyword-net",
    "audio_transformer": "audio-transformer",
}
PRESETS = {name: module for module, names in _MODULES.items() for name in names.split()}
PRETRAINED = "pretrained"


def full_name(name: str) -> str:
    """The name as a run records it: a folder becomes a path that no preset can be taken for."""
    if name in PRESETS or is_class(name) or not Path(name).is_dir():
        return name
    if (Path(name) / HEADER).exists() or (Path(name) / "state.json").exists():
        raise UserError(f"{name} is earsmith's own. To start from its weights, use --init {name}.")
    return str(Path(name).resolve())


def saved_name(name: str) -> str:
    """The name as a saved model records it: that needs neither the Hub nor the folder."""
    return PRETRAINED if "/" in name else name


def built_in_architecture(name: str) -> Architecture[Any]:
    """For a preset or a pretrained model."""
    if saved_name(name) != PRETRAINED and name not in PRESETS:
        nearest = difflib.get_close_matches(name, PRESETS, 1, 0.0)[0]
        raise UserError(
            f"There is no model named {name}. Did you mean {nearest}? Give a Hugging Face model "
            f"as owner/name or a folder, your own as module:Class, or one of: {', '.join(PRESETS)}."
        )
    module = import_module(f"earsmith.models.{PRESETS.get(name, 'pretrained.wav2vec2')}")
    found: Architecture[Any] = module.ARCHITECTURE
    return found


def load_published(name: str) -> tuple[nn.Module, Tokenizer]:
    """The network and the tokenizer of a Transformers model, as its makers trained them."""
    from earsmith.models.pretrained.wav2vec2 import load_as_published

    return load_as_published(name)


def fetch_published(name: str) -> None:
    """Download a Transformers model into the Hub's cache, and check that earsmith can use it."""
    from earsmith.models.pretrained.checkpoint import normalises_audio, read_checkpoint

    normalises_audio(name)
    read_checkpoint(name)
