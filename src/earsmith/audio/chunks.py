"""Cutting a long recording into pieces like those that a model was trained on.

A cut lies in a pause, and each piece is heard with a little of its neighbours. Digital silence, as
an editor leaves between takes, ends a piece outright and is not heard: few models have met it.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE

Audio = NDArray[np.float32]

LEAST_SECONDS, MOST_SECONDS = 4.0, 14.0
CONTEXT_SHARE, MOST_CONTEXT_SECONDS = 0.2, 1.0
PAUSE_SECONDS = 1 / 3
# Below half of the last bit of 16, for this long.
SILENT_LEVEL, SILENT_SECONDS = 2**-16, 0.15


class Chunk(NamedTuple):
    audio: Audio | None
    """None for digital silence."""
    own: slice
    """The frames that are not context. Those of all chunks follow each other without a gap."""


def chunks_of(blocks: Iterable[Audio], hop: int, usual_seconds: float) -> Iterator[Chunk]:
    """`hop` is the samples between two frames, and `usual_seconds` a long training clip's."""
    length = int(min(max(usual_seconds, LEAST_SECONDS), MOST_SECONDS) * SAMPLE_RATE) // hop
    context = max(round(min(CONTEXT_SHARE * length, MOST_CONTEXT_SECONDS * SAMPLE_RATE / hop)), 1)
    held, lead = np.zeros(0, np.float32), 0
    for block in chain(blocks, [None]):
        if block is not None:
            held = np.concatenate([held, block]) if len(held) else block
        while len(held) > (0 if block is None else length * hop):
            count = min(len(held) // hop, length)
            frames = held[: count * hop].reshape(count, hop)
            if silence := _first_silence(frames[lead:]):
                start, end = lead + silence[0], lead + silence[1]
                if start > lead:
                    yield Chunk(held[: start * hop], slice(lead, start))
                yield Chunk(None, slice(0, end - start))
                held, lead = held[end * hop :], 0
            elif count < length:
                yield Chunk(held, slice(lead, None))
                return
            else:
                cut = length // 3 + _quietest(frames[length // 3 : length - context])
                yield Chunk(held[: (cut + context) * hop], slice(lead, cut))
                held, lead = held[(cut - context) * hop :], context


def _first_silence(frames: Audio) -> tuple[int, int] | None:
    """Its first frame, and the one after its last. `frames` is (frames, hop)."""
    is_silent = np.abs(frames).max(1, initial=0) < SILENT_LEVEL
    runs = np.flatnonzero(np.diff(is_silent, prepend=False, append=False)).reshape(-1, 2)
    least = max(int(SILENT_SECONDS * SAMPLE_RATE) // frames.shape[1], 1)
    return next(((start, end) for start, end in runs.tolist() if end - start >= least), None)


def _quietest(frames: Audio) -> int:
    """The frame in the middle of the quietest stretch."""
    width = max(int(PAUSE_SECONDS * SAMPLE_RATE) // frames.shape[1], 1)
    energy = np.convolve(np.square(frames).mean(1), np.ones(width), "valid")
    return int(energy.argmin()) + width // 2
