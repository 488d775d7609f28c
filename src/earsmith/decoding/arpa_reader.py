"""Reading an ARPA file from any tool, plain or compressed, one block of lines at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.compiled import in_place
from earsmith.corpora.text_files import text_blocks
from earsmith.decoding.ngrams import (
    MAX_NGRAMS,
    ROOT,
    SPECIAL_WORDS,
    NgramModel,
    find_child,
    read_only_trie,
)
from earsmith.errors import UserError

_DATA = re.compile(r"^[ \t]*\\data\\[ \t]*$", re.MULTILINE)
_HEADING = re.compile(r"[ \t]*\\(?:(\d{1,2})-grams:|end\\)[ \t]*$", re.MULTILINE)
_COUNT = re.compile(r"^[ \t]*ngram[ \t]+(\d{1,2})[ \t]*=[ \t]*(\d{1,18})[ \t]*$", re.MULTILINE)
_HEADER, _END = 0, -1
_IMPOSSIBLE_LOG10 = -99.0
_FIX = "Fetch or build the file again; `earsmith lm` builds one from text."


@dataclass(frozen=True)
class _NgramBlock:
    """A block of parsed n-grams of one order. `words` is flat, with `order` words per n-gram."""

    words: pa.Array
    log10: NDArray[np.float32]
    backoff: NDArray[np.float32]


def read_arpa(path: Path, digest: str) -> NgramModel:
    try:
        return _read(path, digest)
    except _FormatError as error:
        raise UserError(f"{path} is not a valid ARPA language model: {error}. {_FIX}") from None


class _FormatError(Exception):
    pass


def _read(path: Path, digest: str) -> NgramModel:
    builder, declared, last_order = None, {}, 0
    for order, pieces in groupby(_sections(path), key=lambda piece: piece[0]):
        texts = (text for _, text in pieces)
        if order == _HEADER:
            declared = {int(n): int(count) for text in texts for n, count in _COUNT.findall(text)}
            if sum(declared.values()) > MAX_NGRAMS - len(SPECIAL_WORDS):
                raise UserError(f"{path} has over {MAX_NGRAMS:,} n-grams. Use a pruned model.")
            continue
        if order == _END:
            if builder is None or any(n > last_order and count for n, count in declared.items()):
                raise _FormatError(f"it has no section of {last_order + 1}-grams")
            return builder.finish(digest)
        if order != last_order + 1 or order not in declared:
            raise _FormatError(f"its header does not lead to the section of {order}-grams")
        lines = _checking_count((_parse(text, order) for text in texts), order, declared[order])
        if builder is None:
            builder = _TrieBuilder(list(lines))
        else:
            builder.add(order, lines)
        last_order = order
    raise _FormatError("it is cut short, with no \\end\\ line")


def _sections(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (order, text) for pieces of the file. Comments before the \\data\\ line are skipped."""
    blocks = text_blocks(path)
    # Only the first block is searched, so that a large text given by mistake is refused quickly.
    first = next(blocks, "")
    start = _DATA.search(first)
    if start is None:
        raise UserError(
            f"{path} is not an ARPA language model: it has no \\data\\ line. If it is text, build "
            "a model from it with: earsmith lm TEXT -o FILE.arpa"
        )
    order = _HEADER
    for block in chain([first[start.end() :]], blocks):
        consumed, backslash = 0, block.find("\\")
        while backslash >= 0:
            if heading := _HEADING.match(block, block.rfind("\n", 0, backslash) + 1):
                yield order, block[consumed : heading.start()]
                order, consumed = int(heading[1] or _END), heading.end()
            line_end = block.find("\n", backslash)
            backslash = block.find("\\", line_end) if line_end >= 0 else -1
        yield order, block[consumed:]


