"""The words of a CTC path, with their frames and confidences."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.text.vocabulary import BLANK, Vocabulary
from earsmith.text.words import WORD


class TimedWord(NamedTuple):
    text: str
    first_frame: int
    end_frame: int
    confidence: float
    """The probability of its least likely output, where that output peaks."""
    is_spaced: bool
    """Whether a space comes before it."""


def words_of(
    path: NDArray[np.integer], scores: NDArray[np.float32], vocabulary: Vocabulary
) -> list[TimedWord]:
    if not len(path):
        return []
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    ends = np.append(starts[1:], len(path))
    peaks = np.exp(np.maximum.reduceat(scores[np.arange(len(path)), path], starts))
    runs = np.flatnonzero(path[starts] != BLANK)
    tokens = [vocabulary.tokens[output] for output in path[starts[runs]].tolist()]
    text, run_of = "".join(tokens), np.repeat(runs, list(map(len, tokens)))
    words = []
    for word in WORD.finditer(text):
        own = run_of[word.start() : word.end()]
        frames = int(starts[own[0]]), int(ends[own[-1]])
        is_spaced = text[word.start() - 1 : word.start()] == " "
        words.append(TimedWord(word[0], *frames, float(peaks[own].min()), is_spaced))
    return words
