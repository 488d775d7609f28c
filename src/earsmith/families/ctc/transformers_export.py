"""A fine-tuned model in the format of Transformers, with its tokenizer and feature extractor."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.logits.model import TorchBackend
from earsmith.families.logits.parity import check_parity
from earsmith.families.logits.recogniser import Scores
from earsmith.families.recogniser import Audio
from earsmith.models.pretrained.checkpoint import using_transformers
from earsmith.models.pretrained.wav2vec2 import Wav2Vec2
from earsmith.text.vocabulary import Vocabulary

_NAMES = {"": "<pad>", " ": "|"}


def write_transformers(network: Wav2Vec2, vocabulary: Vocabulary, folder: Path) -> float:
    """Returns the largest difference in a probability, once Transformers has loaded it again."""
    ids = {_NAMES.get(token, token): at for at, token in enumerate(vocabulary.tokens)}
    (folder / "vocab.json").write_text(json.dumps(ids | {"<unk>": len(ids)}))
    with using_transformers(str(folder)):
        network.model.config.update({"bos_token_id": None, "eos_token_id": None})
        network.model.save_pretrained(folder)
        tokenizer = transformers.Wav2Vec2CTCTokenizer(
            folder / "vocab.json",
            bos_token=None,
            eos_token=None,
            clean_up_tokenization_spaces=False,
        )
        extractor = transformers.Wav2Vec2FeatureExtractor(
            do_normalize=network.options.normalise_audio,
            return_attention_mask=network.model.config.feat_extract_norm == "layer",
        )
        transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
        extractor.save_pretrained(folder)  # In the file where earlier versions look for it.
        loaded = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    for path in folder.iterdir():  # safetensors makes files that only their owner can read.
        path.chmod((folder / "vocab.json").stat().st_mode)

    @torch.no_grad()
    def score(clips: Sequence[Audio]) -> list[Scores]:
        whole = (np.pad(clip, (0, max(network.least_samples - len(clip), 0))) for clip in clips)
        inputs = (extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt") for clip in whole)
        return [loaded(**one).logits[0].log_softmax(1).numpy() for one in inputs]

    return check_parity(TorchBackend(network), score)
