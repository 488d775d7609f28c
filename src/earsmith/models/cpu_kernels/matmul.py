"""Matrix products on a CPU, outside autograd, by the library that is faster on this CPU.

PyTorch sends fp32 products to MKL, which uses AVX-512 only on Intel's CPUs. oneDNN uses it on
AMD's too, and PyTorch sends convolutions to oneDNN, so there a product runs as a 1x1 convolution.
"""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

# With fewer rows, a product is bound by reading its weights, in any library.
ONEDNN_ROWS = 8
# Up to this many rows, MKL on AMD is two or three times as fast with the weights on the left.
FEW_ROWS = 32


@cache
def _cpu_info() -> str:
    try:
        return Path("/proc/cpuinfo").read_text()
    except OSError:
        return ""


@cache
def _prefers_onednn() -> bool:
    return (
        "AuthenticAMD" in _cpu_info()
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
    )


@cache
def _has_bf16() -> bool:
    return "avx512_bf16" in _cpu_info()


def prefers_own_loops(is_fp32: bool) -> bool:
    """Whether `packed.py` beats the libraries: on one thread of x86, except against Intel's AMX."""
    return torch.get_num_threads() == 1 and _suits_own_loops(is_fp32)


@cache
def _suits_own_loops(is_fp32: bool) -> bool:
    return "avx2" in _cpu_info() and (is_fp32 or "amx_bf16" not in _cpu_info())


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """`a @ b + bias`, for `a` of (rows, inputs), `b` of (inputs, outputs), `bias` of (outputs,)."""
    if _prefers_onednn() and _convolution_is_faster(a, b, bias):
        return _as_convolution(a, b, bias)
    return a @ b if bias is None else torch.addmm(bias, a, b)


def _convolution_is_faster(a: Tensor, b: Tensor, bias: Tensor | None) -> bool:
    # A convolution has to copy a transposed `a`, and always repacks `b` as its kernel. That costs
    # more than AVX-512 gains, unless `a` is contiguous and has enough rows to pay for the kernel.
    if not a.is_contiguous() or len(a) < b.shape[1] // 2:
        return False
    # In bf16 PyTorch uses oneDNN anyway, but adds the bias in a separate pass.
    return a.dtype == torch.float32 or (bias is not None and _has_bf16())


def _as_convolution(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    """The rows of `a` are the pixels of a channels-last image that is one pixel high."""
    image, kernel = a[None, None].permute(0, 3, 1, 2), b.T[:, :, None, None]
    # On one thread PyTorch sends a 1x1 convolution to MKL unless it has a stride. A stride along
    # a height of one changes nothing else.
    return functional.conv2d(image, kernel, bias, stride=(2, 1)).permute(0, 2, 3, 1)[0, 0]


def weights_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`functional.linear` in fp32, for weights so large that a convolution's repacking is slow."""
    if _prefers_onednn() and x.numel() >= ONEDNN_ROWS * x.shape[-1]:
        return functional.linear(x.to_mkldnn(), weight, bias).to_dense()
    if x.dim() == 2 and len(x) <= FEW_ROWS and "AuthenticAMD" in _cpu_info():
        found = (weight @ x.T).T.contiguous()
        return found if bias is None else found + bias
    return functional.linear(x, weight, bias)
