"""Writing standard ARPA, with the lines put together by Arrow on every core."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.decoding.kneser_ney import Ids, Level
from earsmith.machine.cores import usable_cores
from earsmith.threads import ordered_map

_BLOCK_LINES = 200_000


def arpa_blocks(
    sizes: Sequence[int], levels: Iterable[Level], tokens: Ids, words: Sequence[str]
) -> Iterator[tuple[bytes, int]]:
    """The file in pieces, each with the number of n-grams in it."""
    header = "".join(f"ngram {order}={size}\n" for order, size in enumerate(sizes, start=1))
    yield f"\\data\\\n{header}".encode(), 0
    spelt = pa.array(words, pa.string())
    for level in levels:
        yield f"\n\\{level.order}-grams:\n".encode(), 0
        starts = range(0, len(level.kept), _BLOCK_LINES)
        yield from ordered_map(partial(_lines, level, tokens, spelt), starts, usable_cores())
        del level  # Or it would stay in memory while the next is estimated.
    yield b"\n\\end\\\n", 0


def _lines(level: Level, tokens: Ids, spelt: pa.Array, start: int) -> tuple[bytes, int]:
    rows = np.flatnonzero(level.kept[start : start + _BLOCK_LINES]) + start
    if not len(rows):
        return b"", 0
    position = level.position[rows]
    ids = [tokens[position + at] for at in range(level.order)] if level.order > 1 else [rows]
    fields = [
        pa.array(level.log10[rows]).cast(pa.string()),
        pc.binary_join_element_wise(*map(spelt.take, ids), " "),
    ]
    if level.backoff is not None:
        fields.append(pa.array(level.backoff[rows]).cast(pa.string()))
    lines = pa.ListArray.from_arrays([0, len(rows)], pc.binary_join_element_wise(*fields, "\t"))
    return pc.binary_join(lines, "\n")[0].as_buffer().to_pybytes() + b"\n", len(rows)
