"""MMS as published, which takes an adapter for each language."""

from copy import deepcopy
from dataclasses import replace
from typing import Self

from earsmith.families.ctc.recogniser import CtcRecogniser
from earsmith.families.logits.model import TorchBackend
from earsmith.families.recogniser import ModelInfo
from earsmith.models.pretrained.wav2vec2 import switch_language
from earsmith.models.pretrained.wav2vec2_network import Wav2Vec2
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN


class MultilingualRecogniser(CtcRecogniser):
    def __init__(self, info: ModelInfo, network: Wav2Vec2) -> None:
        super().__init__(info, TorchBackend(network))
        self._network = network

    def in_language(self, language: str) -> Self:
        """The copy shares every weight but those of the adapters and the head."""
        weights = self._network.named_parameters()
        shared = {id(weight): weight for name, weight in weights if "adapter_layer" not in name}
        network = deepcopy(self._network, shared)
        letters, info = switch_language(network, language), self._with_normaliser_for(language).info
        return type(self)(replace(info, tokenizer=letters), network)

    def for_clips(self, clips: Clips) -> Self:
        language, is_told = (
            clips.store.normaliser.language,
            self.info.normaliser.language != UNKNOWN,
        )
        return self if is_told or language == UNKNOWN else self.in_language(language)
