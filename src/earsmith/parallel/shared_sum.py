"""An all-reduce through shared memory, for a small model's gradients on one machine's CPU ranks.

gloo sends them through sockets, which takes a seventh of such a model's step.
"""

import mmap
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from earsmith.parallel.shared_memory import shared_memory

MIN_BYTES_PER_RANK = 20_000
# Each rank reads every rank's values, so above this total gloo's ring moves fewer bytes.
MAX_TOTAL_BYTES = 128_000_000


class SharedSum:
    """Each rank writes to its own slot and then adds up all the slots.

    Steps alternate between two sets of slots, so a fast rank cannot overwrite what a slow one is
    still reading, and a step needs only one barrier.
    """

    def __init__(self, memory: mmap.mmap, rank: int, ranks: int) -> None:
        self._slots = list(torch.frombuffer(memory, dtype=torch.float32).view(2, ranks, -1))
        self._rank = rank

    def sum_(self, values: Tensor, barrier: Callable[[], None]) -> None:
        self._slots.reverse()
        slots = self._slots[0]
        slots[self._rank].copy_(values)
        barrier()
        torch.add(slots[0], slots[1], out=values)
        for slot in slots[2:]:
            values += slot


def shared_sum(
    count: int, rank: int, ranks: int, gather: Callable[[Any], list[Any]]
) -> SharedSum | None:
    """Set up a sum of `count` fp32 values. Every rank must call this.

    All get None if the size does not suit, or if any rank cannot map the memory.
    """
    if not MIN_BYTES_PER_RANK <= 4 * count <= MAX_TOTAL_BYTES / ranks:
        return None
    memory = shared_memory(2 * ranks * 4 * count, rank == 0, gather)
    is_shared = all(gather(memory is not None))
    return SharedSum(memory, rank, ranks) if memory and is_shared else None
