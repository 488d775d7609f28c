"""Scalar arithmetic for the compiled loops. NumPy has no bf16, so bf16 is viewed as int16."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from earsmith.compiled import inlined, vectorised

Array = NDArray[Any]
F32 = np.float32
BF16 = np.int16
_INT, _FLOAT = ir.IntType(32), ir.FloatType()
_intrinsic: Any = intrinsic


def inlined_fastmath(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a small helper that is inlined into `vectorised` loops, with their fast-math options."""
    return inlined(function, fastmath=True, error_model="numpy")


def as_array(tensor: Tensor) -> Array:
    """A NumPy view of the tensor's memory."""
    # Autograd is off inside a Function, which is the only place where this is called.
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy()


def as_tensor(array: Array) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == BF16 else tensor


def _to_fp32(_: Any, stored: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if stored == numba.float32:
            return values[0]
        return builder.bitcast(builder.shl(builder.zext(values[0], _INT), _INT(16)), _FLOAT)

    return numba.float32(stored), emit


def _from_fp32(_: Any, like: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if like.dtype == numba.float32:
            return values[1]
        rounded = builder.add(builder.bitcast(values[1], _INT), _INT(0x8000))
        return builder.trunc(builder.lshr(rounded, _INT(16)), ir.IntType(16))

    return like.dtype(like, numba.float32), emit


def _from_bits(_: Any, bits: Any) -> Any:
    return numba.float32(numba.int32), lambda c, builder, s, values: builder.bitcast(
        *values, _FLOAT
    )


def _word_of(_: Any, low: Any, high: Any, high_mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if low == numba.float32:
            return builder.bitcast(values[0], _INT)
        upper = builder.and_(builder.shl(builder.zext(values[1], _INT), _INT(16)), values[2])
        return builder.or_(builder.zext(values[0], _INT), upper)

    return numba.uint32(low, high, numba.uint32), emit


def _larger(_: Any, a: Any, b: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_FLOAT, [_FLOAT, _FLOAT])
        maximum = builder.module.declare_intrinsic("llvm.maxnum", [_FLOAT], kind)
        return builder.call(maximum, values, fastmath=("fast",))

    return numba.float32(numba.float32, numba.float32), emit


# larger(a, b) is `max`. A loop that takes a running `max` in any other way is not vectorised.
larger = _intrinsic(_larger)
# word_of(low, high, high_mask) is the 32 bits of an fp32 `low`, or of two bf16 numbers.
word_of = _intrinsic(_word_of)
# to_fp32(element) reads an fp32 or bf16 element. from_fp32(like, value) rounds a value to the
# element type of the array `like`. from_bits(bits) reinterprets an int32 as fp32.
to_fp32, from_fp32, from_bits = map(_intrinsic, (_to_fp32, _from_fp32, _from_bits))


def cast(x: Array, dtype: DTypeLike) -> Array:
    """A C-contiguous array in fp32 or bf16. It is not copied if it has that type already."""
    if x.dtype == dtype:
        return x
    convert(x.reshape(-1), (converted := np.empty(x.shape, dtype)).reshape(-1))
    return converted


@vectorised
def convert(values: Array, stored: Array) -> None:
    for i in range(len(values)):
        stored[i] = from_fp32(stored, to_fp32(values[i]))


@inlined_fastmath
def exp(x: np.float32) -> Any:
    """A power of two times a polynomial, accurate to 3e-7. libm's exp would not be vectorised."""
    x = x if x > F32(-87) else F32(-87)
    scaled = (x if x < F32(87) else F32(87)) * F32(1.442695041)
    exponent = np.rint(scaled)
    r = (scaled - exponent) * F32(0.6931471806)
    tail = F32(1 / 6) + r * (F32(1 / 24) + r * (F32(1 / 120) + r * F32(1 / 720)))
    power = from_bits(np.int32((np.int32(exponent) + 127) << 23))
    return (F32(1) + r * (F32(1) + r * (F32(0.5) + r * tail))) * power


@inlined_fastmath
def log1p(x: np.float32) -> Any:
    """log(1 + x) for x from 0 to 1, by the series of 2 atanh(x / (2 + x)). Accurate to 2e-7."""
    z = x / (F32(2) + x)
    s = z * z
    tail = F32(2 / 7) + s * (F32(2 / 9) + s * F32(2 / 11))
    return z * (F32(2) + s * (F32(2 / 3) + s * (F32(2 / 5) + s * tail)))


@inlined_fastmath
def sigmoid(x: np.float32) -> Any:
    return F32(1) / (F32(1) + exp(-x))


@inlined_fastmath
def random_bits(seed: int, index: int) -> Any:
    """A 24-bit hash of the arguments, so that a backward pass can rebuild the dropout mask."""
    bits = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1) + np.uint32(seed))
    bits = np.uint32((bits ^ np.uint32(bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ np.uint32(bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.int32(bits >> np.uint32(8))
