import threading
from types import SimpleNamespace

import numpy as np
import pytest

from earsmith.serving.batcher import Batcher


def test_waiting_clips_share_a_batch_by_decoder_and_a_fault_fails_only_its_own():
    batches, has_begun, may_end = [], threading.Event(), threading.Event()

    def recognise(clips):
        has_begun.set()
        may_end.wait()
        batches.append(sorted(names := [int(clip[0]) for clip in clips]))
        return [12 // name for name in names]

    one, other = (
        SimpleNamespace(recognise=recognise, pads_to_window=False, packs_batches=False)
        for _ in range(2)
    )
    batcher = Batcher(1, lambda _: None)
    first = batcher.submit(one, np.full(99, 1), True)
    has_begun.wait()
    asked = (one, 2), (other, 3), (one, 0), (one, 6), (other, 4)
    two, three, zero, left, four = (batcher.submit(r, np.full(99, n), True) for r, n in asked)
    left.cancel()
    may_end.set()
    assert [job.result(60) for job in (first, two, three, four)] == [12, 6, 4, 3]
    with pytest.raises(ZeroDivisionError):
        zero.result()
    assert batches == [[1], [0, 2], [2], [0], [3, 4]]
    batcher.close()
