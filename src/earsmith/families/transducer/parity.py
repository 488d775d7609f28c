"""A transducer's scores in a form that `check_parity` can compare."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from earsmith.families.recogniser import Audio
from earsmith.families.transducer.search import Backend, Floats
from earsmith.text.vocabulary import BLANK

# Every frame is scored after these tokens, so that no path depends on a near tie.
PROMPT = (BLANK, 1)


@dataclass(frozen=True)
class PromptedScores:
    backend: Backend

    def scores(self, clips: Sequence[Audio]) -> list[Floats]:
        return list(map(self.of_encoded, self.backend.encode(clips)))

    def of_encoded(self, frames: Floats) -> Floats:
        """(frames, 1): the log-probability of the likeliest token."""
        state = np.zeros((len(frames), *self.backend.state_shape), np.float32)
        for token in PROMPT:
            step = self.backend.step(frames, np.full(len(frames), token), state)
            state = step.state
        return np.log(step.probabilities)[:, None]
