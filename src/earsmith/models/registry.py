"""Which module holds which preset, and which ones read pretrained models."""

import json
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from earsmith.errors import UserError
from earsmith.models.architecture import Architecture
from earsmith.runs.model import HEADER
from earsmith.settings.names import AUTO, is_class
from earsmith.settings.suggestions import closest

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
# By the model_type in config.json. All others are of the wav2vec2 family.
_PRETRAINED_MODULES = {
    "whisper": "whisper",
    "wav2vec2-bert": "w2v_bert",
    "parakeet_ctc": "parakeet_ctc",
    "parakeet_tdt": "parakeet_tdt",
}
# People often leave out the owner.
_WELL_KNOWN = (
    *(f"openai/whisper-{one}" for one in ("small", "tiny", "base", "large-v3", "large-v3-turbo")),
    *("nvidia/parakeet-tdt-0.6b-v3", "nvidia/parakeet-ctc-0.6b", "facebook/w2v-bert-2.0"),
    *("facebook/wav2vec2-base-960h", "facebook/wav2vec2-xls-r-300m"),
)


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


def built_in_architecture(
    name: str, options: Mapping[str, object] | None = None
) -> Architecture[Any]:
    """For a preset or a pretrained model."""
    module = import_module(f"earsmith.models.{module_of(name, options or {})}")
    found: Architecture[Any] = module.ARCHITECTURE
    return found


def module_of(name: str, options: Mapping[str, object]) -> str:
    """The module in `models` that holds a preset or a pretrained model."""
    if saved_name(name) != PRETRAINED and name not in PRESETS:
        raise UserError(
            f"There is no model named {name}. {_suggestion(name.lower())}Give auto, a Hugging Face "
            "model as owner/name or a folder, your own as module:Class, or one of: "
            f"{', '.join(PRESETS)}."
        )
    return PRESETS.get(name) or _pretrained_module(name, options)


def _suggestion(name: str) -> str:
    published = [one for one in _WELL_KNOWN if one.partition("/")[2].startswith(name)]
    presets = [one for one in PRESETS if one.startswith(name)]
    begun = [*presets, *published] if len(name) > 2 else []
    meant = next(iter(begun), None) or closest(name, [AUTO, *PRESETS])
    return f"Did you mean {meant}? " if meant else ""


def _pretrained_module(name: str, options: Mapping[str, object]) -> str:
    """A run or a saved model has the config among its options, and so needs no network."""
    from earsmith.models.pretrained.checkpoint import read_config

    try:
        config = json.loads(str(options.get("config", "{}")))
        kind = config.get("model_type")
    except (ValueError, AttributeError) as error:
        raise UserError("model.config is not a JSON object. Leave it to --model.") from error
    if not kind and name != PRETRAINED:
        kind = read_config(name)["model_type"]
    return f"pretrained.{_PRETRAINED_MODULES.get(str(kind), 'wav2vec2')}"