def _parse(text: str, order: int) -> _NgramBlock:
    lines = pc.ascii_trim_whitespace(pc.split_pattern(pa.array([text]), "\n").flatten())
    lines = lines.filter(pc.not_equal(lines, ""))
    rows = pc.ascii_split_whitespace(lines)
    fields, bounds = rows.flatten(), rows.offsets.to_numpy()
    starts, extra = bounds[:-1], np.diff(bounds) - order - 1
    if len(wrong := np.flatnonzero((extra < 0) | (extra > 1))):
        raise _FormatError(f"the line {lines[wrong[0]].as_py()[:80]!r} is not a {order}-gram")
    backoff = np.zeros(len(starts), np.float32)
    backoff[extra == 1] = _numbers(fields.take(starts[extra == 1] + order + 1), order)
    words = fields.take((starts[:, None] + np.arange(1, order + 1)).ravel())
    return _NgramBlock(words, _numbers(fields.take(starts), order), backoff)


def _numbers(fields: pa.Array, order: int) -> NDArray[np.float32]:
    try:
        numbers: NDArray[np.float32] = fields.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid as error:
        raise _FormatError(f"a {order}-gram has a bad number ({str(error)[:120]})") from None
    if not (numbers < np.inf).all():
        raise _FormatError(f"a {order}-gram has a score that is not a finite number")
    return np.maximum(numbers, np.float32(_IMPOSSIBLE_LOG10))


def _checking_count(
    blocks: Iterator[_NgramBlock], order: int, declared: int
) -> Iterator[_NgramBlock]:
    """Pass the blocks on, and then check their n-grams against the count in the header."""
    count = 0
    for block in blocks:
        count += len(block.log10)
        yield block
    if count != declared:
        cut = ", so it may be cut short" if count < declared else ""
        raise _FormatError(f"it declares {declared:,} {order}-grams and holds {count:,}{cut}")


class _TrieBuilder:
    """Builds the trie one order at a time, so that only one order is ever held unsorted."""

    def __init__(self, unigrams: list[_NgramBlock]) -> None:
        file_words = [word for block in unigrams for word in block.words.to_pylist()]
        if not file_words:
            raise _FormatError("it holds no words")
        log10 = np.concatenate([block.log10 for block in unigrams])
        backoff = np.concatenate([block.backoff for block in unigrams])
        if len(set(file_words)) < len(file_words):
            rows = _rows_without_repeats(file_words, log10, backoff)
            file_words, log10, backoff = [file_words[r] for r in rows], log10[rows], backoff[rows]
        # Some tools write <UNK>. Where both spellings occur, that one is an ordinary word.
        ids = {
            special.upper() if special not in file_words else special: index
            for index, special in enumerate(SPECIAL_WORDS)
        }
        for word in file_words:
            ids.setdefault(word, len(ids))
        self._file_words = pa.array(list(ids), pa.string())
        self._words = [*SPECIAL_WORDS, *list(ids)[len(SPECIAL_WORDS) :]]
        nodes = np.array([ids[word] + 1 for word in file_words])
        self._word = np.arange(-1, len(ids), dtype=np.int32)
        # A missing </s> scores 0, so ending a sentence is free. A missing <unk> or <s> is
        # impossible.
        self._log10 = np.zeros(len(self._word), np.float32)
        self._log10[1:3] = _IMPOSSIBLE_LOG10
        self._log10[nodes] = log10
        self._backoff = np.zeros(len(self._word), np.float32)
        self._backoff[nodes] = backoff
        self._shorter = np.zeros(len(self._word), np.int32)
        self._first_child = np.array([1, len(self._word)], np.int32)

    def add(self, order: int, blocks: Iterator[_NgramBlock]) -> None:
        keys, log10, backoff = [], [], []
        for block in blocks:
            keys.append(self._keys(block, order))
            log10.append(block.log10)
            backoff.append(block.backoff)
        sort_keys = _concatenate_and_free(keys)
        by_key = np.argsort(sort_keys)
        sort_keys = sort_keys[by_key]
        if (sort_keys[1:] == sort_keys[:-1]).any():
            raise _FormatError(f"it lists a {order}-gram twice")
        self._log10 = np.concatenate([self._log10, _concatenate_and_free(log10)[by_key]])
        self._backoff = np.concatenate([self._backoff, _concatenate_and_free(backoff)[by_key]])
        del by_key
        known_nodes, parents = len(self._word), len(self._first_child) - 1
        children = (
            np.searchsorted(sort_keys, np.arange(parents + 1, known_nodes + 1) << 32) + known_nodes
        )
        self._first_child = np.concatenate([self._first_child, children.astype(np.int32)])
        self._word = np.concatenate([self._word, sort_keys.astype(np.int32)])
        shorter = np.empty(len(sort_keys), np.int32)
        _find_backoff_nodes(self._word, self._first_child, self._shorter, sort_keys, shorter)
        self._shorter = np.concatenate([self._shorter, shorter])

    def _keys(self, block: _NgramBlock, order: int) -> NDArray[np.int64]:
        """Sort keys, with the parent node in the high 32 bits and the last word in the low 32."""
        ids = pc.index_in(block.words, value_set=self._file_words)
        if ids.null_count:
            word = block.words.filter(ids.is_null())[0].as_py()
            raise _FormatError(f"the word {word[:80]!r} is in a {order}-gram but is no 1-gram")
        rows = ids.to_numpy(zero_copy_only=False, writable=True).reshape(-1, order)
        parents = np.empty(len(rows), np.int64)
        _find_parents(self._word, self._first_child, rows, parents)
        if len(orphans := np.flatnonzero(parents < 0)):
            words = " ".join(self._words[word] for word in rows[orphans[0]])
            raise _FormatError(f"it holds {words!r} but not the n-gram without its last word")
        keys: NDArray[np.int64] = parents << 32 | rows[:, -1]
        return keys

    def finish(self, digest: str) -> NgramModel:
        backoff = self._backoff[: len(self._first_child) - 1].copy()
        trie = read_only_trie(self._word, self._log10, self._shorter, backoff, self._first_child)
        return NgramModel(self._words, trie, digest)


