"""Reading a CTC path, which has one output per frame: its text, and its words with their times."""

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
    """The probability of its least likely token, at the frame where that token peaks."""
    is_spaced: bool
    """Whether a space comes before it."""


def greedy(scores: NDArray[np.float32], vocabulary: Vocabulary) -> str:
    """The likeliest output of each frame, with repeats merged and blanks dropped."""
    path = scores.argmax(axis=1)
    return vocabulary.decode(path[token_starts(path)].tolist())


def token_starts(path: NDArray[np.integer]) -> NDArray[np.intp]:
    """The frames at which a token begins."""
    return np.flatnonzero((np.diff(path, prepend=BLANK) != 0) & (path != BLANK))


def words_of(
    path: NDArray[np.integer], scores: NDArray[np.float32], vocabulary: Vocabulary
) -> list[TimedWord]:
    if not len(path):
        return []
    # A span is a stretch of frames with the same output.
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    ends = np.append(starts[1:], len(path))
    peaks = np.exp(np.maximum.reduceat(scores[np.arange(len(path)), path], starts))
    spans = np.flatnonzero(path[starts] != BLANK)
    tokens = [vocabulary.tokens[output] for output in path[starts[spans]].tolist()]
    return timed_words(tokens, starts[spans], ends[spans], peaks[spans])


def timed_words(
    tokens: list[str],
    starts: NDArray[np.integer],
    ends: NDArray[np.integer],
    probabilities: NDArray[np.floating],
) -> list[TimedWord]:
    """The words that these tokens spell. Each array has one entry per token."""
    text, owners = "".join(tokens), [at for at, token in enumerate(tokens) for _ in token]
    words = []
    for word in WORD.finditer(text):
        own = owners[word.start() : word.end()]
        frames = int(starts[own[0]]), int(ends[own[-1]])
        is_spaced = text[word.start() - 1 : word.start()].isspace()
        words.append(TimedWord(word[0], *frames, float(probabilities[own].min()), is_spaced))
    return words
