"""A back-off n-gram model as five flat arrays, so that it can be memory-mapped.

Every n-gram is a node of a trie, whose parent is the n-gram without its last word. Node 0 is the
empty context, and node w + 1 is word w. The bigrams and the higher orders follow, each sorted by
parent and word. A node is also the state that a decoder keeps for a sentence so far.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import compiled, internal

UNKNOWN, START, END = 0, 1, 2
SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
ROOT = 0
MAX_NGRAMS = 2**31 - 2


class NgramTrie(NamedTuple):
    """Arrays indexed by node. The on-disk cache stores them in this order."""

    word: NDArray[np.int32]
    log10: NDArray[np.float32]
    # The node to back off to: the longest shorter n-gram that ends in the same words.
    shorter: NDArray[np.int32]
    # These two cover only the nodes below the highest order. The children of node n are the nodes
    # from `first_child[n]` up to `first_child[n + 1]`.
    backoff: NDArray[np.float32]
    first_child: NDArray[np.int32]


@dataclass(frozen=True)
class NgramModel:
    """`words` begins with SPECIAL_WORDS. `digest` is the SHA-256 of the ARPA file."""

    words: Sequence[str]
    trie: NgramTrie
    digest: str

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @property
    def unigram_log10(self) -> NDArray[np.float32]:
        return self.trie.log10[1 : len(self.words) + 1]

    def log10(self, words: Sequence[str]) -> list[float]:
        """The log10 probability of each word of a sentence, and then of the sentence's end."""
        state, scores = advance(self.trie, ROOT, START)[1], []
        for word in [*(self._ids.get(word, UNKNOWN) for word in words), END]:
            score, state = advance(self.trie, state, word)
            scores.append(score)
        return scores


def read_only_trie(*arrays: NDArray[np.generic]) -> NgramTrie:
    """Make the arrays read-only, like mapped ones, so that numba compiles for only one type."""
    for array in arrays:
        array.flags.writeable = False
    return NgramTrie(*arrays)  # type: ignore[arg-type]


def uniform_model() -> NgramModel:
    """A model that scores every word alike, for a search that has only hot words."""
    nodes = len(SPECIAL_WORDS) + 1
    trie = read_only_trie(
        np.arange(-1, nodes - 1, dtype=np.int32),
        np.zeros(nodes, np.float32),
        np.zeros(nodes, np.int32),
        np.zeros(1, np.float32),
        np.array([1, nodes], np.int32),
    )
    return NgramModel(SPECIAL_WORDS, trie, "")


@internal
def find_child(
    node_words: NDArray[np.int32], first_child: NDArray[np.int32], node: int, word: int
) -> int:
    """The child of `node` that adds `word`, or -1 if there is none."""
    if node == ROOT:
        return word + 1
    low, end = int(first_child[node]), min(int(first_child[node + 1]), len(node_words))
    high = end
    while 0 <= low < high:
        middle = (low + high) >> 1
        if node_words[middle] < word:
            low = middle + 1
        else:
            high = middle
    return int(low) if 0 <= low < end and node_words[low] == word else -1


@compiled
def advance(trie: NgramTrie, state: int, word: int) -> tuple[float, int]:
    """log10 P(word | state), and the state after it."""
    return transition(trie, state, word)


@internal
def transition(trie: NgramTrie, state: Any, word: Any) -> tuple[float, int]:
    """`advance` for compiled callers. They pass int64s: other types and constants compile anew."""
    score = 0.0
    found = find_child(trie.word, trie.first_child, state, word)
    while found < 0:
        score += trie.backoff[state]
        state = _backoff_node(trie, state)
        found = find_child(trie.word, trie.first_child, state, word)
    score += trie.log10[found]
    # Drop the context that can no longer affect a score, so that more prefixes share a state.
    while found >= len(trie.backoff) or (
        found != ROOT
        and trie.backoff[found] == 0
        and trie.first_child[found] == trie.first_child[found + 1]
    ):
        found = _backoff_node(trie, found)
    return (score if math.isfinite(score) else -99.0), found


@internal
def _backoff_node(trie: NgramTrie, node: int) -> int:
    # The bounds stop a damaged cache from causing a read outside the arrays, or an endless loop.
    return int(max(ROOT, min(trie.shorter[node], node - 1, len(trie.backoff) - 1)))
