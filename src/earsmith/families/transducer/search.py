"""Greedy decoding of a batch with a token-and-duration transducer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from earsmith.families.recogniser import Audio
from earsmith.text.vocabulary import BLANK

Floats = NDArray[np.float32]
Integers = NDArray[np.int64]
# After this many tokens at one frame, the search moves on, as NeMo's does.
MOST_TOKENS_PER_FRAME = 10


class Step(NamedTuple):
    """The likeliest token and duration of each row."""

    tokens: Integers
    probabilities: Floats
    durations: Integers
    state: Floats
    """After the token that was given."""
    scores: Floats | None = None
    """Every token's log-probability. An early export lacks them."""


class Backend(Protocol):
    @property
    def state_shape(self) -> tuple[int, ...]:
        """Of one clip's state, which starts at zero."""

    @property
    def gives_scores(self) -> bool: ...

    def encode(self, clips: Sequence[Audio]) -> list[Floats]:
        """(frames, width) for each clip. No clip's may depend on the others."""

    def step(self, frames: Floats, tokens: Integers, state: Floats) -> Step:
        """For each row: one encoded frame, the last token, and the state before that token."""


class Emission(NamedTuple):
    token: int
    frame: int
    duration: int
    probability: float


def greedy_search(backend: Backend, encoded: Sequence[Floats]) -> list[list[Emission]]:
    """Each clip moves through its frames at its own pace, and leaves the batch at its end."""
    count, lengths = len(encoded), np.array(list(map(len, encoded)))
    frames, starts = np.concatenate(encoded), np.cumsum(lengths) - lengths
    places, stalled = np.zeros(count, np.int64), np.zeros(count, np.int64)
    tokens = np.full(count, BLANK, np.int64)
    state = np.zeros((count, *backend.state_shape), np.float32)
    emitted: list[list[Emission]] = [[] for _ in encoded]
    while len(active := np.flatnonzero(places < lengths)):
        step = backend.step(frames[starts[active] + places[active]], tokens[active], state[active])
        is_token = step.tokens != BLANK
        tokens[active[is_token]] = step.tokens[is_token]
        state[active[is_token]] = step.state[is_token]
        must_move = ~is_token | (stalled[active] + 1 >= MOST_TOKENS_PER_FRAME)
        durations = np.maximum(step.durations, must_move)
        for row in np.flatnonzero(is_token):
            clip, probability = active[row], float(step.probabilities[row])
            emitted[clip].append(
                Emission(int(tokens[clip]), int(places[clip]), int(durations[row]), probability)
            )
        stalled[active] = np.where(durations, 0, stalled[active] + 1)
        places[active] += durations
    return emitted
