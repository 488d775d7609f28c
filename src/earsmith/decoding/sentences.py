"""A text as one array of word ids, four bytes a word."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.decoding.kneser_ney import Ids
from earsmith.decoding.ngrams import SPECIAL_WORDS, UNKNOWN
from earsmith.errors import UserError
from earsmith.text.words import WORD, has_unspaced

MAX_WORDS = 1_500_000_000
_BLOCK_SENTENCES = 50_000


class Sentences:
    """Takes normalised sentences. A word's id is its place in the order of meeting."""

    def __init__(self) -> None:
        self.count = self.words = 0
        self._ids = {word: index for index, word in enumerate(SPECIAL_WORDS)}
        self._blocks: list[Ids] = []

    def add(self, sentences: Iterable[str]) -> None:
        remaining = filter(None, sentences)
        while block := list(islice(remaining, _BLOCK_SENTENCES)):
            words = _words_of(block).dictionary_encode()
            ids = [self._ids.setdefault(w, len(self._ids)) for w in words.dictionary.to_pylist()]
            self._blocks.append(np.array(ids, np.int32)[words.indices.to_numpy()])
            self.count += len(block)
            self.words += len(words) - 2 * len(block)
            if self.words + 2 * self.count > MAX_WORDS:
                raise UserError(f"The text has over {MAX_WORDS:,} words. Use a part of it.")

    def know(self, sentences: Iterable[str]) -> None:
        """Take their words into the vocabulary, and count nothing."""
        for sentence in sentences:
            for word in WORD.findall(sentence):
                self._ids.setdefault(word, len(self._ids))

    def finish(self, most_words: int) -> tuple[Ids, list[str]]:
        """The text in the ids of the commonest words, which are sorted. The rest are <unk>."""
        special, spelt = len(SPECIAL_WORDS), list(self._ids)
        counts = np.zeros(len(spelt), np.int64)
        for block in self._blocks:
            np.add.at(counts, block, 1)
        commonest = special + np.argsort(-counts[special:], kind="stable")[:most_words]
        kept = [*range(special), *sorted(commonest.tolist(), key=spelt.__getitem__)]
        renamed = np.full(len(spelt), UNKNOWN, np.int32)
        renamed[kept] = np.arange(len(kept))
        tokens = np.concatenate([renamed[self._blocks.pop(0)] for _ in range(len(self._blocks))])
        self._ids.clear()
        return tokens, [spelt[index] for index in kept]


def ids_of(sentences: Sequence[str], words: Sequence[str]) -> Ids:
    ids = pc.index_in(_words_of(sentences), value_set=pa.array(words, pa.large_string()))
    return np.array(ids.fill_null(UNKNOWN), np.int32)


def _words_of(sentences: Sequence[str]) -> pa.Array:
    text = "<s> " + " </s> <s> ".join(sentences) + " </s>"
    if not text.isascii() and has_unspaced(text):
        text = " ".join(WORD.findall(text))
    return pc.split_pattern(pa.array([text], pa.large_string()), " ").flatten()
