"""`Family`: what is known about a kind of model without PyTorch, and where each family lives."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from earsmith.corpora.utterance import Task
from earsmith.errors import UserError
from earsmith.scoring.error_rates import ErrorRates
from earsmith.scoring.metric import Metric
from earsmith.settings.recipe import TextSettings
from earsmith.store.combined import store_numbers, stores_in
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import (
    SavedTokenizer,
    Tokenizer,
    Vocabulary,
    characters_of,
    extended,
    spread_rows,
    subwords_of,
    text_chunks,
)
from earsmith.text.written import WrittenForm

if TYPE_CHECKING:
    from torch import nn

    from earsmith.families.model import SpeechModel
    from earsmith.families.recogniser import ModelInfo, Recogniser

# Each is a package in `families` that offers `FAMILY`. The first for a task is its default.
FAMILIES = ("ctc", "classifier", "seq2seq", "transducer")
# This many transcripts tell a corpus's conventions of case.
STYLE_SAMPLE = 2_000


class Family:
    """The defaults suit a model that writes text in characters or subwords."""

    name = ""
    """As runs and saved models record it."""
    title = "speech recogniser"
    """As messages and the model card call such a model."""
    task: Task = "transcription"
    """The kind of corpus that it trains on."""
    default_model = ""
    """The preset that a run gets without --model, if this family is its task's default."""
    metric: type[Metric] = ErrorRates
    pipeline_tag = "automatic-speech-recognition"
    """The Hugging Face Hub's name for what it does."""
    takes_language_model = False
    """Whether its recogniser implements `with_decoding`."""
    card_section: str | None = None
    """The template of the model card's section on its outputs, as a path within earsmith."""
    writes_sentences = False
    """Whether it learns case and punctuation by default, and digits and symbols with them."""

    def targets(self, clips: Clips, settings: TextSettings) -> pa.ChunkedArray:
        """What the model learns to write for each clip. It is scored against the reference."""
        is_asked = settings.case_and_punctuation
        if not (self.writes_sentences if is_asked is None else is_asked):
            return clips.column("text")
        forms = []
        for store in stores_in(clips.store):  # Each has its own conventions of case.
            raw, normaliser = store.column("raw_text"), clips.store.normaliser
            sample = raw.take(spread_rows(len(raw), STYLE_SAMPLE)).to_pylist()
            forms.append(WrittenForm.of(sample, normaliser, spoken_only=not self.writes_sentences))
        numbers = iter(store_numbers(clips))

        def written(raw_text: str) -> str:
            return forms[int(next(numbers))](raw_text)

        chunks = text_chunks(clips.column("raw_text"))
        return pa.chunked_array([list(map(written, c.to_pylist())) for c in chunks], pa.string())

    def build_tokenizer(
        self, targets: pa.ChunkedArray, settings: TextSettings, inherited: SavedTokenizer | None
    ) -> Tokenizer:
        """The tokenizer of a new run. `inherited` is that of the model it starts from, if any."""
        if inherited:
            return extended(Vocabulary.from_dict(inherited), targets, settings.subwords)
        if settings.vocabulary == "characters":
            return characters_of(targets)
        return subwords_of(targets, settings.subwords)

    def load_tokenizer(self, saved: SavedTokenizer) -> Tokenizer:
        return Vocabulary.from_dict(saved)

    def can_score(self, task: Task) -> bool:
        """Whether it can be evaluated on such a corpus. A recogniser takes labels as references."""
        return True

    def wrap(self, network: "nn.Module", tokenizer: Tokenizer) -> "SpeechModel":
        """The model around an architecture's network, unless that is a `SpeechModel` itself."""
        raise NotImplementedError

    def open_export(self, folder: Path, info: "ModelInfo") -> "Recogniser":
        """Run an export without PyTorch."""
        raise UserError(f"{folder} is an export that this earsmith cannot run. Upgrade earsmith.")


def family_named(name: str) -> Family:
    family: Family = import_module(f"earsmith.families.{name}").FAMILY
    return family


def default_family(task: Task) -> Family:
    return next(family for family in map(family_named, FAMILIES) if family.task == task)


def recorded_family(name: str | None, tokenizer: SavedTokenizer) -> Family:
    """The family that a file names. A user's own is never imported: a plain `Family` stands in."""
    if name is None:  # The file is older than families.
        name = "classifier" if tokenizer["kind"] == "labels" else "ctc"
    return family_named(name) if name in FAMILIES else Family()
