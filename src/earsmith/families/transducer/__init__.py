"""Transducers: at each frame a small language model and the audio choose a token and a jump."""

from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.families.family import Family
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.families.transducer.onnx_backend import OnnxBackend
from earsmith.families.transducer.recogniser import TransducerRecogniser
from earsmith.text.vocabulary import Tokenizer

if TYPE_CHECKING:
    from torch import nn

    from earsmith.families.model import SpeechModel


class TransducerFamily(Family):
    name = "transducer"
    title = "transducer speech recogniser"
    card_section = "families/transducer/card.md.j2"
    writes_sentences = True

    def wrap(self, network: "nn.Module", tokenizer: Tokenizer) -> "SpeechModel":
        from earsmith.families.transducer.model import TransducerModel

        return TransducerModel(network, tokenizer)

    def open_export(self, folder: Path, info: ModelInfo) -> Recogniser:
        return TransducerRecogniser(info, OnnxBackend(folder))


FAMILY = TransducerFamily()