def _rows_without_repeats(
    words: list[str], log10: NDArray[np.float32], backoff: NDArray[np.float32]
) -> list[int]:
    """One row for each 1-gram: of a repeated word, the one with a real score.

    A popular recipe adds `</s>` as a copy of the line of `<s>`, even where the file has its own.
    """
    placeholders = {
        0.0,
        _IMPOSSIBLE_LOG10,
        *([log10[words.index("<s>")]] if "<s>" in words else ()),
    }
    kept: dict[str, int] = {}
    for row, word in enumerate(words):
        first = kept.setdefault(word, row)
        if first == row or (log10[first], backoff[first]) == (log10[row], backoff[row]):
            continue
        if word not in SPECIAL_WORDS or placeholders.isdisjoint(log10[[first, row]]):
            raise _FormatError(f"it lists the 1-gram {word[:80]!r} twice, with different scores")
        if log10[row] not in placeholders:
            kept[word] = row
    return sorted(kept.values())


def _concatenate_and_free(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate the arrays, and empty the list so that their memory is freed."""
    whole = np.concatenate(parts)
    parts.clear()
    return whole


@in_place
def _find_parents(
    word: NDArray[np.int32],
    first_child: NDArray[np.int32],
    rows: NDArray[np.int32],
    parents: NDArray[np.int64],
) -> None:
    """The node of each n-gram without its last word, or -1. `rows` is (n-grams, order) word ids."""
    for row in range(len(rows)):
        node = rows[row, 0] + 1
        for column in range(1, rows.shape[1] - 1):
            if node >= 0:
                node = find_child(word, first_child, node, rows[row, column] + 0)
        parents[row] = node


@in_place
def _find_backoff_nodes(
    word: NDArray[np.int32],
    first_child: NDArray[np.int32],
    shorter: NDArray[np.int32],
    keys: NDArray[np.int64],
    links: NDArray[np.int32],
) -> None:
    """The `NgramTrie.shorter` entry for each of the new n-grams."""
    for row in range(len(keys)):
        # A pruned model may lack the next shorter n-gram; the 1-gram is always there.
        context, found = keys[row] >> 32, -1
        while found < 0 and context != ROOT:
            context = shorter[context] + 0
            found = find_child(word, first_child, context, keys[row] & 0xFFFFFFFF)
        links[row] = found
