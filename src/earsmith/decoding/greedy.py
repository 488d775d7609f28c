"""The likeliest output of each frame, with repeats merged and blanks dropped."""

import numpy as np
from numpy.typing import NDArray

from earsmith.text.vocabulary import BLANK, Vocabulary


def greedy(scores: NDArray[np.float32], vocabulary: Vocabulary) -> str:
    """The transcript of (frames, outputs) scores, or a classifier's label."""
    if vocabulary.kind == "labels":
        return vocabulary.tokens[int(scores[0].argmax())]
    path = scores.argmax(axis=1)
    return vocabulary.decode(path[token_starts(path)].tolist())


def token_starts(path: NDArray[np.integer]) -> NDArray[np.intp]:
    """The frames of a CTC path, one output a frame, at which a token begins."""
    return np.flatnonzero((np.diff(path, prepend=BLANK) != 0) & (path != BLANK))
