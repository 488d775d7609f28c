"""A back-off n-gram model as five flat arrays, which work as well from a memory map.

Every n-gram is a node of a tree, under the n-gram without its last word. Node 0 is the empty
context and node w + 1 is word w; then come the bigrams and so on, each order sorted by parent and
word. A node is also all that a decoder must remember of a sentence so far.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import compiled

UNKNOWN, START, END = 0, 1, 2
SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
ROOT = 0
MAX_NGRAMS = 2**31 - 2


class Tree(NamedTuple):
    word: NDArray[np.int32]
    log10: NDArray[np.float32]
    # The node of the longest shorter n-gram that ends in the same words.
    shorter: NDArray[np.int32]
    # Only for the nodes below the highest order. `first_child` has one entry more.
    backoff: NDArray[np.float32]
    first_child: NDArray[np.int32]


@dataclass(frozen=True)
class NgramModel:
    """`words` begins with SPECIAL_WORDS. `digest` stands for the content of the ARPA file."""

    words: Sequence[str]
    tree: Tree
    digest: str

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    @property
    def unigram_log10(self) -> NDArray[np.float32]:
        return self.tree.log10[1 : len(self.words) + 1]

    def log10(self, words: Sequence[str]) -> list[float]:
        """The score of each word of a sentence, and then of its end."""
        state, scores = advance(self.tree, ROOT, START)[1], []
        for word in [*(self._ids.get(word, UNKNOWN) for word in words), END]:
            score, state = advance(self.tree, state, word)
            scores.append(score)
        return scores


def frozen_tree(*arrays: NDArray[np.generic]) -> Tree:
    """A read-only tree, as a mapped one is: numba would compile everything again for the other."""
    for array in arrays:
        array.flags.writeable = False
    return Tree(*arrays)  # type: ignore[arg-type]


def uniform_model() -> NgramModel:
    """A model with no opinion, for a search that has only hot words."""
    nodes = len(SPECIAL_WORDS) + 1
    tree = frozen_tree(
        np.arange(-1, nodes - 1, dtype=np.int32),
        np.zeros(nodes, np.float32),
        np.zeros(nodes, np.int32),
        np.zeros(1, np.float32),
        np.array([1, nodes], np.int32),
    )
    return NgramModel(SPECIAL_WORDS, tree, "")


@compiled
def child(word: NDArray[np.int32], first_child: NDArray[np.int32], node: int, wanted: int) -> int:
    """The child of `node` for the word `wanted`, or -1."""
    if node == ROOT:
        return wanted + 1
    low, end = int(first_child[node]), min(int(first_child[node + 1]), len(word))
    high = end
    while 0 <= low < high:
        middle = (low + high) >> 1
        if word[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return int(low) if 0 <= low < end and word[low] == wanted else -1


@compiled
def advance(tree: Tree, state: int, word: int) -> tuple[float, int]:
    """log10 P(word | state), and the state after it."""
    score = 0.0
    found = child(tree.word, tree.first_child, state, word)
    while found < 0:
        score += tree.backoff[state]
        state = _shorter(tree, state)
        found = child(tree.word, tree.first_child, state, word)
    score += tree.log10[found]
    # Forget the words that cannot matter again, so that more sentences share a state.
    while found >= len(tree.backoff) or (
        found != ROOT
        and tree.backoff[found] == 0
        and tree.first_child[found] == tree.first_child[found + 1]
    ):
        found = _shorter(tree, found)
    return (score if math.isfinite(score) else -99.0), found


@compiled
def _shorter(tree: Tree, node: int) -> int:
    # The bounds keep a damaged cache from leading outside the arrays, or round in a circle.
    return int(max(ROOT, min(tree.shorter[node], node - 1, len(tree.backoff) - 1)))
