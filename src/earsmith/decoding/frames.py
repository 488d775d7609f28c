"""The fewest frames in which CTC can write a text: its tokens, and a blank between equal ones."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.text.vocabulary import BLANK, Vocabulary, code_points, text_chunks


def frames_needed(vocabulary: Vocabulary, texts: pa.ChunkedArray) -> NDArray[np.int64]:
    """For each text, without a Python loop over the texts: there may be millions."""
    parts = [
        _of_characters(chunk) if vocabulary.kind == "characters" else _of_words(chunk, vocabulary)
        for chunk in text_chunks(texts)
    ]
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _of_characters(texts: pa.Array) -> NDArray[np.int64]:
    points = code_points(texts)
    ones = np.ones(len(points), np.int8)
    return _sum_with_blanks(ones, points, points, pc.utf8_length(texts).to_numpy())


def _of_words(texts: pa.Array, vocabulary: Vocabulary) -> NDArray[np.int64]:
    # No subword spans two words, so each distinct word is encoded once.
    sentences = pc.split_pattern(texts, " ")
    words = sentences.flatten().dictionary_encode()
    encoded = [vocabulary.encode(word) or [BLANK] for word in words.dictionary.to_pylist()]
    table = [(len(ids) + sum(a == b for a, b in pairwise(ids)), ids[0], ids[-1]) for ids in encoded]
    frames, first, last = np.reshape(table, (-1, 3))[words.indices.to_numpy()].T
    return _sum_with_blanks(frames, first, last, pc.list_value_length(sentences).to_numpy())


def _sum_with_blanks(
    frames: NDArray[Any], first: NDArray[Any], last: NDArray[Any], counts: NDArray[Any]
) -> NDArray[np.int64]:
    """Sum the `frames` of each text's units, which are characters or words.

    Text i has `counts[i]` units. A unit whose `first` token is the `last` of the unit before it
    needs one more frame, for the blank.
    """
    bounds = np.concatenate([[0], np.cumsum(counts)])
    blanks = np.zeros(len(frames) + 1, np.int8)
    blanks[1:-1] = first[1:] == last[:-1]
    blanks[bounds] = 0
    totals = np.concatenate([[0], np.cumsum(frames + blanks[:-1], dtype=np.int64)])
    return np.array(np.diff(totals[bounds]), np.int64)
