"""Matrix products on a CPU, outside autograd, by the library that is faster on this CPU.

PyTorch gives fp32 to MKL, which uses AVX-512 only on Intel's CPUs. On AMD's, oneDNN is faster.
"""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor


@cache
def _prefers_onednn() -> bool:
    try:
        is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    except OSError:
        return False
    has_operator = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return is_amd and has_operator and torch.backends.cpu.get_cpu_capability() == "AVX512"


@cache
def _has_bf16() -> bool:
    return "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def adds_in_place(a: Tensor) -> bool:
    """Whether `addmm_` into an fp32 tensor is as fast as `product`."""
    return a.dtype == torch.float32 and not _prefers_onednn()


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    # In bf16 PyTorch itself goes to oneDNN, but adds a bias in a pass of its own.
    if not _prefers_onednn() or (a.dtype != torch.float32 and (bias is None or not _has_bf16())):
        return a @ b if bias is None else torch.addmm(bias, a, b)
    # It is the operator that torch.compile emits. No public call reaches oneDNN in fp32.
    dense = b if b.is_contiguous() or b.T.is_contiguous() else b.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise(a, dense.T, bias, "none", [], "")
    return result


def products(a: Tensor, b: Tensor) -> Tensor:
    """As `torch.bmm`."""
    if not _prefers_onednn():
        return torch.bmm(a, b)
    result = a.new_empty(len(a), a.shape[1], b.shape[2])
    for left, right, place in zip(a, b, result, strict=True):
        place.copy_(product(left, right))
    return result
