"""A language model's words, spelt in the recogniser's alphabet, as a trie of letters."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import in_place
from earsmith.decoding.ngrams import SPECIAL_WORDS, UNKNOWN, NgramModel
from earsmith.errors import UserError
from earsmith.text.normalise import Normaliser
from earsmith.text.punctuation import WORD_PUNCTUATION
from earsmith.text.vocabulary import Vocabulary, check_spelling
from earsmith.text.words import WORD, has_unspaced

# These are the kinds of character in a token. A letter extends the current word, and a space ends
# it. A character of an unspaced script is a whole word, and punctuation is not part of any word.
LETTER, SPACE, WHOLE_WORD, PUNCTUATION = 0, 1, 2, 3
NO_WORD = -1
_MARKUP = re.compile(r"[<>\[\]+#_]")  # Such as <sil>, [noise] and ++um++.


class Lexicon(NamedTuple):
    """A trie of letters. Node 0 is the empty prefix, and each node's edges are sorted by letter."""

    first_edge: NDArray[np.int32]
    edge_letter: NDArray[np.int32]
    edge_node: NDArray[np.int32]
    # For each node: the id of the word that ends there or NO_WORD, and whether it is a hot word.
    word: NDArray[np.int32]
    is_hotword: NDArray[np.bool_]
    # For each node: the best 1-gram score of any word with this prefix, and the largest fraction of
    # a hot word that the prefix spells.
    best_log10: NDArray[np.float32]
    hotword_progress: NDArray[np.float32]


class TokenLetters(NamedTuple):
    """Token t has the code points `letters[first[t] : first[t + 1]]`, each with its kind."""

    first: NDArray[np.int32]
    letters: NDArray[np.int32]
    kinds: NDArray[np.int8]
    lower_case: NDArray[np.int32]
    """The letters as the lexicon has them."""


def token_letters_of(vocabulary: Vocabulary) -> TokenLetters:
    text, kind_of = "".join(vocabulary.tokens), _character_kinds(vocabulary)
    kinds = np.array([kind_of[character] for character in text], np.int8)
    return TokenLetters(
        _offsets(vocabulary.tokens), _code_points(text), kinds, _code_points(_lower_case(text))
    )


def _lower_case(text: str) -> str:
    """Of the same length."""
    return "".join(letter.lower()[0] for letter in text)


def _character_kinds(vocabulary: Vocabulary) -> dict[str, int]:
    kinds = {character: _character_kind(character) for character in "".join(vocabulary.tokens)}
    # A colon is part of a word such as `eu:s`, unless the model writes punctuation.
    return kinds | {":": PUNCTUATION} if "." in kinds else kinds


def _character_kind(character: str) -> int:
    if character == " ":
        return SPACE
    if has_unspaced(character):
        return WHOLE_WORD
    is_punctuation = (
        unicodedata.category(character)[0] in "PS" and character not in WORD_PUNCTUATION
    )
    return PUNCTUATION if is_punctuation else LETTER


def spellable_words(
    model: NgramModel, vocabulary: Vocabulary, normaliser: Normaliser, name: str
) -> dict[str, int]:
    """Map each word that the tokens can spell to its id in the language model.

    If several words normalise alike, as `Haus` and `haus` do, the likeliest is used.
    """
    kinds = _character_kinds(vocabulary)
    alphabet = {letter for letter, kind in kinds.items() if kind != PUNCTUATION}
    log10, word_ids, spellable_mass = model.unigram_log10.astype(float), {}, 0.0
    special = len(SPECIAL_WORDS)
    for index in (special + np.argsort(log10[special:], kind="stable")).tolist():
        word = model.words[index]
        if not alphabet.issuperset(word):
            word = "" if _MARKUP.search(word) else normaliser(word)
        if alphabet.issuperset(word) and WORD.fullmatch(word):
            word_ids[word] = index
            spellable_mass += 10 ** log10[index]
    if spellable_mass < 0.25 * (10 ** log10[special:]).sum():
        examples = ", ".join(model.words[special + at] for at in np.argsort(-log10[special:])[:5])
        raise UserError(
            f"Most words of {name} ({examples}, ...) cannot be spelt by this model: they have "
            "other letters, or join characters that earsmith takes for a word each. Build a "
            "language model for it with: earsmith lm TEXT STORE -o FILE.arpa"
        )
    return word_ids


