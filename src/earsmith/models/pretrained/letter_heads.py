"""The published CTC heads of the wav2vec2 family and w2v-BERT, which write letters.

MMS has one for each language, and adapter layers to go with it.
"""

from torch import Tensor

from earsmith.errors import UserError
from earsmith.models.pretrained.checkpoint import (
    Json,
    build_config,
    find_file,
    read_config,
    read_json,
    read_weights,
)
from earsmith.models.tensors import DamagedError, read_tensors
from earsmith.text.languages import base_of, language_code
from earsmith.text.vocabulary import Vocabulary

HEAD = ("model.lm_head.weight", "model.lm_head.bias")


def read_letters(name: str, adapter: str | None = None) -> Vocabulary | None:
    """In lower case, with the blank moved to the front. None for a model without a vocabulary."""
    config, ids = read_config(name), read_json(name, "vocab.json") or {}
    settings = read_json(name, "tokenizer_config.json") or {}
    if adapters_of(name):
        ids = ids.get(adapter or settings.get("target_lang", ""), {})
    if not ids:
        return None
    delimiter = settings.get("word_delimiter_token", "|")
    delimiter = delimiter.get("content") if isinstance(delimiter, dict) else delimiter
    tokens = [""] * (len(_adapter_weights(name, adapter)[HEAD[1]]) if adapter else _outputs(config))
    for token, row in ids.items():
        is_special = len(token) > 2 and token[0] + token[-1] in ("<>", "[]")
        if row < len(tokens) and not is_special:
            tokens[row] = " " if token == delimiter else token.replace("İ", "i").lower()
    del tokens[config.get("pad_token_id") or 0]
    return Vocabulary("characters", ("", *tokens))


def distinct(letters: Vocabulary | None) -> Vocabulary | None:
    """What fine-tuning keeps: each letter once, and no control token but the blank."""
    return letters and Vocabulary(letters.kind, tuple(dict.fromkeys(letters.tokens)))


def read_lettered_weights(name: str, adapter: str | None = None) -> dict[str, Tensor]:
    """With the head's rows in the order of `read_letters`, if there is a head."""
    config = read_config(name)
    weights = read_weights(name, build_config(config, _outputs(config)), "lm_head")
    return _blank_first(weights, config) | (read_adapter(name, adapter) if adapter else {})


def read_adapter(name: str, adapter: str) -> dict[str, Tensor]:
    """One language's adapter layers and head."""
    return _blank_first(_adapter_weights(name, adapter), read_config(name))


def adapters_of(name: str) -> list[str]:
    """MMS's names of its languages, such as `fas` or `srp-script_latin`. Other models have none."""
    return [
        key for key, ids in (read_json(name, "vocab.json") or {}).items() if isinstance(ids, dict)
    ]


def adapters_for(language: str, adapters: list[str]) -> list[str]:
    """Those of a language. A script in its code, as in `sr-Latn`, narrows them down."""
    from langcodes import standardize_tag, tag_is_valid

    def standard(code: str) -> str:
        return language_code(standardize_tag(code, macro=True)) if tag_is_valid(code) else code

    base, *subtags = language.lower().split("-")
    found = [one for one in adapters if base_of(one) == base]
    found = found or [one for one in adapters if standard(base_of(one)) == standard(base)]
    starts = [tag[:3] for tag in subtags if len(tag) > 2]
    return [one for one in found if any(f"_{start}" in one for start in starts)] or found


def _outputs(config: Json) -> int:
    return int(config.get("vocab_size") or 32)


def _adapter_weights(name: str, adapter: str) -> dict[str, Tensor]:
    file = f"adapter.{adapter}.safetensors"
    if adapter not in adapters_of(name) or not (path := find_file(name, file)):
        raise UserError(f"{name} has no {file}. Check the language, or fetch that file.")
    try:
        return {f"model.{key}": tensor.float() for key, tensor in read_tensors(path)[0].items()}
    except DamagedError as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error


def _blank_first(weights: dict[str, Tensor], config: Json) -> dict[str, Tensor]:
    if HEAD[1] not in weights:
        return weights
    blank = config.get("pad_token_id") or 0
    rows = sorted(range(len(weights[HEAD[1]])), key=lambda row: row != blank)
    return weights | {key: weights[key][rows] for key in HEAD}
