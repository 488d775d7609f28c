"""An all-reduce through shared memory, for a small model's gradients on one machine's CPU ranks.

gloo sends them through sockets, which takes a seventh of such a model's step.
"""

import mmap
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from earsmith.parallel.shared_memory import shared_memory

MIN_BYTES_PER_RANK = 20_000
# Each rank reads every rank's values, so above this total gloo's ring moves fewer bytes.
MAX_TOTAL_BYTES = 128_000_000
_WATCH_SECONDS = 0.05


class SharedSum:
    """Each rank writes to its own slot and then adds up all the slots.

    Steps alternate between two sets of slots, so a fast rank cannot overwrite what a slow one is
    still reading, and a step needs only one barrier. A rank waits at it by watching the others'
    counters, since a core that sleeps may be slow to wake. A collective runs beside that, so
    that a lost rank is still noticed.
    """

    def __init__(self, memory: mmap.mmap, rank: int, ranks: int) -> None:
        self._counters = np.frombuffer(memory, np.int64, ranks)
        values = torch.frombuffer(memory, dtype=torch.float32, offset=_counter_bytes(ranks))
        self._slots, self._rank = list(values.view(2, ranks, -1)), rank

    def sum_(self, values: Tensor, start_barrier: Callable[[], Callable[[], object]]) -> None:
        """`start_barrier` returns at once, with a call that waits for the other ranks."""
        self._slots.reverse()
        slots = self._slots[0]
        slots[self._rank].copy_(values)
        wait, deadline = start_barrier(), time.monotonic() + _WATCH_SECONDS
        self._counters[self._rank] += 1
        while self._counters.min() < self._counters[self._rank]:
            if time.monotonic() > deadline:
                wait()
                break
            os.sched_yield()
        torch.add(slots[0], slots[1], out=values)
        for slot in slots[2:]:
            values += slot


def _counter_bytes(ranks: int) -> int:
    return 64 * ranks  # More than they need, so that the values begin on a cache line.


def shared_sum(
    count: int, rank: int, ranks: int, gather: Callable[[Any], list[Any]]
) -> SharedSum | None:
    """Set up a sum of `count` fp32 values. Every rank must call this.

    All get None if the size does not suit, or if any rank cannot map the memory.
    """
    if not MIN_BYTES_PER_RANK <= 4 * count <= MAX_TOTAL_BYTES / ranks:
        return None
    memory = shared_memory(_counter_bytes(ranks) + 2 * ranks * 4 * count, rank == 0, gather)
    is_shared = all(gather(memory is not None))
    return SharedSum(memory, rank, ranks) if memory and is_shared else None
