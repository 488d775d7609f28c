"""A transducer in the format of Transformers."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from earsmith.families.logits.parity import check_parity, stock_logits
from earsmith.families.recogniser import Audio
from earsmith.families.transducer.parity import PROMPT, PromptedScores
from earsmith.families.transducer.search import Floats
from earsmith.families.transducer.torch_backend import TorchBackend
from earsmith.models.pretrained.checkpoint import using_transformers
from earsmith.models.pretrained.parakeet_checkpoint import write_parakeet
from earsmith.models.pretrained.parakeet_network import ParakeetTdt
from earsmith.text.vocabulary import Tokenizer


def write_transformers(network: ParakeetTdt, tokenizer: Tokenizer, folder: Path) -> float:
    """Returns the largest difference in a probability, once Transformers has loaded it again."""
    write_parakeet(network, tokenizer, folder)
    with using_transformers(str(folder)):
        loaded = transformers.AutoModelForTDT.from_pretrained(folder).eval()
        extractor = transformers.AutoProcessor.from_pretrained(folder).feature_extractor
    prompt = (torch.tensor([PROMPT]) - 1) % len(tokenizer)  # There, the blank is last.

    def score(clips: Sequence[Audio]) -> list[Floats]:
        found = stock_logits(loaded, extractor, network, clips, decoder_input_ids=prompt)
        return [one[:, -1, : len(tokenizer)].log_softmax(1).amax(1, True).numpy() for one in found]

    return check_parity(PromptedScores(TorchBackend(network)), score)
