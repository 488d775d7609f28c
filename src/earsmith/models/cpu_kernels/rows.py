"""A batch's frames packed as the rows of one matrix."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.models.chunking import Chunking
from earsmith.models.cpu_kernels.arithmetic import Array

# oneDNN compiles a kernel for each shape that it meets, so rows are padded to a multiple of this.
ROW_MULTIPLE = 16
# The fused loops use one core, so with more threads than this PyTorch's operators are faster.
MAX_THREADS = 4


def suits(module: nn.Module, x: Tensor) -> bool:
    """Whether to use the fused kernels: in eager fp32 or bf16 training, on a few CPU threads."""
    if not module.training or x.device.type != "cpu" or torch.compiler.is_compiling():
        return False
    is_fp16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.float16
    return not is_fp16 and torch.get_num_threads() <= MAX_THREADS


@dataclass(frozen=True)
class Rows:
    """Clip c has the rows `bounds[c]` to `bounds[c + 1]`. Padding rows follow the last clip."""

    bounds: Array
    frame_indices: Tensor
    """Each row's index among the flattened frames of the padded batch."""
    shape: tuple[int, int]
    """(clips, frames) of the padded batch."""
    dtype: torch.dtype
    """The type that matrix products run in."""
    chunking: Chunking | None = None
    """What attention and convolutions see of a clip, if not all of it."""

    @classmethod
    def of(cls, frames: Tensor, count: int, chunking: Chunking | None = None) -> "Rows":
        frame_indices = np.flatnonzero(np.arange(count) < frames.numpy()[:, None])
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else torch.float32
        return cls(
            np.cumsum([0, *frames.tolist()]),
            torch.from_numpy(frame_indices),
            (len(frames), count),
            dtype,
            chunking,
        )

    def pack(self, x: Tensor) -> Tensor:
        padding = -len(self.frame_indices) % ROW_MULTIPLE
        packed = x.flatten(0, 1).index_select(0, self.frame_indices)
        return functional.pad(packed, (0, 0, 0, padding))

    def unpack(self, x: Tensor) -> Tensor:
        padded = x.new_zeros(self.shape[0] * self.shape[1], x.shape[1])
        padded.index_copy_(0, self.frame_indices, x[: len(self.frame_indices)])
        return padded.view(*self.shape, -1)
