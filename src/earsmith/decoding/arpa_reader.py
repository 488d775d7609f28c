"""Reading the ARPA files of any tool, plain or compressed, a block of lines at a time."""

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

from earsmith.compiled import compiled
from earsmith.corpora.text_files import text_blocks
from earsmith.decoding.ngrams import (
    MAX_NGRAMS,
    ROOT,
    SPECIAL_WORDS,
    NgramModel,
    child,
    frozen_tree,
)
from earsmith.errors import UserError

_DATA = re.compile(r"^[ \t]*\\data\\[ \t]*$", re.MULTILINE)
_HEADING = re.compile(r"[ \t]*\\(?:(\d{1,2})-grams:|end\\)[ \t]*$", re.MULTILINE)
_COUNT = re.compile(r"^[ \t]*ngram[ \t]+(\d{1,2})[ \t]*=[ \t]*(\d{1,18})[ \t]*$", re.MULTILINE)
_HEADER, _END = 0, -1
_NEVER = -99.0
_FIX = "Fetch or build the file again; `earsmith lm` builds one from text."


@dataclass(frozen=True)
class _Lines:
    """Parsed lines of one order. `words` holds `order` words a line."""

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
    builder, declared, done = None, {}, 0
    for order, pieces in groupby(_sections(path), key=lambda piece: piece[0]):
        texts = (text for _, text in pieces)
        if order == _HEADER:
            declared = {int(n): int(count) for text in texts for n, count in _COUNT.findall(text)}
            if sum(declared.values()) > MAX_NGRAMS - len(SPECIAL_WORDS):
                raise UserError(f"{path} has over {MAX_NGRAMS:,} n-grams. Use a pruned model.")
            continue
        if order == _END:
            if builder is None or any(n > done and count for n, count in declared.items()):
                raise _FormatError(f"it has no section of {done + 1}-grams")
            return builder.finish(digest)
        if order != done + 1 or order not in declared:
            raise _FormatError(f"its header does not lead to the section of {order}-grams")
        lines = _counted((_parse(text, order) for text in texts), order, declared[order])
        if builder is None:
            builder = _Builder(list(lines))
        else:
            builder.add(order, lines)
        done = order
    raise _FormatError("it is cut short, with no \\end\\ line")


def _sections(path: Path) -> Iterator[tuple[int, str]]:
    """Text with the order of its section. The prose before the \\data\\ line is left out."""
    blocks = text_blocks(path)
    # Prose is short, and a large text given in place of a model need not be read to its end.
    first = next(blocks, "")
    start = _DATA.search(first)
    if start is None:
        raise UserError(
            f"{path} is not an ARPA language model: it has no \\data\\ line. If it is text, build "
            "a model from it with: earsmith lm TEXT -o FILE.arpa"
        )
    order = _HEADER
    for block in chain([first[start.end() :]], blocks):
        taken, slash = 0, block.find("\\")
        while slash >= 0:
            if heading := _HEADING.match(block, block.rfind("\n", 0, slash) + 1):
                yield order, block[taken : heading.start()]
                order, taken = int(heading[1] or _END), heading.end()
            line_end = block.find("\n", slash)
            slash = block.find("\\", line_end) if line_end >= 0 else -1
        yield order, block[taken:]


def _parse(text: str, order: int) -> _Lines:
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
    return _Lines(words, _numbers(fields.take(starts), order), backoff)


def _numbers(fields: pa.Array, order: int) -> NDArray[np.float32]:
    try:
        numbers: NDArray[np.float32] = fields.cast(pa.float32()).to_numpy()
    except pa.ArrowInvalid as error:
        raise _FormatError(f"a {order}-gram has a bad number ({str(error)[:120]})") from None
    if not (numbers < np.inf).all():
        raise _FormatError(f"a {order}-gram has a score that is not a finite number")
    return np.maximum(numbers, np.float32(_NEVER))


def _counted(blocks: Iterator[_Lines], order: int, declared: int) -> Iterator[_Lines]:
    count = 0
    for block in blocks:
        count += len(block.log10)
        yield block
    if count != declared:
        cut = ", so it may be cut short" if count < declared else ""
        raise _FormatError(f"it declares {declared:,} {order}-grams and holds {count:,}{cut}")


