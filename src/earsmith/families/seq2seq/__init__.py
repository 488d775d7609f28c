"""Whisper: an encoder that hears 30 seconds, and a decoder that writes one token after another."""

from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from earsmith.families.family import Family
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.families.seq2seq.ctranslate2_backend import CTranslate2Backend
from earsmith.families.seq2seq.recogniser import WhisperRecogniser
from earsmith.settings.recipe import TextSettings
from earsmith.text.vocabulary import SavedTokenizer, Tokenizer
from earsmith.text.whisper_tokenizer import WhisperTokenizer

if TYPE_CHECKING:
    from torch import nn

    from earsmith.families.model import SpeechModel


class Seq2SeqFamily(Family):
    name = "seq2seq"
    title = "Whisper speech recogniser"
    card_section = "families/seq2seq/card.md.j2"
    writes_sentences = True

    def build_tokenizer(
        self, targets: pa.ChunkedArray, settings: TextSettings, inherited: SavedTokenizer | None
    ) -> Tokenizer:
        """Whisper's own tokens can spell any text."""
        assert inherited
        return self.load_tokenizer(inherited)

    def load_tokenizer(self, saved: SavedTokenizer) -> WhisperTokenizer:
        return WhisperTokenizer.from_dict(saved)

    def wrap(self, network: "nn.Module", tokenizer: Tokenizer) -> "SpeechModel":
        from earsmith.families.seq2seq.model import WhisperModel

        return WhisperModel(network, tokenizer)

    def open_export(self, folder: Path, info: ModelInfo) -> Recogniser:
        assert isinstance(info.tokenizer, WhisperTokenizer)
        return WhisperRecogniser(info, CTranslate2Backend(folder, info.tokenizer))


FAMILY = Seq2SeqFamily()
