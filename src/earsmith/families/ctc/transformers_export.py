"""A fine-tuned model in the format of Transformers, with its tokenizer and feature extractor."""

import json
from collections.abc import Sequence
from pathlib import Path

import transformers

from earsmith.errors import UserError
from earsmith.families.logits.model import TorchBackend
from earsmith.families.logits.parity import check_parity, stock_logits
from earsmith.families.logits.recogniser import Scores
from earsmith.families.recogniser import Audio
from earsmith.models.pretrained.checkpoint import using_transformers
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.models.pretrained.parakeet_checkpoint import write_parakeet
from earsmith.models.pretrained.parakeet_network import Parakeet
from earsmith.models.pretrained.wav2vec2_network import Wav2Vec2
from earsmith.text.vocabulary import Vocabulary


def write_transformers(network: PretrainedEncoder, vocabulary: Vocabulary, folder: Path) -> float:
    """Returns the largest difference in a probability, once Transformers has loaded it again."""
    if isinstance(network, Parakeet):
        write_parakeet(network, vocabulary, folder)
    else:
        _write_lettered(network, vocabulary, folder)
    with using_transformers(str(folder)):
        loaded = transformers.AutoModelForCTC.from_pretrained(folder).eval()
        extractor = transformers.AutoProcessor.from_pretrained(folder).feature_extractor
    to_front = -loaded.config.pad_token_id

    def score(clips: Sequence[Audio]) -> list[Scores]:
        found = stock_logits(loaded, extractor, network, clips)
        return [logits.roll(to_front, 1).log_softmax(1).numpy() for logits in found]

    return check_parity(TorchBackend(network), score)


def _write_lettered(network: PretrainedEncoder, vocabulary: Vocabulary, folder: Path) -> None:
    if vocabulary.kind != "characters":
        raise UserError("Transformers takes this model only with characters. Use --format onnx.")
    names = {"": "<pad>", " ": "|"}
    ids = {names.get(token, token): row for row, token in enumerate(vocabulary.tokens)}
    (folder / "vocab.json").write_text(json.dumps(ids | {"<unk>": len(ids)}))
    config = network.model.config
    with using_transformers(str(folder)):
        config.update({"bos_token_id": None, "eos_token_id": None})
        network.model.save_pretrained(folder)
        tokenizer = transformers.Wav2Vec2CTCTokenizer(
            folder / "vocab.json",
            bos_token=None,
            eos_token=None,
            clean_up_tokenization_spaces=False,
        )
        if isinstance(network, Wav2Vec2):
            extractor = transformers.Wav2Vec2FeatureExtractor(
                do_normalize=network.options.normalise_audio,
                return_attention_mask=config.feat_extract_norm == "layer",
            )
            transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
        else:
            bins = config.feature_projection_input_dim // 2
            extractor = transformers.SeamlessM4TFeatureExtractor(bins, num_mel_bins=bins)
            transformers.Wav2Vec2BertProcessor(extractor, tokenizer).save_pretrained(folder)
        extractor.save_pretrained(folder)  # In the file where earlier versions look for it.
    for path in folder.iterdir():  # safetensors makes files that only their owner can read.
        path.chmod((folder / "vocab.json").stat().st_mode)
