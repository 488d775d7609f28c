"""Writing a standard ARPA file. Arrow formats the lines, on every core."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earsmith.decoding.kneser_ney import EstimatedOrder, Int32Array
from earsmith.machine.cores import usable_cores
from earsmith.threads import ordered_map

_BLOCK_LINES = 200_000


def arpa_blocks(
    sizes: Sequence[int], orders: Iterable[EstimatedOrder], tokens: Int32Array, words: Sequence[str]
) -> Iterator[tuple[bytes, int]]:
    """Yield the file in blocks, each with the number of n-grams that it holds."""
    header = "".join(f"ngram {order}={size}\n" for order, size in enumerate(sizes, start=1))
    yield f"\\data\\\n{header}".encode(), 0
    word_array = pa.array(words, pa.string())
    for ngrams in orders:
        yield f"\n\\{ngrams.order}-grams:\n".encode(), 0
        starts = range(0, len(ngrams.kept), _BLOCK_LINES)
        yield from ordered_map(
            partial(_format_block, ngrams, tokens, word_array), starts, usable_cores()
        )
        del ngrams  # Free this order before the next one is estimated.
    yield b"\n\\end\\\n", 0


def _format_block(
    ngrams: EstimatedOrder, tokens: Int32Array, word_array: pa.Array, start: int
) -> tuple[bytes, int]:
    rows = np.flatnonzero(ngrams.kept[start : start + _BLOCK_LINES]) + start
    if not len(rows):
        return b"", 0
    position = ngrams.position[rows]
    ids = (
        [tokens[position + offset] for offset in range(ngrams.order)]
        if ngrams.order > 1
        else [rows]
    )
    fields = [
        pa.array(ngrams.log10[rows]).cast(pa.string()),
        pc.binary_join_element_wise(*map(word_array.take, ids), " "),
    ]
    if ngrams.backoff is not None:
        fields.append(pa.array(ngrams.backoff[rows]).cast(pa.string()))
    lines = pa.ListArray.from_arrays([0, len(rows)], pc.binary_join_element_wise(*fields, "\t"))
    return pc.binary_join(lines, "\n")[0].as_buffer().to_pybytes() + b"\n", len(rows)