class _Builder:
    """Grows the tree an order at a time, so that only one order is ever held unsorted."""

    def __init__(self, unigrams: list[_Lines]) -> None:
        spelt = [word for block in unigrams for word in block.words.to_pylist()]
        if not spelt:
            raise _FormatError("it holds no words")
        if len(set(spelt)) < len(spelt):
            raise _FormatError("it lists a 1-gram twice")
        # Some tools write <UNK>. Where both spellings occur, that one is an ordinary word.
        ids = {
            special.upper() if special not in spelt else special: index
            for index, special in enumerate(SPECIAL_WORDS)
        }
        for word in spelt:
            ids.setdefault(word, len(ids))
        self._spelt = pa.array(list(ids), pa.string())
        self._words = [*SPECIAL_WORDS, *list(ids)[len(SPECIAL_WORDS) :]]
        nodes = np.array([ids[word] + 1 for word in spelt])
        self._word = np.arange(-1, len(ids), dtype=np.int32)
        # A model with no </s> has no view on where a sentence ends.
        self._log10 = np.zeros(len(self._word), np.float32)
        self._log10[1:3] = _NEVER
        self._log10[nodes] = np.concatenate([block.log10 for block in unigrams])
        self._backoff = np.zeros(len(self._word), np.float32)
        self._backoff[nodes] = np.concatenate([block.backoff for block in unigrams])
        self._shorter = np.zeros(len(self._word), np.int32)
        self._first_child = np.array([1, len(self._word)], np.int32)

    def add(self, order: int, blocks: Iterator[_Lines]) -> None:
        keys, log10, backoff = [], [], []
        for block in blocks:
            keys.append(self._keys(block, order))
            log10.append(block.log10)
            backoff.append(block.backoff)
        key = _joined(keys)
        by_key = np.argsort(key)
        key = key[by_key]
        if (key[1:] == key[:-1]).any():
            raise _FormatError(f"it lists a {order}-gram twice")
        self._log10 = np.concatenate([self._log10, _joined(log10)[by_key]])
        self._backoff = np.concatenate([self._backoff, _joined(backoff)[by_key]])
        del by_key
        known, parents = len(self._word), len(self._first_child) - 1
        children = np.searchsorted(key, np.arange(parents + 1, known + 1) << 32) + known
        self._first_child = np.concatenate([self._first_child, children.astype(np.int32)])
        self._word = np.concatenate([self._word, key.astype(np.int32)])
        shorter = _links(self._word, self._first_child, self._shorter, key)
        self._shorter = np.concatenate([self._shorter, shorter])

    def _keys(self, block: _Lines, order: int) -> NDArray[np.int64]:
        """Each n-gram's parent in the high half, and its last word in the low half."""
        ids = pc.index_in(block.words, value_set=self._spelt)
        if ids.null_count:
            word = block.words.filter(ids.is_null())[0].as_py()
            raise _FormatError(f"the word {word[:80]!r} is in a {order}-gram but is no 1-gram")
        rows = ids.to_numpy(zero_copy_only=False, writable=True).reshape(-1, order)
        parents = _parents(self._word, self._first_child, rows)
        if len(orphans := np.flatnonzero(parents < 0)):
            words = " ".join(self._words[word] for word in rows[orphans[0]])
            raise _FormatError(f"it holds {words!r} but not the n-gram without its last word")
        keys: NDArray[np.int64] = parents << 32 | rows[:, -1]
        return keys

    def finish(self, digest: str) -> NgramModel:
        backoff = self._backoff[: len(self._first_child) - 1].copy()
        tree = frozen_tree(self._word, self._log10, self._shorter, backoff, self._first_child)
        return NgramModel(self._words, tree, digest)


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate, and let go of the parts."""
    whole = np.concatenate(parts)
    parts.clear()
    return whole


@compiled
def _parents(
    word: NDArray[np.int32], first_child: NDArray[np.int32], rows: NDArray[np.int32]
) -> NDArray[np.int64]:
    parents = np.empty(len(rows), np.int64)
    for row in range(len(rows)):
        node = int(rows[row, 0] + 1)
        for column in range(1, rows.shape[1] - 1):
            if node >= 0:
                node = child(word, first_child, node, rows[row, column] + 0)
        parents[row] = node
    return parents


@compiled
def _links(
    word: NDArray[np.int32],
    first_child: NDArray[np.int32],
    shorter: NDArray[np.int32],
    keys: NDArray[np.int64],
) -> NDArray[np.int32]:
    links = np.empty(len(keys), np.int32)
    for row in range(len(keys)):
        # A pruned model may lack the next shorter n-gram; the 1-gram is always there.
        context, found = keys[row] >> 32, -1
        while found < 0 and context != ROOT:
            context = shorter[context]
            found = child(word, first_child, context, keys[row] & 0xFFFFFFFF)
        links[row] = found
    return links
