"""A recogniser that decodes the log-probabilities of a backend."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from earsmith.families.hypothesis import Hypothesis
from earsmith.families.recogniser import WHOLE_SAMPLES, Audio, ModelInfo, Recogniser
from earsmith.text.comparing import ScoringText

Scores = NDArray[np.float32]
"""(frames, outputs): one clip's log-probabilities, without padding."""


class Backend(Protocol):
    def scores(self, clips: Sequence[Audio]) -> list[Scores]:
        """The scores of one batch. No clip's scores may depend on the others."""


class LogitsRecogniser(Recogniser):
    def __init__(self, info: ModelInfo, backend: Backend) -> None:
        super().__init__(info)
        self.backend = backend
        self.packs_batches = getattr(backend, "packs_batches", False)

    @abstractmethod
    def decode(self, scores: Scores, samples: int) -> Hypothesis:
        """The hypothesis for a clip of this length."""

    def text(self, scores: Scores) -> str:
        """The text of `decode`, for the scores of a clip of any length."""
        return self.decode(scores, 0).text

    @abstractmethod
    def long_scores(self, blocks: Iterable[Audio]) -> Scores:
        """The scores of a recording that is too long to go through the network whole."""

    @abstractmethod
    def disagreement(self, scores: Scores, reference: str) -> float:
        """How much less likely the reference is than the best hypothesis, from 0 up."""

    def scores(self, clips: Sequence[Audio]) -> list[Scores]:
        """The scores of one batch of clips of any length."""
        short = [clip for clip in clips if len(clip) <= WHOLE_SAMPLES]
        batched = iter(self.backend.scores(short) if short else ())
        return [
            next(batched) if len(clip) <= WHOLE_SAMPLES else self.long_scores([clip])
            for clip in clips
        ]

    def recognise_short(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        return list(map(self.decode, self.backend.scores(clips), map(len, clips)))

    def texts(self, batches: Iterable[Sequence[Audio]]) -> Iterator[str]:
        return (self.text(scores) for clips in batches for scores in self.scores(clips))

    def disagreements(
        self, clips: Sequence[Audio], references: Sequence[str], scoring: ScoringText
    ) -> list[tuple[str, float]]:
        return [
            (self.text(scores), self.disagreement(scores, reference))
            for scores, reference in zip(self.scores(clips), references, strict=True)
        ]
