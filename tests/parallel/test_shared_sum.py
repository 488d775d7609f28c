import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from earsmith.parallel.shared_sum import shared_sum

RANKS, COUNT = 3, 10_000


def on_every_rank(work):
    barrier, values = threading.Barrier(RANKS, timeout=60), [None] * RANKS
    started = [0] * RANKS

    def run(rank):
        def start_barrier():
            started[rank] += 1

            def wait():
                while min(started) < started[rank]:
                    time.sleep(0.001)

            return wait

        def gather(value):
            values[rank] = value
            barrier.wait()
            found = list(values)
            barrier.wait()
            return found

        return work(rank, shared_sum(COUNT, rank, RANKS, gather), start_barrier)

    with ThreadPoolExecutor(RANKS) as pool:
        return list(pool.map(run, range(RANKS)))


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="needs Linux")
def test_every_rank_gets_each_steps_own_sum():
    def work(rank, shared, barrier):
        sums = [torch.full((COUNT,), 10.0 * step + rank) for step in range(50)]
        for step, values in enumerate(sums):
            time.sleep(0.1 * (step == 10 * rank))  # The others stop watching, and wait.
            shared.sum_(values, barrier)
        return [values.unique().tolist() for values in sums]

    assert on_every_rank(work) == [[[30.0 * step + 3] for step in range(50)]] * RANKS


def test_if_one_rank_cannot_reach_the_memory_none_uses_it(monkeypatch):
    links, readlink = iter(["/another/file"]), os.readlink
    monkeypatch.setattr(os, "readlink", lambda path: next(links, None) or readlink(path))
    assert on_every_rank(lambda _rank, shared, _barrier: shared) == [None] * RANKS
