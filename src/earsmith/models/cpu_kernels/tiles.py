"""The innermost loop of a matrix product, which keeps a tile of sums in vector registers.

It works on 32-bit words. A word is one fp32 number, or two bf16 numbers that are neighbours along
the summed axis, which is how AVX-512 multiplies bf16. numba cannot hold a tile in registers by
itself, so the loop is written in LLVM's portable vector instructions.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

# The right operand is packed in panels of this many columns.
PANEL = 32
_HALF, _WORD, _INDEX = map(ir.IntType, (16, 32, 64))


class _Emitter:
    def __init__(self, context: Any, builder: Any) -> None:
        features = context.codegen().magic_tuple()[2].split(",")
        self.builder, self.has_bf16 = builder, "+avx512bf16" in features
        # A tile is two vectors wide, and as high as the registers allow.
        self.lanes, self.height = (16, 12) if "+avx512f" in features else (8, 6)
        self.floats = ir.VectorType(ir.FloatType(), self.lanes)
        self.words = ir.VectorType(_WORD, self.lanes)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}")
        return self.builder.call(function, values)

    def at(self, array: Any, element: Any, offset: Any) -> Any:
        start = self.builder.bitcast(array.data, element.as_pointer())
        return self.builder.gep(start, [offset])

    def spread(self, word: Any) -> Any:
        first = self.builder.insert_element(self.words(None), word, _WORD(0))
        return self.builder.shuffle_vector(first, first, self.words(None))

    def clamped(self, row: Any, array: Any) -> Any:
        last = self.builder.sub(self.builder.extract_value(array.shape, 0), _INDEX(1))
        return self.call("smin.i64", _INDEX, row, last)

    def place(self, array: Any, kind: Any, row: Any, column: Any) -> tuple[Any, Any]:
        """A pointer to a vector of a matrix, and which of its lanes lie within the row."""
        builder, width = self.builder, self.builder.extract_value(array.shape, 1)
        offset = builder.add(builder.mul(self.clamped(row, array), width), column)
        left = self.spread(builder.trunc(builder.sub(width, column), _WORD))
        within = builder.icmp_signed("<", self.words(list(range(self.lanes))), left)
        return builder.bitcast(self.at(array, kind.element, offset), kind.as_pointer()), within

    def load(self, array: Any, row: Any, column: Any) -> Any:
        pointer, within = self.place(array, self.floats, row, column)
        name = f"masked.load.v{self.lanes}f32.p0"
        return self.call(name, self.floats, pointer, _WORD(4), within, self.floats(None))

    def store(self, value: Any, array: Any, is_bf16: bool, row: Any, column: Any) -> None:
        builder = self.builder
        if is_bf16:
            rounded = builder.add(builder.bitcast(value, self.words), self.words(0x8000))
            halves = ir.VectorType(_HALF, self.lanes)
            value = builder.trunc(builder.lshr(rounded, self.words(16)), halves)
        pointer, within = self.place(array, value.type, row, column)
        name = f"masked.store.v{self.lanes}{'i16' if is_bf16 else 'f32'}.p0"
        self.call(name, ir.VoidType(), value, pointer, _WORD(2), within)

    def multiply_add(self, total: Any, a: Any, b: Any, is_bf16: bool) -> Any:
        builder, pairs = self.builder, [(a, b)]
        if is_bf16 and self.has_bf16:
            return self.call("x86.avx512bf16.dpbf16ps.512", self.floats, total, a, b)
        if is_bf16:
            low = [builder.shl(word, self.words(16)) for word in (a, b)]
            high = [builder.and_(word, self.words(-0x10000)) for word in (a, b)]
            pairs = [(low[0], low[1]), (high[0], high[1])]
        for pair in pairs:
            factors = (builder.bitcast(word, self.floats) for word in pair)
            total = self.call(f"fmuladd.v{self.lanes}f32", self.floats, *factors, total)
        return total


def _multiply_panel(
    _: Any, a: Any, layout: Any, panel: Any, start: Any, c: Any, rows: Any, column: Any
) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emitter, add, mul = _Emitter(context, builder), builder.add, builder.mul
        left, right, initial, result = (
            context.make_array(signature.args[at])(context, builder, values[at])
            for at in (0, 2, 3, 4)
        )
        panel_stride, row_stride, word_stride = cgutils.unpack_tuple(builder, values[1])
        first_row, end_row = cgutils.unpack_tuple(builder, values[5])
        lanes, height = emitter.lanes, emitter.height
        sums = [
            [cgutils.alloca_once(builder, emitter.floats) for _ in range(2)] for _ in range(height)
        ]

        def row_start(row: Any) -> Any:
            group, within = builder.udiv(row, _INDEX(PANEL)), builder.urem(row, _INDEX(PANEL))
            return add(mul(group, panel_stride), mul(within, row_stride))

        def tile(top: Any, offset: int) -> None:
            # Rows past the end repeat the last row, and store the same sums again.
            own = [emitter.clamped(add(top, _INDEX(at)), result) for at in range(height)]
            starts, shifts = list(map(row_start, own)), (_INDEX(offset), _INDEX(offset + lanes))
            cells = [
                (total, row, add(values[6], shift))
                for row, totals in zip(own, sums, strict=True)
                for total, shift in zip(totals, shifts, strict=True)
            ]
            for total, row, at in cells:
                builder.store(emitter.load(initial, row, at), total)
            with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as words:
                line, along = mul(words.index, _INDEX(PANEL)), mul(words.index, word_stride)
                pointers = (emitter.at(right, _WORD, add(line, shift)) for shift in shifts)
                vectors = [
                    builder.load(builder.bitcast(one, emitter.words.as_pointer()), align=4)
                    for one in pointers
                ]
                for begin, totals in zip(starts, sums, strict=True):
                    word = emitter.spread(builder.load(emitter.at(left, _WORD, add(begin, along))))
                    for total, vector in zip(totals, vectors, strict=True):
                        so_far, is_bf16 = builder.load(total), a.dtype == numba.int16
                        builder.store(emitter.multiply_add(so_far, word, vector, is_bf16), total)
            for total, row, at in cells:
                emitter.store(builder.load(total), result, c.dtype == numba.int16, row, at)

        with cgutils.for_range_slice(builder, first_row, end_row, _INDEX(height)) as (top, _):
            for offset in range(0, PANEL, 2 * lanes):
                tile(top, offset)

    return numba.void(a, layout, panel, start, c, rows, column), emit


# multiply_panel(a, layout, panel, start, c, (first, end), column) sets these rows of `c`, in the
# PANEL columns from `column`, to `start + a @ panel`. `start` is fp32, with one row or with all.
# With `layout` as (panel stride, row stride, word stride), word p of row i of `a` is at
# i // PANEL * panel stride + i % PANEL * row stride + p * word stride.
# Unless the rows reach the end of `c`, their number must be a multiple of ROW_MULTIPLE.
multiply_panel: Any = intrinsic(_multiply_panel)
ROW_MULTIPLE = 24
