"""Decoded training audio, kept in memory so that later epochs need not decode it again.

The ranks of a machine share one cache of a bounded size. A larger corpus has a part of its clips
in it: under shuffling, no policy of eviction would hit more often than a fixed part does.
"""

import math
import mmap
import time

import numpy as np
from numpy.typing import NDArray

from earsmith.families.recogniser import Audio
from earsmith.machine.cores import usable_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.shared_memory import shared_memory
from earsmith.store.reader import Clips

# The cache fits both of these: 8 GB hold 70 hours.
MOST_BYTES, MEMORY_SHARE = 8_000_000_000, 0.1
# A smaller share of the corpus is not worth its memory.
LEAST_CACHED_SHARE = 0.2


class AudioCache:
    def __init__(self, clips: Clips, group: ProcessGroup, corpus_scale: float = 1.0) -> None:
        """Every rank must call this. In a trial, `clips` are 1 / `corpus_scale` of the corpus."""
        room = min(group.gather(min(MOST_BYTES, MEMORY_SHARE * usable_memory()))) / corpus_scale
        # Each clip takes two bytes for each sample, after the four of its scale.
        self._clips, self._ends = clips, np.cumsum(clips.samples + clips.samples % 2 + 2) * 2
        self.count = int(np.searchsorted(self._ends, room, side="right"))
        """The first so many clips are kept."""
        if self.count < LEAST_CACHED_SHARE * len(clips):
            self.count = 0
        size = int(self._ends[self.count - 1]) if self.count else 1
        memory = None
        if group.size > 1:
            memory = shared_memory(size, group.info.local_rank == 0, group.gather)
            if memory is None:
                self.count //= group.info.local_size
        self._memory = memory or mmap.mmap(-1, size)
        self.filling_seconds = 0.0
        """The CPU time in which this rank decoded the clips that are kept."""

    def has(self, clip: int) -> bool:
        return clip < self.count and bool(self._place(clip)[0][0])

    def audio(self, clip: int) -> Audio:
        """Thread-safe. The samples are the same whether or not the clip is kept."""
        if self.has(clip):
            (scale,), samples = self._place(clip)
        else:
            started = time.thread_time()
            scale, samples = _in_16_bits(self._clips.audio(clip))
            if clip < self.count:
                # The scale comes last, since it tells threads and ranks that the rest is there.
                stored_scale, stored_samples = self._place(clip)
                stored_samples[:], stored_scale[0] = samples, scale
                seconds = time.thread_time() - started
                self.filling_seconds += seconds
        audio: Audio = np.multiply(samples, scale, dtype=np.float32)
        return audio

    def _place(self, clip: int) -> tuple[NDArray[np.float32], NDArray[np.int16]]:
        start, count = int(self._ends[clip - 1]) if clip else 0, int(self._clips.samples[clip])
        scale = np.frombuffer(self._memory, np.float32, 1, start)
        return scale, np.frombuffer(self._memory, np.int16, count, start + scale.nbytes)


def _in_16_bits(audio: Audio) -> tuple[np.float32, NDArray[np.int16]]:
    """A scale, and whole multiples of it. It is a power of two, so 16-bit audio loses nothing."""
    peak = max(float(audio.max()) / 32_767, float(audio.min()) / -32_768, 1e-30)
    scale = np.float32(2.0 ** math.ceil(math.log2(peak)))
    return scale, np.rint(audio / scale).astype(np.int16)
