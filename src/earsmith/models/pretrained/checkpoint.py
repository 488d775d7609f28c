"""Reading a Transformers checkpoint from a folder, the Hugging Face Hub, or the Hub's cache."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from earsmith.errors import UserError, require_extra

Json = dict[str, Any]
"""A file of Transformers' own, whose keys depend on the model."""

# These share one layout. Their other relatives let padding into a convolution or a batch norm.
KINDS = ("wav2vec2", "hubert", "wavlm", "unispeech", "unispeech-sat")
WHISPER = "whisper"


@dataclass(frozen=True)
class PublishedWeights:
    weights: dict[str, Tensor]
    """By the names of the `...ForCTC` class."""
    tokens: list[str] | None
    """The text of each row of the head, the blank's empty. None if there is no trained head."""
    blank: int


def read_config(name: str) -> Json:
    config = read_json(name, "config.json")
    if config is None:
        raise UserError(f"{name} has no config.json. Name a model in the Transformers format.")
    if (
        config.get("model_type") not in (*KINDS, WHISPER)
        or config.get("add_adapter")
        or config.get("conv_pos_batch_norm")
    ):
        raise UserError(
            f"{name} is a {config.get('model_type')} model, which earsmith cannot run. Take one of "
            "the Whisper, wav2vec2, XLS-R, HuBERT or WavLM kind, such as openai/whisper-small."
        )
    return {key: value for key, value in config.items() if not key.startswith("_")}


def normalises_audio(name: str) -> bool:
    found = read_json(name, "preprocessor_config.json")
    found = found or (read_json(name, "processor_config.json") or {}).get("feature_extractor", {})
    return bool(found.get("do_normalize", True))


def read_checkpoint(name: str) -> PublishedWeights:
    config = read_config(name)
    with using_transformers(name):
        from transformers import AutoModelForCTC

        model, report = AutoModelForCTC.from_pretrained(
            name,
            config=build_config(config, config.get("vocab_size") or 32),
            trust_remote_code=False,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    weights, missing = model.state_dict(), set(report["missing_keys"])
    for key in missing:
        if key.endswith("masked_spec_embed"):
            weights[key].zero_()
        elif not key.startswith("lm_head."):
            raise UserError(f"{name} lacks the weights {key}. Download it again, or name another.")
    tokens = None if "lm_head.weight" in missing else _tokens(name, len(weights["lm_head.bias"]))
    blank = config.get("pad_token_id") or 0
    return PublishedWeights(weights, tokens, blank)


def build_config(config: Json, outputs: int, **changes: Any) -> Any:
    from transformers import AutoConfig

    if config.get("model_type") not in KINDS:
        raise UserError("model.config is not that of a known model. Name the model with --model.")
    # Masking and layerdrop are ours. A probability above 0 only makes the mask's embedding exist.
    fixed = {"vocab_size": outputs, "layerdrop": 0.0, "mask_time_prob": 0.05}
    # Only plain sizes and switches pass, since some other keys can make Transformers fetch code.
    known = AutoConfig.for_model(config["model_type"]).to_dict().keys() - {"auto_map", "model_type"}
    plain = {
        key: value for key, value in config.items() if key in known and not key.startswith("_")
    }
    return AutoConfig.for_model(config["model_type"], **plain | fixed | changes)


def _tokens(name: str, rows: int) -> list[str] | None:
    ids, settings = read_json(name, "vocab.json"), read_json(name, "tokenizer_config.json") or {}
    if ids and isinstance(next(iter(ids.values())), dict):  # MMS has one vocabulary per language.
        ids = ids.get(settings.get("target_lang", ""))
    if not ids:
        return None
    delimiter = settings.get("word_delimiter_token", "|")
    delimiter = delimiter.get("content") if isinstance(delimiter, dict) else delimiter
    tokens = [""] * rows
    for token, row in ids.items():
        is_special = len(token) > 2 and token[0] + token[-1] in ("<>", "[]")
        if row < rows and not is_special:
            tokens[row] = " " if token == delimiter else token.replace("İ", "i").lower()
    return tokens


def read_json(name: str, file: str) -> Json | None:
    with using_transformers(name):
        path = Path(name) / file
        if not Path(name).is_dir():
            from huggingface_hub import hf_hub_download, try_to_load_from_cache
            from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

            cached = try_to_load_from_cache(name, file)
            try:
                path = Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
            except EntryNotFoundError as error:
                if isinstance(error, LocalEntryNotFoundError) and file == "config.json":
                    raise
                return None
        return dict(json.loads(path.read_text("utf-8"))) if path.exists() else None


@contextmanager
def using_transformers(name: str) -> Iterator[None]:
    """Silence Transformers, and turn its errors about the model `name` into a `UserError`."""
    require_extra("transformers", "pretrained", "A pretrained model")
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The Hub, HTTP, pickle and safetensors share no base class.
        cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
        where = "" if Path(name).is_dir() else " is no folder here, and from the Hub it"
        raise UserError(
            f"{name}{where} cannot be loaded: {cause}. Check its name. Without a network, "
            f"fetch it first on a machine that shares this one's HF_HOME: hf download {name}"
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
