"""Matrix products on one core, for the small matrices of a small model.

A library's call prepares for each shape anew, which takes as long as such a product itself. These
loops prepare nothing, and other compiled loops can call them. All arrays are C-contiguous, in fp32
or bf16. In bf16 a row of the left operand must have an even length.
"""

import numpy as np

from earsmith.compiled import compiled
from earsmith.models.cpu_kernels.arithmetic import Array, word_of
from earsmith.models.cpu_kernels.tiles import PANEL, ROW_MULTIPLE, multiply_panel

# So many rows of the left operand stay in the second-level cache while each panel passes them,
# and so many words of a panel stay in the first.
_BLOCK_ROWS, _BLOCK_WORDS = 4 * ROW_MULTIPLE, 192


@compiled
def pack(b: Array) -> Array:
    """A (depth, columns) matrix as words, in (panels, words, PANEL)."""
    per_word, columns = 4 // b.itemsize, b.shape[1]
    packed = np.empty((-(-columns // PANEL), -(-len(b) // per_word), PANEL), np.uint32)
    packed[-1] = 0
    for word in range(packed.shape[1]):
        low, high = word * per_word, min(word * per_word + 1, len(b) - 1)
        high_mask = np.uint32(0xFFFF0000 if high > low else 0)
        for panel in range(len(packed)):
            for i in range(min(PANEL, columns - panel * PANEL)):
                column = np.uintp(panel * PANEL + i)
                packed[panel, word, i] = word_of(b[low, column], b[high, column], high_mask)
    return packed


@compiled
def pack_transposed(b: Array) -> Array:
    """`pack(b.T)`."""
    words = b.view(np.uint32)
    packed = np.empty((-(-len(b) // PANEL), words.shape[1], PANEL), np.uint32)
    packed[-1] = 0
    for column in range(len(b)):
        panel, at = np.uintp(column // PANEL), np.uintp(column % PANEL)
        for word in range(words.shape[1]):
            packed[panel, word, at] = words[column, word]
    return packed


@compiled
def multiply(a: Array, packed: Array, bias: Array, c: Array) -> None:
    """`c = a @ b + bias`, given `pack(b)` and a (1, columns) fp32 bias."""
    layout = PANEL * packed.shape[1], packed.shape[1], 1
    for first in range(0, len(c), _BLOCK_ROWS):
        rows = first, min(first + _BLOCK_ROWS, len(c))
        for panel in range(len(packed)):
            multiply_panel(a, layout, packed[panel], bias, c, rows, panel * PANEL)


@compiled
def add_transposed_product(a: Array, b: Array, c: Array) -> None:
    """`c += a.T @ b`, for `c` in fp32."""
    depth = _BLOCK_WORDS * 4 // a.itemsize
    for first in range(0, len(a), depth):
        left, right = pack(a[first : first + depth]), pack(b[first : first + depth])
        layout, numbers = (PANEL * left.shape[1], 1, PANEL), left.view(a.dtype)
        for panel in range(len(right)):
            multiply_panel(numbers, layout, right[panel], c, c, (0, len(c)), panel * PANEL)
