"""Arithmetic for compiled loops. NumPy has no bf16, so such a tensor is seen as int16."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
F = np.float32
_INT, _FLOAT = ir.IntType(32), ir.FloatType()
_intrinsic: Any = intrinsic


def part(function: Callable[..., Any]) -> Callable[..., Any]:
    """A small part of a vectorised loop."""
    return cast(
        Callable[..., Any],
        numba.njit(function, forceinline=True, fastmath=True, error_model="numpy"),
    )


def array(tensor: Tensor) -> Array:
    """The same memory."""
    # Autograd is off inside a Function, which is the only place where this is called.
    return (tensor.view(torch.int16) if tensor.dtype is torch.bfloat16 else tensor).numpy()


def _widen(_: Any, stored: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if stored == numba.float32:
            return values[0]
        return builder.bitcast(builder.shl(builder.zext(values[0], _INT), _INT(16)), _FLOAT)

    return numba.float32(stored), emit


def _narrow(_: Any, like: Any, value: Any) -> Any:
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


# An element as fp32; and fp32 as an element of the array `like`.
widen, narrow, from_bits = map(_intrinsic, (_widen, _narrow, _from_bits))


@part
def exp(x: np.float32) -> Any:
    """To 3e-7, by a power of two and a polynomial. The C library's would not be vectorised."""
    x = x if x > F(-87) else F(-87)
    scaled = (x if x < F(87) else F(87)) * F(1.442695041)
    whole = np.rint(scaled)
    r = (scaled - whole) * F(0.6931471806)
    tail = F(1 / 6) + r * (F(1 / 24) + r * (F(1 / 120) + r * F(1 / 720)))
    power = from_bits(np.int32((np.int32(whole) + 127) << 23))
    return (F(1) + r * (F(1) + r * (F(0.5) + r * tail))) * power


@part
def sigmoid(x: np.float32) -> Any:
    return F(1) / (F(1) + exp(-x))


@part
def draw(seed: int, place: int) -> Any:
    """24 random bits that depend on nothing else, so that a backward pass can draw them again."""
    bits = np.uint32(np.uint32(place) * np.uint32(0x9E3779B1) + np.uint32(seed))
    bits = np.uint32((bits ^ np.uint32(bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    bits = np.uint32((bits ^ np.uint32(bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.int32(bits >> np.uint32(8))
