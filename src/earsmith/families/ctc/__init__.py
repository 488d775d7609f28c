"""Recognisers that give each frame a token or a blank, trained with the CTC loss."""

from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.families.ctc.recogniser import CtcRecogniser
from earsmith.families.family import Family
from earsmith.families.logits.onnx_backend import OnnxBackend
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.text.vocabulary import Tokenizer

if TYPE_CHECKING:
    from torch import nn

    from earsmith.families.model import SpeechModel


class CtcFamily(Family):
    name = "ctc"
    title = "CTC speech recogniser"
    default_model = "conformer"
    takes_language_model = True
    card_section = "families/ctc/card.md.j2"

    def wrap(self, network: "nn.Module", tokenizer: Tokenizer) -> "SpeechModel":
        from earsmith.families.ctc.model import CtcModel

        return CtcModel(network, tokenizer)

    def open_export(self, folder: Path, info: ModelInfo) -> Recogniser:
        return CtcRecogniser(info, OnnxBackend(folder))


FAMILY = CtcFamily()
