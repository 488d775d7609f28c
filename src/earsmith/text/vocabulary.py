"""Tokenizers: what a model's outputs stand for.

Subwords are learnt by SentencePiece and then applied by longest match. A pretrained model's byte
pairs are listed in the order in which they merge. So each kind is a plain list of strings, and a
saved model needs no tokenizer file.
"""

import io
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NotRequired, Protocol, TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from earsmith.errors import UserError

BLANK = 0
SUBWORD_SAMPLE_SENTENCES = 50_000
BYTE_PAIRS = "byte pairs"
# A vocabulary that lacks more than this share of a corpus's letters is for another script.
FOREIGN_SHARE = 0.1
_CHUNK_ROWS = 100_000


class SavedTokenizer(TypedDict):
    kind: str
    tokens: list[str]
    control_names: NotRequired[list[str]]


class Tokenizer(Protocol):
    @property
    def kind(self) -> str:
        """What the tokens are, as a plural noun such as `subwords`."""

    @property
    def tokens(self) -> tuple[str, ...]:
        """The text of each output."""

    def __len__(self) -> int: ...

    def encode(self, text: str) -> list[int]:
        """Raises KeyError for a text that the tokens cannot spell."""

    def decode(self, ids: Iterable[int]) -> str: ...

    def to_dict(self) -> SavedTokenizer: ...


@dataclass(frozen=True)
class Vocabulary:
    """A tokenizer of characters, subwords or byte pairs.

    Output 0 has no text, and is CTC's blank. A subword that begins a word begins with a space.
    """

    kind: str
    tokens: tuple[str, ...]
    control_names: tuple[str, ...] = ()
    """What a pretrained model calls its outputs that have no text, in their order."""

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self.tokens))

    def has(self, token: str) -> bool:
        return token in self._ids

    def encode(self, text: str) -> list[int]:
        if self.kind == "characters":
            return [self._ids[character] for character in text]
        if self.kind == BYTE_PAIRS:
            return [index for word in text.split() for index in self._merged(word)]
        ids, rest = [], f" {text}" if text else ""
        while rest:
            end = min(self._longest, len(rest))
            while end > 1 and rest[:end] not in self._ids:
                end -= 1
            ids.append(self._ids[rest[:end]])
            rest = rest[end:]
        return ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return list(map(self.encode, texts))

    def encode_later_words(self, words: Sequence[str]) -> list[list[int]]:
        """Each word with the space before it, which `encode` gives any subword by itself."""
        if self.kind == "subwords":
            return [self.encode(word) or [self._ids[" "]] for word in words]
        return [self.encode(f" {word}") for word in words]

    @cached_property
    def _merged(self) -> Callable[[str], list[int]]:
        """A word's byte pairs. The pair that comes first in the vocabulary merges first."""

        @lru_cache(100_000)
        def merged(word: str) -> list[int]:
            pieces, ids = list(f" {word}"), self._ids
            while pairs := [
                (ids[a + b], at) for at, (a, b) in enumerate(pairwise(pieces)) if a + b in ids
            ]:
                index, at = min(pairs)
                pieces[at : at + 2] = [self.tokens[index]]
            return [ids[piece] for piece in pieces]

        return merged

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join("".join(self.tokens[index] for index in ids).split())

    @property
    def separator(self) -> list[int]:
        """The ids that go between two words. Subwords need none: they begin with the space."""
        return self.encode(" ") if self.kind == "characters" and self.has(" ") else []

    def join(self, encoded: Sequence[list[int]]) -> list[int]:
        """The ids of several encoded texts, one after another."""
        return [*encoded[0], *(token for ids in encoded[1:] for token in (*self.separator, *ids))]

    def to_dict(self) -> SavedTokenizer:
        saved = SavedTokenizer(kind=self.kind, tokens=list(self.tokens))
        return saved | {"control_names": list(self.control_names)} if self.control_names else saved

    @classmethod
    def from_dict(cls, saved: SavedTokenizer) -> "Vocabulary":
        return cls(saved["kind"], tuple(saved["tokens"]), tuple(saved.get("control_names", ())))


def characters_of(texts: pa.ChunkedArray) -> Vocabulary:
    """Every character of the texts, in code point order."""
    seen = np.zeros(0x110000, bool)
    seen[ord(" ")] = True
    for chunk in text_chunks(texts):
        seen[code_points(chunk)] = True
    return Vocabulary("characters", ("", *map(chr, np.flatnonzero(seen))))


def subwords_of(texts: pa.ChunkedArray, size: int) -> Vocabulary:
    """Every character, and the commonest subwords up to `size` outputs in all."""
    import sentencepiece

    characters = characters_of(texts).tokens
    if size < len(characters):
        raise UserError(
            f"text.subwords is {size}, but the alphabet alone takes {len(characters)} outputs. "
            "Raise it, or use --set text.vocabulary=characters."
        )
    rows = spread_rows(len(texts), SUBWORD_SAMPLE_SENTENCES)
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts.take(rows).to_pylist()),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        split_by_unicode_script=False,
        max_sentence_length=1 << 20,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    learnt = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [learnt.id_to_piece(at).replace("▁", " ") for at in range(1, len(learnt))]
    longer = [piece for piece in pieces if len(piece) > 1]
    return Vocabulary("subwords", (*characters, *longer[: size - len(characters)]))


def extended(base: Vocabulary, texts: pa.ChunkedArray, subwords: int) -> Vocabulary:
    """Every token of `base` in its place, and after them what the texts need beside.

    That is the letters that it lacks. For another script it is also subwords, unless `base` has
    none: a model that writes subwords has too few frames to spell each letter.
    """
    own = characters_of(texts).tokens
    letters = {letter for letter in own if not base.has(letter)}
    if base.kind != "characters" and is_foreign(base.tokens, texts):
        own = subwords_of(texts, max(subwords, len(own))).tokens
    added = (token for token in own if not letters.isdisjoint(token) and not base.has(token))
    return replace(base, tokens=(*base.tokens, *added))


def is_foreign(tokens: Iterable[str], texts: pa.ChunkedArray) -> bool:
    """Whether the texts are in a script that these tokens cannot spell."""
    known, sample = set(tokens), texts.take(spread_rows(len(texts), 2_000)).to_pylist()
    letters = "".join("".join(sample).lower().split())
    return sum(letter not in known for letter in letters) > FOREIGN_SHARE * len(letters)


def spread_rows(count: int, most: int) -> NDArray[np.int64]:
    """A sample of up to `most` of a column's `count` rows, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.int64)


def text_chunks(texts: pa.ChunkedArray) -> Iterator[pa.Array]:
    """A column in parts that are small enough to hold as Python strings."""
    for start in range(0, len(texts), _CHUNK_ROWS):
        yield texts.slice(start, _CHUNK_ROWS).combine_chunks()


def code_points(texts: pa.Array) -> NDArray[np.uint32]:
    """The characters of all the texts, end to end."""
    return np.frombuffer("".join(texts.to_pylist()).encode("utf-32-le"), np.uint32)


def check_spelling(hotword: str, text: str, alphabet: Container[str]) -> None:
    """`text` is the hot word as the model would write it."""
    lacking = "".join(sorted({one for one in text if one not in alphabet} - {" "}))
    if lacking or not text:
        cause = f"this model has no output for {lacking!r}" if text else "it has no letters"
        raise UserError(f"The hot word {hotword!r} cannot be spelt: {cause}. Respell it.")
