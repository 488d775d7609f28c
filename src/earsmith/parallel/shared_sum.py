"""Summing a small model's gradients through memory, among CPU ranks of one machine.

gloo sends them through sockets, which takes a seventh of such a model's step.
"""

import mmap
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor

# Each rank reads every rank's values. Past this in all, gloo's ring moves fewer bytes.
LEAST_BYTES, MOST_BYTES = 20_000, 128_000_000


class SharedSum:
    """Two sets of slots take turns, so that a step needs only one barrier."""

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
    """For `count` fp32 values. Every rank calls this, and gets None unless all can share memory.

    The memory has no name, so it needs no /dev/shm and cannot be left behind.
    """
    size, offer, memory = 2 * ranks * 4 * count, None, None
    if not LEAST_BYTES <= 4 * count <= MOST_BYTES / ranks:
        return None
    with ExitStack() as stack:
        with suppress(AttributeError, OSError):
            if rank == 0:
                descriptor = os.memfd_create(name := f"earsmith-{os.urandom(16).hex()}")
                stack.callback(os.close, descriptor)
                os.posix_fallocate(descriptor, 0, size)
                offer = f"/proc/{os.getpid()}/fd/{descriptor}", name
        offer = gather(offer)[0]
        with suppress(OSError):
            # In another container, that path is another process's.
            if offer and offer[1] in os.readlink(offer[0]):  # noqa: PTH115
                memory = mmap.mmap(stack.enter_context(open(offer[0], "r+b")).fileno(), size)  # noqa: PTH123
        is_shared = all(gather(memory is not None))
    return SharedSum(memory, rank, ranks) if memory and is_shared else None
