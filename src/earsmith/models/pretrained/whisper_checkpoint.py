"""Reading a Whisper checkpoint: its sizes, its tokenizer and its weights."""

import json
from itertools import product

from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.errors import UserError
from earsmith.features.whisper_mel import FRAME_SAMPLES, WINDOW_SAMPLES
from earsmith.models.pretrained.checkpoint import Json, read_config, read_json, using_transformers
from earsmith.models.pretrained.whisper_network import SIZE_KEYS
from earsmith.text.whisper_tokenizer import CONTROL_TOKENS, NO_TIMES, WhisperTokenizer

_ENGLISH_ONLY_OUTPUTS = 51_864


def describe_whisper(name: str) -> str:
    """The value of `WhisperOptions.config`."""
    config = _full_config(name)
    if config["max_source_positions"] * FRAME_SAMPLES != WINDOW_SAMPLES:
        seconds = config["max_source_positions"] * FRAME_SAMPLES / SAMPLE_RATE
        raise UserError(
            f"{name} takes windows of {seconds:g} s, and earsmith runs Whisper on 30 s. "
            "Name a model with the usual window."
        )
    if config["activation_function"] != "gelu" or not config.get("tie_word_embeddings", True):
        raise UserError(
            f"{name} has another activation or output layer than Whisper. Name another model."
        )
    layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
    # A distilled model may list the heads of layers that it no longer has.
    listed = _generation_settings(name).get("alignment_heads") or ()
    aligning = [(layer, head) for layer, head in listed if layer < layers and head < heads]
    return json.dumps(
        {
            "model_type": "whisper",
            **{key: config[key] for key in SIZE_KEYS},
            "alignment_heads": aligning or list(product(range(layers // 2, layers), range(heads))),
        }
    )


def read_tokenizer(name: str) -> WhisperTokenizer:
    """`forced_decoder_ids` are ignored: fine-tuned models often keep those of another language."""
    outputs, settings = _full_config(name)["vocab_size"], _generation_settings(name)
    with using_transformers(name):
        from transformers import WhisperTokenizer as Published
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        published = Published.from_pretrained(name)
        ids, saved = published.get_vocab(), json.loads(published.backend_tokenizer.to_str())
    if any(ids.get(token, outputs) >= outputs for token in CONTROL_TOKENS):
        raise UserError(
            f"{name} has no tokenizer that fits it. Copy tokenizer.json and tokenizer_config.json "
            "into it, from the model that it was tuned from."
        )
    names, first_time = {row: token for token, row in ids.items()}, ids[NO_TIMES] + 1
    times = [f"<|{at * FRAME_SAMPLES / SAMPLE_RATE:.2f}|>" for at in range(outputs - first_time)]
    language = str(settings.get("language")).lower().strip("<|>")
    language = TO_LANGUAGE_CODE.get(language, language)
    is_multilingual = bool(settings.get("is_multilingual", outputs != _ENGLISH_ONLY_OUTPUTS))

    def suppressed(key: str) -> tuple[int, ...]:
        return tuple(row for row in settings.get(key) or () if 0 <= row < outputs)

    return WhisperTokenizer(
        tokens=(*(names.get(row, f"<|unused {row}|>") for row in range(first_time)), *times),
        merges=tuple(map(" ".join, saved["model"]["merges"])),
        is_multilingual=is_multilingual,
        language=language if is_multilingual and f"<|{language}|>" in ids else None,
        suppressed=suppressed("suppress_tokens"),
        suppressed_first=suppressed("begin_suppress_tokens"),
    )


def read_weights(name: str) -> dict[str, Tensor]:
    """By the names of `WhisperModel`, in the precision that they were saved in."""
    with using_transformers(name):
        from transformers import WhisperConfig, WhisperModel

        config = _full_config(name)
        sizes = {key: config[key] for key in (*SIZE_KEYS, "vocab_size")}
        model, report = WhisperModel.from_pretrained(
            name,
            config=WhisperConfig(pad_token_id=None, **sizes),
            weights_only=True,
            output_loading_info=True,
        )
    if missing := report["missing_keys"]:
        raise UserError(
            f"{name} lacks the weights {min(missing)}. Download it again, or name another."
        )
    return dict(model.state_dict())


def _full_config(name: str) -> Json:
    """A config.json may leave out what equals Transformers' default."""
    with using_transformers(name):
        from transformers import WhisperConfig

        return dict(WhisperConfig().to_dict() | read_config(name))


def _generation_settings(name: str) -> Json:
    """Older checkpoints keep them in config.json."""
    return read_json(name, "generation_config.json") or read_config(name)
