"""A language model's words as this recogniser would spell them, in a tree of letters."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import compiled
from earsmith.decoding.ngrams import SPECIAL_WORDS, UNKNOWN, NgramModel
from earsmith.errors import UserError
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Vocabulary
from earsmith.text.words import WORD, has_unspaced

# What a character of an output does to the word that is being spelt.
LETTER, SPACE, WHOLE_WORD, SILENT = 0, 1, 2, 3
NO_WORD = -1
_MARKUP = re.compile(r"[<>\[\]+#_]")  # Such as <sil>, [noise] and ++um++.


class Lexicon(NamedTuple):
    """Node 0 is the empty word. A node's edges are sorted by letter."""

    first_edge: NDArray[np.int32]
    edge_letter: NDArray[np.int32]
    edge_node: NDArray[np.int32]
    # By node: the model's word that ends here, or NO_WORD; and whether that is a hot word.
    word: NDArray[np.int32]
    is_hot: NDArray[np.bool_]
    # By node: the best 1-gram log10 of the words below, and how far a hot word has been spelt.
    best_log10: NDArray[np.float32]
    hot_share: NDArray[np.float32]


class Spelling(NamedTuple):
    """Output t is `letters[first[t] : first[t + 1]]`."""

    first: NDArray[np.int32]
    letters: NDArray[np.int32]
    kinds: NDArray[np.int8]


def spelling_of(vocabulary: Vocabulary) -> Spelling:
    text = "".join(vocabulary.tokens)
    kinds = np.array(list(map(_kind, text)), np.int8)
    return Spelling(_bounds(vocabulary.tokens), _code_points(text), kinds)


def _kind(character: str) -> int:
    if character == " ":
        return SPACE
    if has_unspaced(character):
        return WHOLE_WORD
    is_mark = unicodedata.category(character)[0] in "PS" and character not in "'·"
    return SILENT if is_mark else LETTER


def spellings(
    model: NgramModel, vocabulary: Vocabulary, normaliser: Normaliser, name: str
) -> dict[str, int]:
    """The id of each word that the outputs can spell. Of `Haus` and `haus`, the likelier counts."""
    alphabet = {letter for letter in "".join(vocabulary.tokens) if _kind(letter) != SILENT}
    log10, found, mass = model.unigram_log10.astype(float), {}, 0.0
    special = len(SPECIAL_WORDS)
    for index in (special + np.argsort(log10[special:], kind="stable")).tolist():
        word = model.words[index]
        if not alphabet.issuperset(word):
            word = "" if _MARKUP.search(word) else normaliser(word)
        if alphabet.issuperset(word) and WORD.fullmatch(word):
            found[word] = index
            mass += 10 ** log10[index]
    if mass < 0.25 * (10 ** log10[special:]).sum():
        examples = ", ".join(model.words[special + at] for at in np.argsort(-log10[special:])[:5])
        raise UserError(
            f"Most words of {name} ({examples}, ...) cannot be spelt by this model: they have "
            "other letters, or join characters that earsmith takes for a word each. Build a "
            "language model for it with: earsmith lm TEXT STORE -o FILE.arpa"
        )
    return found


def hot_words(phrases: Iterable[str], vocabulary: Vocabulary, normaliser: Normaliser) -> set[str]:
    alphabet, words = set("".join(vocabulary.tokens)), set()
    for phrase in phrases:
        text = normaliser(phrase)
        if lacking := "".join(sorted(set(text) - alphabet - {" "})) or not text:
            cause = f"this model has no output for {lacking!r}" if text else "it has no letters"
            raise UserError(f"The hot word {phrase!r} cannot be spelt: {cause}. Respell it.")
        words.update(WORD.findall(text))
    return words


def build_lexicon(ids: dict[str, int], hot: set[str], model: NgramModel) -> Lexicon:
    words = sorted(ids.keys() | hot)
    word_ids = np.array([ids.get(word, UNKNOWN) for word in words], np.int32)
    parent, letter, *by_node = _grow(
        _code_points("".join(words)),
        _bounds(words),
        word_ids,
        model.unigram_log10[word_ids],
        np.array([word in hot for word in words], bool),
    )
    # Nodes were made in alphabetical order, so a stable sort leaves each one's edges sorted.
    nodes = (1 + np.argsort(parent[1:], kind="stable")).astype(np.int32)
    first_edge = np.searchsorted(parent[nodes], np.arange(len(parent) + 1)).astype(np.int32)
    return Lexicon(first_edge, letter[nodes], nodes, *by_node)


def _code_points(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le"), np.int32).copy()


def _bounds(texts: Sequence[str]) -> NDArray[np.int32]:
    return np.cumsum([0, *map(len, texts)], dtype=np.int32)


@compiled
def _grow(
    letters: NDArray[np.int32],
    bounds: NDArray[np.int32],
    ids: NDArray[np.int32],
    log10: NDArray[np.float32],
    hot: NDArray[np.bool_],
) -> tuple[NDArray[Any], ...]:
    most, count = len(letters) + 1, 1
    parent, letter = np.zeros(most, np.int32), np.zeros(most, np.int32)
    word, is_hot = np.full(most, NO_WORD, np.int32), np.zeros(most, np.bool_)
    best, share = np.full(most, -99, np.float32), np.zeros(most, np.float32)
    trail = np.zeros(most, np.int32)  # The nodes of the word before.
    for index in range(len(ids)):
        node, length = 0, bounds[index + 1] - bounds[index]
        for depth in range(length):
            wanted, known = letters[bounds[index] + depth], trail[depth]
            if known == 0 or parent[known] != node or letter[known] != wanted:
                parent[count], letter[count], trail[depth] = node, wanted, count
                count += 1
            node = trail[depth]
            best[node] = max(best[node], log10[index])
            share[node] = max(share[node], hot[index] * (depth + 1) / length)
        word[node], is_hot[node] = ids[index], hot[index]
    return parent[:count], letter[:count], word[:count], is_hot[:count], best[:count], share[:count]