def hotwords_of(phrases: Iterable[str], vocabulary: Vocabulary, normaliser: Normaliser) -> set[str]:
    """The normalised words of the user's phrases."""
    alphabet, words = set(_lower_case("".join(vocabulary.tokens))), set()
    for phrase in phrases:
        # A model from elsewhere may know only another spelling, which version 1 leaves as typed.
        forms = normaliser(phrase), replace(normaliser, version=1)(phrase)
        text = next((form for form in forms if set(form) <= alphabet | {" "}), forms[0])
        check_spelling(phrase, text, alphabet)
        words.update(WORD.findall(text))
    return words


def build_lexicon(ids: Mapping[str, int], hotwords: set[str], model: NgramModel) -> Lexicon:
    words = sorted(ids.keys() | hotwords)
    word_ids = np.array([ids.get(word, UNKNOWN) for word in words], np.int32)
    letters = _code_points("".join(words))
    most = len(letters) + 1
    columns: tuple[NDArray[Any], ...] = (
        np.zeros(most, np.int32),
        np.zeros(most, np.int32),
        np.full(most, NO_WORD, np.int32),
        np.zeros(most, np.bool_),
        np.full(most, -99, np.float32),
        np.zeros(most, np.float32),
    )
    count = _build_nodes(
        letters,
        _offsets(words),
        word_ids,
        model.unigram_log10[word_ids],
        np.array([word in hotwords for word in words], bool),
        np.zeros(most, np.int32),
        columns,
    )
    parent, letter, *by_node = (column[:count] for column in columns)
    # Nodes were made in alphabetical order, so a stable sort leaves each one's edges sorted.
    nodes = (1 + np.argsort(parent[1:], kind="stable")).astype(np.int32)
    first_edge = np.searchsorted(parent[nodes], np.arange(len(parent) + 1)).astype(np.int32)
    return Lexicon(first_edge, letter[nodes], nodes, *by_node)


def _code_points(text: str) -> NDArray[np.int32]:
    return np.frombuffer(text.encode("utf-32-le"), np.int32).copy()


def _offsets(texts: Sequence[str]) -> NDArray[np.int32]:
    return np.cumsum([0, *map(len, texts)], dtype=np.int32)


@in_place
def _build_nodes(
    letters: NDArray[np.int32],
    offsets: NDArray[np.int32],
    ids: NDArray[np.int32],
    log10: NDArray[np.float32],
    hot: NDArray[np.bool_],
    previous_path: NDArray[np.int32],
    columns: tuple[NDArray[Any], ...],
) -> int:
    """Insert sorted words, and return the number of nodes.

    `columns` gets each node's parent and letter, then Lexicon's node arrays. `previous_path` holds
    the nodes of the previous word, whose prefix the next word may share.
    """
    parent, letter, word, is_hotword, best_log10, progress = columns
    count = 1
    for index in range(len(ids)):
        node, length = 0, offsets[index + 1] - offsets[index]
        for depth in range(length):
            next_letter, shared_node = letters[offsets[index] + depth], previous_path[depth]
            if (
                shared_node == 0
                or parent[shared_node] != node
                or letter[shared_node] != next_letter
            ):
                parent[count], letter[count], previous_path[depth] = node, next_letter, count
                count += 1
            node = previous_path[depth]
            best_log10[node] = max(best_log10[node], log10[index])
            progress[node] = max(progress[node], hot[index] * (depth + 1) / length)
        word[node], is_hotword[node] = ids[index], hot[index]
    return count
