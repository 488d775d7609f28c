"""Classifiers, which give each clip one label, trained with cross-entropy."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from earsmith.corpora.utterance import Task
from earsmith.families.classifier.accuracy import Accuracy
from earsmith.families.classifier.recogniser import ClassifierRecogniser
from earsmith.families.family import Family
from earsmith.families.logits.onnx_backend import OnnxBackend
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.settings.recipe import TextSettings
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import SavedTokenizer, Tokenizer

if TYPE_CHECKING:
    from torch import nn

    from earsmith.families.model import SpeechModel


@dataclass(frozen=True)
class Labels:
    """A tokenizer whose every token is a whole target."""

    tokens: tuple[str, ...]
    kind = "labels"

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.tokens)}

    def encode(self, text: str) -> list[int]:
        return [self._ids[text]]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.tokens[index] for index in ids)

    def to_dict(self) -> SavedTokenizer:
        return {"kind": self.kind, "tokens": list(self.tokens)}


class ClassifierFamily(Family):
    name = "classifier"
    title = "speech classifier"
    task = "classification"
    default_model = "keyword-net"
    metric = Accuracy
    pipeline_tag = "audio-classification"
    card_section = "families/classifier/card.md.j2"

    def targets(self, clips: Clips, settings: TextSettings) -> pa.ChunkedArray:
        return clips.column("text")

    def build_tokenizer(
        self, targets: pa.ChunkedArray, settings: TextSettings, inherited: SavedTokenizer | None
    ) -> Tokenizer:
        return Labels(tuple(sorted(targets.unique().to_pylist())))

    def load_tokenizer(self, saved: SavedTokenizer) -> Tokenizer:
        return Labels(tuple(saved["tokens"]))

    def can_score(self, task: Task) -> bool:
        return task == self.task

    def wrap(self, network: "nn.Module", tokenizer: Tokenizer) -> "SpeechModel":
        from earsmith.families.classifier.model import ClassifierModel

        return ClassifierModel(network, tokenizer)

    def open_export(self, folder: Path, info: ModelInfo) -> Recogniser:
        return ClassifierRecogniser(info, OnnxBackend(folder))


FAMILY = ClassifierFamily()
