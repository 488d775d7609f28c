"""Scalar arithmetic for the compiled loops. NumPy has no bf16, so bf16 is viewed as int16."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

from earsmith.compiled import inlined

Array = NDArray[Any]
F32 = np.float32
_INT, _FLOAT = ir.IntType(32), ir.FloatType()
_intrinsic: Any = intrinsic


def inlined_fastmath(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a small helper that is inlined into `vectorised` loops, with their fast-math options."""
    return inlined(function, fastmath=True, error_model="numpy")


def as_array(tensor: Tensor) -> Array:
    """A NumPy view of the tensor's memory."""
    # Autograd is off inside a Function, which is the only place where this is called.
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy()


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


# to_fp32(element) reads an fp32 or bf16 element. from_fp32(like, value) rounds a value to the
# element type of the array `like`. from_bits(bits) reinterprets an int32 as fp32.
to_fp32, from_fp32, from_bits = map(_intrinsic, (_to_fp32, _from_fp32, _from_bits))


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
def sigmoid(x: np.float32) -> Any:
    return F32(1) / (F32(1) + exp(-x))


@inlined_fastmath
def random_bits(seed: int, index: int) -> Any:
    """A 24-bit hash of the arguments, so that a backward pass can rebuild the dropout mask."""
    bits = np.uint32(np.uint32(index) * np.uint32(0x9E3779B1) + np.uint32(seed))
    bits = np.uint32((bits ^ np.uint32(bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ np.uint32(bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.int32(bits >> np.uint32(8))
