"""The model that writes the labels."""

import json
import os
import sys
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.audio.speech import Audio, Stretch
from earsmith.checksums import bytes_checksum
from earsmith.errors import UserError
from earsmith.families.batching import BATCH_SECONDS, batches_by_length
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.recogniser import Recogniser
from earsmith.inference.identity import load_with_identity
from earsmith.inference.loading import ModelSource
from earsmith.labelling.journal import Candidate
from earsmith.labelling.request import LabelRequest
from earsmith.labelling.sections import Passage, speech_seconds

# Raise this when clips are cut in another way, so that older journals are not mixed with newer.
_CUTTING_VERSION = 1
# A word this near to a cut, in seconds, could belong to the clip on either side.
_DOUBTFUL_SECONDS = 0.05
_GPU_BATCH_SCALE = 4


@dataclass(frozen=True)
class Teacher:
    source: ModelSource
    recogniser: Recogniser
    identity: str

    @classmethod
    def load(cls, model: str, request: LabelRequest, device: str | None) -> Self:
        source = ModelSource.find(model, request.network)
        options = DecodingOptions(language=request.language)
        recogniser, identity = load_with_identity(source, options, device)
        if (family := recogniser.info.family).task != "transcription":
            raise UserError(
                f"{model} is a {family.title}, which writes no transcripts. "
                "Name a speech recogniser."
            )
        return cls(source, recogniser, identity)

    @property
    def key(self) -> str:
        """It is the same only for the same weights, decoder and language."""
        facts = [_CUTTING_VERSION, self.identity, self.recogniser.info.normaliser.language]
        return f"{bytes_checksum(json.dumps(facts).encode()):016x}"

    @property
    def name(self) -> str:
        """A card may be published, so a folder is named without its path."""
        run, given = self.source.run, self.source.name
        if not (run or Path(given).exists() or "://" in given):
            return given
        return Path(os.path.abspath(run.path if run else given)).name  # noqa: PTH100

    @property
    def batch_scale(self) -> int:
        """How many times a CPU's batch to take. An export runs without PyTorch, on the CPU."""
        torch = sys.modules.get("torch")
        return _GPU_BATCH_SCALE if torch and torch.cuda.is_initialized() else 1

    def read_passages(self, passages: Sequence[Passage]) -> list[list[Candidate]]:
        """The candidates of each passage.

        A model that pads each clip to a window takes a passage of several clips whole, at the
        cost of one. Its words are then shared out by their times.
        """
        read = dict[int, list[Candidate]]()
        if self.recogniser.pads_to_window:
            joined = [number for number, one in enumerate(passages) if len(one.clips) > 1]
            hypotheses = self._recognise([passages[number].whole.audio for number in joined])
            for number, hypothesis in zip(joined, hypotheses, strict=True):
                if candidates := _shared_out(hypothesis, passages[number]):
                    read[number] = candidates
        rest = [number for number in range(len(passages)) if number not in read]
        apart = iter(self.read_clips([clip for number in rest for clip in passages[number].clips]))
        read |= {number: [next(apart) for _ in passages[number].clips] for number in rest}
        return [read[number] for number in range(len(passages))]

    def read_clips(self, clips: Sequence[Stretch]) -> list[Candidate]:
        hypotheses = self._recognise([clip.audio for clip in clips])
        return [
            _candidate(clip, hypothesis.text, hypothesis.confidence, _has_looped(hypothesis))
            for clip, hypothesis in zip(clips, hypotheses, strict=True)
        ]

    def _recognise(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        recogniser = self.recogniser
        if recogniser.pads_to_window:  # Lengths do not matter to it, and it makes its own batches.
            return recogniser.recognise(clips)
        samples, found = np.array(list(map(len, clips)), np.int64), dict[int, Hypothesis]()
        seconds = BATCH_SECONDS * self.batch_scale
        for batch in batches_by_length(samples, seconds, packed=recogniser.packs_batches):
            found.update(zip(batch, recogniser.recognise([clips[i] for i in batch]), strict=True))
        return [found[number] for number in range(len(clips))]


def _shared_out(hypothesis: Hypothesis, passage: Passage) -> list[Candidate] | None:
    """None if any word's clip is in doubt, or a clip gets no word."""
    words, clips, origin = hypothesis.words or [], passage.clips, passage.whole.start
    cuts = [
        ((one.start + len(one.audio) + following.start) / 2 - origin) / SAMPLE_RATE
        for one, following in pairwise(clips)
    ]
    by_start = [bisect(cuts, word["start"] - _DOUBTFUL_SECONDS) for word in words]
    by_end = [bisect(cuts, word["end"] + _DOUBTFUL_SECONDS) for word in words]
    if _has_looped(hypothesis) or by_start != by_end or len(set(by_start)) < len(clips):
        return None
    candidates, position = [], 0
    for number, clip in enumerate(clips):
        own = [word for word, owner in zip(words, by_start, strict=True) if owner == number]
        first = position
        for word in own:
            position = hypothesis.text.index(word["word"], position) + len(word["word"])
        confidence = sum(word["confidence"] for word in own) / len(own)
        candidates.append(_candidate(clip, hypothesis.text[first:position], confidence, False))
    return candidates


def _has_looped(hypothesis: Hypothesis) -> bool:
    return any(segment["looped"] for segment in hypothesis.segments or ())


def _candidate(clip: Stretch, text: str, confidence: float, has_looped: bool) -> Candidate:
    return Candidate(
        offset=clip.start / SAMPLE_RATE,
        duration=clip.seconds,
        speech_seconds=speech_seconds(clip),
        text=text.strip(),
        confidence=round(confidence, 4),
        has_looped=has_looped,
    )
