"""Which module holds which model. A new architecture is one module and one line here."""

import difflib
from importlib import import_module
from pathlib import Path
from typing import Any

from earsmith.corpora.utterance import Task
from earsmith.errors import UserError
from earsmith.models.custom import architecture_of_class
from earsmith.models.interface import Architecture
from earsmith.runs.model import HEADER
from earsmith.settings.names import is_class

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
DEFAULTS: dict[Task, str] = {"transcription": "conformer", "classification": "keyword-net"}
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


def architecture_of(name: str) -> Architecture[Any]:
    if is_class(name):
        return architecture_of_class(name)
    if saved_name(name) != PRETRAINED and name not in PRESETS:
        nearest = difflib.get_close_matches(name, PRESETS, 1, 0.0)[0]
        raise UserError(
            f"There is no model named {name}. Did you mean {nearest}? Give a Hugging Face model "
            f"as owner/name or a folder, your own as module:Class, or one of: {', '.join(PRESETS)}."
        )
    module = import_module(f"earsmith.models.{PRESETS.get(name, 'pretrained.wav2vec2')}")
    found: Architecture[Any] = module.ARCHITECTURE
    return found
