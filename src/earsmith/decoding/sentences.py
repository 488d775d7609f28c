"""Encoding a text as one array of word ids, at four bytes per word."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.decoding.kneser_ney import Int32Array
from earsmith.decoding.ngrams import SPECIAL_WORDS, UNKNOWN
from earsmith.errors import UserError
from earsmith.text.words import WORD, has_unspaced

MAX_WORDS = 1_500_000_000
_BLOCK_SENTENCES = 50_000


class EncodedText:
    """Collects normalised sentences. Until `finish`, ids are given in order of first appearance."""

    def __init__(self) -> None:
        self.sentence_count = self.word_count = 0
        self._ids = {word: index for index, word in enumerate(SPECIAL_WORDS)}
        self._blocks: list[Int32Array] = []

    def add(self, sentences: Iterable[str]) -> None:
        remaining = filter(None, sentences)
        while block := list(islice(remaining, _BLOCK_SENTENCES)):
            words = _words_of(block).dictionary_encode()
            ids = [self._ids.setdefault(w, len(self._ids)) for w in words.dictionary.to_pylist()]
            self._blocks.append(np.array(ids, np.int32)[words.indices.to_numpy()])
            self.sentence_count += len(block)
            self.word_count += len(words) - 2 * len(block)
            if self.word_count + 2 * self.sentence_count > MAX_WORDS:
                raise UserError(f"The text has over {MAX_WORDS:,} words. Use a part of it.")

    def add_to_vocabulary(self, sentences: Iterable[str]) -> None:
        """Add the sentences' words to the vocabulary without counting them."""
        for sentence in sentences:
            for word in WORD.findall(sentence):
                self._ids.setdefault(word, len(self._ids))

    def finish(self, max_words: int) -> tuple[Int32Array, list[str]]:
        """Return the text as ids, and the sorted vocabulary.

        Only the `max_words` commonest words are kept, and the rest become <unk>.
        """
        special, words_by_id = len(SPECIAL_WORDS), list(self._ids)
        counts = np.zeros(len(words_by_id), np.int64)
        for block in self._blocks:
            np.add.at(counts, block, 1)
        commonest = special + np.argsort(-counts[special:], kind="stable")[:max_words]
        kept = [*range(special), *sorted(commonest.tolist(), key=words_by_id.__getitem__)]
        new_ids = np.full(len(words_by_id), UNKNOWN, np.int32)
        new_ids[kept] = np.arange(len(kept))
        tokens = np.concatenate([new_ids[self._blocks.pop(0)] for _ in range(len(self._blocks))])
        self._ids.clear()
        return tokens, [words_by_id[index] for index in kept]


def encode_sentences(sentences: Sequence[str], words: Sequence[str]) -> Int32Array:
    """Encode sentences with a finished vocabulary."""
    ids = pc.index_in(_words_of(sentences), value_set=pa.array(words, pa.large_string()))
    return np.array(ids.fill_null(UNKNOWN), np.int32)


def _words_of(sentences: Sequence[str]) -> pa.Array:
    text = "<s> " + " </s> <s> ".join(sentences) + " </s>"
    if not text.isascii() and has_unspaced(text):
        text = " ".join(WORD.findall(text))
    return pc.split_pattern(pa.array([text], pa.large_string()), " ").flatten()
