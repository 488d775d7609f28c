"""A model's outputs: characters, SentencePiece subwords, or the labels of a classifier.

Subwords are learnt by SentencePiece and then applied by longest match. So a vocabulary is a plain
list of strings of every kind, and a saved model needs no tokeniser file.
"""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.errors import UserError

BLANK = 0
SUBWORD_SAMPLE_SENTENCES = 50_000
_CHUNK_ROWS = 100_000

Kind = Literal["characters", "subwords", "labels"]


@dataclass(frozen=True)
class Vocabulary:
    """`tokens[i]` is the text of output i. For CTC, output 0 is the blank, with empty text.

    A subword that begins a word begins with a space.
    """

    kind: Kind
    tokens: tuple[str, ...]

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
        """Ids of normalised text. KeyError for a character or label that is not in the list."""
        if self.kind == "labels":
            return [self._ids[text]]
        if self.kind == "characters":
            return [self._ids[character] for character in text]
        ids, rest = [], f" {text}" if text else ""
        while rest:
            end = min(self._longest, len(rest))
            while end > 1 and rest[:end] not in self._ids:
                end -= 1
            ids.append(self._ids[rest[:end]])
            rest = rest[end:]
        return ids

    def joined(self, first: list[int], second: list[int]) -> list[int]:
        """The ids of two texts in a row. A subword brings its own space."""
        is_spaced = self.kind == "characters" and self.has(" ")
        return [*first, *(self.encode(" ") if is_spaced else ()), *second]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join("".join(self.tokens[index] for index in ids).split())

    def frames_needed(self, texts: pa.ChunkedArray) -> NDArray[np.int64]:
        """The fewest CTC frames for each text: its tokens, plus a blank between equal ones."""
        count = _character_frames if self.kind == "characters" else self._subword_frames
        return np.concatenate([np.zeros(0, np.int64), *map(count, _chunks(texts))])

    def _subword_frames(self, texts: pa.Array) -> NDArray[np.int64]:
        # No subword spans two words, so each distinct word is encoded once.
        sentences = pc.split_pattern(texts, " ")
        words = sentences.flatten().dictionary_encode()
        encoded = [self.encode(word) or [BLANK] for word in words.dictionary.to_pylist()]
        facts = np.array([(ctc_frames(ids), ids[0], ids[-1]) for ids in encoded]).reshape(-1, 3)
        frames, first, last = facts[words.indices.to_numpy()].T
        return _sum_with_repeats(frames, first, last, pc.list_value_length(sentences).to_numpy())

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "tokens": list(self.tokens)}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Vocabulary":
        return cls(saved["kind"], tuple(saved["tokens"]))


def ctc_frames(ids: list[int]) -> int:
    return len(ids) + sum(ids[at] == ids[at - 1] for at in range(1, len(ids)))


def characters_of(texts: pa.ChunkedArray) -> Vocabulary:
    """Every character of the texts, in code point order."""
    seen = np.zeros(0x110000, bool)
    seen[ord(" ")] = True
    for chunk in _chunks(texts):
        seen[_code_points(chunk)] = True
    return Vocabulary("characters", ("", *map(chr, np.flatnonzero(seen))))


def labels_of(texts: pa.ChunkedArray) -> Vocabulary:
    return Vocabulary("labels", tuple(sorted(texts.unique().to_pylist())))


def subwords_of(texts: pa.ChunkedArray, size: int) -> Vocabulary:
    """Every character, and the commonest subwords up to `size` outputs in all."""
    import sentencepiece

    characters = characters_of(texts).tokens
    if size < len(characters):
        raise UserError(
            f"text.subwords is {size}, but the alphabet alone takes {len(characters)} outputs. "
            "Raise it, or use --set text.vocabulary=characters."
        )
    rows = np.linspace(0, len(texts) - 1, min(len(texts), SUBWORD_SAMPLE_SENTENCES)).astype(int)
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


def _chunks(texts: pa.ChunkedArray) -> Iterator[pa.Array]:
    for start in range(0, len(texts), _CHUNK_ROWS):
        yield texts.slice(start, _CHUNK_ROWS).combine_chunks()


def _code_points(texts: pa.Array) -> NDArray[np.uint32]:
    return np.frombuffer("".join(texts.to_pylist()).encode("utf-32-le"), np.uint32)


def _character_frames(texts: pa.Array) -> NDArray[np.int64]:
    points = _code_points(texts)
    ones = np.ones(len(points), np.int8)
    return _sum_with_repeats(ones, points, points, pc.utf8_length(texts).to_numpy())


def _sum_with_repeats(
    frames: NDArray[Any], first: NDArray[Any], last: NDArray[Any], counts: NDArray[Any]
) -> NDArray[np.int64]:
    """Sum `frames` over runs of `counts` units, plus one where a unit begins as the last ended."""
    bounds = np.concatenate([[0], np.cumsum(counts)])
    repeats = np.zeros(len(frames) + 1, np.int8)
    repeats[1:-1] = first[1:] == last[:-1]
    repeats[bounds] = 0
    totals = np.concatenate([[0], np.cumsum(frames + repeats[:-1], dtype=np.int64)])
    return np.array(np.diff(totals[bounds]), np.int64)
