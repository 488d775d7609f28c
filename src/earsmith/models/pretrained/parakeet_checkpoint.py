"""Reading and writing a Parakeet checkpoint. It has the blank last, and earsmith has it first."""

import json
import re
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor

from earsmith.errors import UserError
from earsmith.features import filterbanks
from earsmith.models.pretrained.checkpoint import (
    PARAKEET_CTC,
    PARAKEET_TDT,
    feature_settings,
    find_file,
    read_config,
    read_weights,
    using_transformers,
)
from earsmith.models.pretrained.parakeet_network import Parakeet, parakeet_config
from earsmith.text.vocabulary import BYTE_PAIRS, Tokenizer, Vocabulary

HEADS = {
    PARAKEET_CTC: ("model.ctc_head.weight", "model.ctc_head.bias"),
    PARAKEET_TDT: (
        "model.joint.head.weight",
        "model.joint.head.bias",
        "model.decoder.embedding.weight",
    ),
}
_FEATURES = {
    "sampling_rate": 16_000,
    "hop_length": filterbanks.HOP,
    "win_length": filterbanks.WINDOW,
    "n_fft": filterbanks.FFT,
    "preemphasis": filterbanks.PREEMPHASIS,
}
_CONTROL, _SPACE = re.compile("<.+>"), "▁"


def describe_parakeet(name: str) -> str:
    """The value of `ParakeetOptions.config`."""
    settings = feature_settings(name)
    for key, usual in _FEATURES.items():
        if settings.get(key, usual) != usual:
            raise UserError(
                f"{name} has features with {key} = {settings[key]}, and earsmith computes them "
                f"with {usual}. Name another model."
            )
    return json.dumps(read_config(name))


def read_byte_pairs(name: str) -> Vocabulary | None:
    if not (path := find_file(name, "tokenizer.json")):
        return None
    with using_transformers(name):
        import tokenizers

        published = tokenizers.Tokenizer.from_file(str(path))
    names = [published.id_to_token(row) or f"<|unused {row}|>" for row in _blank_first(name)]
    is_control = [row == 0 or bool(_CONTROL.fullmatch(one)) for row, one in enumerate(names)]
    pairs = list(zip(names, is_control, strict=True))
    return Vocabulary(
        BYTE_PAIRS,
        tuple("" if control else one.replace(_SPACE, " ") for one, control in pairs),
        tuple(one for one, control in pairs if control),
    )


def read_parakeet_weights(name: str) -> dict[str, Tensor]:
    config = parakeet_config(read_config(name))
    return _reordered(read_weights(name, config, None), config.model_type, _blank_first(name))


def write_parakeet(network: Parakeet, vocabulary: Tokenizer, folder: Path) -> None:
    """For Transformers. Every token of the published model but the blank keeps its id."""
    import tokenizers
    import transformers

    described, blank = json.loads(network.options.config), len(vocabulary) - 1
    kind, rows = described["model_type"], [*range(1, len(vocabulary)), 0]
    is_ctc = kind == PARAKEET_CTC
    unused = (f"<|unused {number}|>" for number in count())
    control = chain(vocabulary.to_dict().get("control_names", ["<pad>"]), unused)
    names = [token.replace(" ", _SPACE) or next(control) for token in vocabulary.tokens]
    ids = {names[row]: place for place, row in enumerate(rows)}
    cuts = ((token[:cut], token[cut:]) for token in ids for cut in range(1, len(token)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    unknown = "<unk>" if "<unk>" in ids else None
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token=unknown))
    backend.normalizer = tokenizers.normalizers.NFKC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    backend.add_special_tokens(
        [n for n, token in zip(names, vocabulary.tokens, strict=True) if not token]
    )
    padding = names[0] if is_ctc or "<pad>" not in ids else "<pad>"
    outputs = {"vocab_size": len(ids), "pad_token_id": ids[padding]}
    outputs |= {} if is_ctc else {"blank_token_id": blank}
    weights = _reordered(network.state_dict(), kind, rows)
    with using_transformers(str(folder)):
        config = parakeet_config(described, len(network.layers), **outputs)
        config.architectures, config.dtype = [type(network.model).__name__], "float32"
        config.save_pretrained(folder)
        transformers.ParakeetProcessor(
            transformers.ParakeetFeatureExtractor(network.sizes.num_mel_bins),
            transformers.ParakeetTokenizer(
                tokenizer_object=backend,
                pad_token=padding,
                unk_token=unknown,
                clean_up_tokenization_spaces=False,
            ),
            blank_token=names[0],
            decoder_type="ctc" if is_ctc else "tdt",
        ).save_pretrained(folder)
        if not is_ctc:
            durations = range(len(ids), len(ids) + len(config.durations))
            transformers.GenerationConfig(
                decoder_start_token_id=blank,
                pad_token_id=ids[padding],
                eos_token_id=ids.get("<|endoftext|>"),
                suppress_tokens=list(durations),
            ).save_pretrained(folder)
    plain = {key.removeprefix("model."): tensor.contiguous() for key, tensor in weights.items()}
    save_file(plain, folder / "model.safetensors", {"format": "pt"})
    (folder / "model.safetensors").chmod((folder / "config.json").stat().st_mode)


def _blank_first(name: str) -> list[int]:
    config = parakeet_config(read_config(name))
    blank = config.blank_token_id if config.model_type == PARAKEET_TDT else config.pad_token_id
    return sorted(range(config.vocab_size), key=lambda row: row != blank)


def _reordered(weights: Mapping[str, Tensor], kind: str, rows: list[int]) -> dict[str, Tensor]:
    """The rows of the durations stay last."""
    return dict(weights) | {
        key: weights[key][[*rows, *range(len(rows), len(weights[key]))]] for key in HEADS[kind]
    }
