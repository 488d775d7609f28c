"""Whisper in the formats of Transformers and of CTranslate2, which faster-whisper loads."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.audio.probe import voice_like
from earsmith.errors import UserError
from earsmith.families.seq2seq.backend import Backend
from earsmith.families.seq2seq.ctranslate2_backend import CTranslate2Backend
from earsmith.families.seq2seq.torch_backend import TorchBackend
from earsmith.features.whisper_mel import FRAME_SAMPLES
from earsmith.models.pretrained.checkpoint import using_transformers
from earsmith.models.pretrained.whisper_network import Whisper
from earsmith.text.whisper_tokenizer import (
    END,
    NO_TIMES,
    PREVIOUS,
    START,
    TRANSCRIBE,
    TRANSLATE,
    WhisperTokenizer,
)

TOLERANCE = 5e-3
_PROBE_SECONDS, _PROBE_TOKENS = 3.0, 12
_LATEST_FIRST_TIME = 50


def write_transformers(network: Whisper, tokenizer: WhisperTokenizer, folder: Path) -> float:
    """Returns the largest difference in a probability, once Transformers has loaded it again."""
    _save_pretrained(network, tokenizer, folder)
    clip, (prompt, ids, expected) = voice_like(_PROBE_SECONDS, 0), _probe(network, tokenizer)
    with using_transformers(str(folder)), torch.no_grad():
        import transformers

        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
        extractor = transformers.AutoProcessor.from_pretrained(folder).feature_extractor
        features = extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
        logits = model(features, decoder_input_ids=torch.tensor([prompt + ids])).logits[0]
    probabilities = logits[len(prompt) - 1 : -1, : tokenizer.end].softmax(1)
    return _checked(probabilities[range(len(ids)), ids].double().numpy(), expected)


def write_ctranslate2(network: Whisper, tokenizer: WhisperTokenizer, folder: Path) -> float:
    _convert(network, tokenizer, folder, "float32")
    prompt, ids, expected = _probe(network, tokenizer)
    return _checked(_probabilities(CTranslate2Backend(folder, tokenizer), prompt, ids), expected)


def quantise_ctranslate2(network: Whisper, tokenizer: WhisperTokenizer, folder: Path) -> None:
    _convert(network, tokenizer, folder, "int8")


def _save_pretrained(network: Whisper, tokenizer: WhisperTokenizer, folder: Path) -> None:
    """Every file is written anew from the model, so no stale setting can come along."""
    with using_transformers(str(folder)):
        import transformers

        ends = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.end)
        ids = {**ends, "decoder_start_token_id": tokenizer.ids[START]}
        config = transformers.WhisperConfig(
            **network.config.to_diff_dict() | ids | {"begin_suppress_tokens": None}
        )
        with torch.device("meta"):
            model = transformers.WhisperForConditionalGeneration(config)
        model.model.load_state_dict(network.model.state_dict(), assign=True)
        model.tie_weights()
        model.generation_config = transformers.GenerationConfig(
            **ids, **_generation_settings(network, tokenizer)
        )
        model.save_pretrained(folder)
        text_ids = {token: row for row, token in enumerate(tokenizer.tokens[: tokenizer.end + 1])}
        published = transformers.WhisperTokenizer(
            vocab=text_ids, merges=tokenizer.merge_pairs, bos_token=END, pad_token=END
        )
        controls = list(tokenizer.tokens[tokenizer.end + 1 : tokenizer.first_time])
        published.add_special_tokens({"additional_special_tokens": controls})
        published.add_tokens(list(tokenizer.tokens[tokenizer.first_time :]))
        published.set_prefix_tokens(predict_timestamps=False)
        extractor = transformers.WhisperFeatureExtractor(feature_size=config.num_mel_bins)
        transformers.WhisperProcessor(extractor, published).save_pretrained(folder)
        extractor.save_pretrained(folder)  # In the file where other runtimes look for it.
    for path in folder.iterdir():  # safetensors makes files that only their owner can read.
        path.chmod((folder / "config.json").stat().st_mode)


def _generation_settings(network: Whisper, tokenizer: WhisperTokenizer) -> dict[str, Any]:
    ids = tokenizer.ids
    settings: dict[str, Any] = {
        "alignment_heads": network.alignment_heads,
        "begin_suppress_tokens": list(tokenizer.suppressed_first),
        "suppress_tokens": list(tokenizer.suppressed),
        "is_multilingual": tokenizer.is_multilingual,
        "max_initial_timestamp_index": _LATEST_FIRST_TIME,
        "max_length": network.config.max_target_positions,
        "no_timestamps_token_id": ids[NO_TIMES],
        "prev_sot_token_id": ids[PREVIOUS],
        "return_timestamps": False,
    }
    if tokenizer.is_multilingual:
        settings["lang_to_id"] = {f"<|{code}|>": row for code, row in tokenizer.languages.items()}
        settings["task_to_id"] = {"transcribe": ids[TRANSCRIBE], "translate": ids[TRANSLATE]}
        settings |= {"task": "transcribe", "language": tokenizer.language}
    return settings


def _convert(network: Whisper, tokenizer: WhisperTokenizer, folder: Path, precision: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as name:
        source, converted = Path(name, "source"), Path(name, "converted")
        _save_pretrained(network, tokenizer, source)
        with using_transformers(str(source)):
            from ctranslate2.converters import TransformersConverter

            copied = ["tokenizer.json", "preprocessor_config.json"]
            TransformersConverter(str(source), copy_files=copied).convert(
                str(converted), quantization=precision
            )
        for path in converted.iterdir():
            shutil.move(path, folder / path.name)
    if tokenizer.language:  # A runtime that is not told the language then detects this one.
        config = json.loads((folder / "config.json").read_text())
        config["lang_ids"] = [tokenizer.languages[tokenizer.language]]
        (folder / "config.json").write_text(json.dumps(config))


def _probe(
    network: Whisper, tokenizer: WhisperTokenizer
) -> tuple[list[int], list[int], NDArray[np.float64]]:
    """A prompt, the first tokens that the model writes for a made-up sound, and their chances."""
    backend = TorchBackend(network, tokenizer)
    prompt = tokenizer.prompt(tokenizer.language or next(iter(tokenizer.languages), None))
    encoded = backend.encode([voice_like(_PROBE_SECONDS, 0)])
    written = backend.generate(encoded, [prompt], [_PROBE_SECONDS], beam_width=1)[0].ids
    ids = [row for row in written if row < tokenizer.end][:_PROBE_TOKENS] or [0]
    return prompt, ids, _probabilities(backend, prompt, ids)


def _probabilities(backend: Backend[Any], prompt: list[int], ids: list[int]) -> NDArray[np.float64]:
    clip = voice_like(_PROBE_SECONDS, 0)
    frames = len(clip) // FRAME_SAMPLES
    return backend.align(backend.encode([clip]), 0, prompt, ids, frames).probabilities


def _checked(exported: NDArray[np.float64], expected: NDArray[np.float64]) -> float:
    gap = float(np.abs(exported - expected).max())
    if not gap <= TOLERANCE:
        raise UserError(
            f"The export is not kept: its probabilities differ from PyTorch's by {gap:.2g}. "
            "Please report it."
        )
    return gap
