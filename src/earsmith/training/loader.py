"""This rank's share of each step, decoded ahead of time.

Threads do the decoding, since the decoders release the GIL. Unlike worker processes they need no
/dev/shm and no copy of the index, and none can be left behind.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray
from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.features.augment import DRAWS_PER_CLIP
from earsmith.features.waveform import disturbed
from earsmith.machine.cores import usable_cores, usable_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.planning.epoch import ALONE, Selection, plan_epoch
from earsmith.planning.randomness import Stream, seed_of, uniform
from earsmith.planning.shares import share_of
from earsmith.training.setup import Setup
from earsmith.training.staging import stage_for

AHEAD_STEPS, AHEAD_CLIPS = 2, 48
LEAST_READERS = 8  # Even on fewer cores, because on a cluster's file system they mostly wait.
# A corpus whose decoded audio fits this is decoded only once.
CACHE_BYTES, CACHE_MEMORY_SHARE = 1_000_000_000, 0.1


class Clip(NamedTuple):
    audio: NDArray[np.float32]
    tokens: list[int]


class Position(NamedTuple):
    epoch: int
    step: int
    steps: int
    """In this epoch."""


@dataclass(frozen=True)
class Batch:
    position: Position
    whole: Selection
    """The step's clips on all ranks."""
    share: Selection
    clips: list[Clip]
    draws: NDArray[np.float32]
    waited_seconds: float = 0.0
    staged: Tensor | None = None
    """The clips' audio, padded, if it is on the device already."""


class Loader:
    def __init__(
        self, setup: Setup, group: ProcessGroup, epoch: int, index: int, *, resamples: bool
    ) -> None:
        """`resamples` is for networks that do not change the speed themselves."""
        self._setup, self._group, self._resamples = setup, group, resamples
        self._steps = self._plan(epoch, index)
        readers = max(LEAST_READERS, usable_cores() // group.place.local_size)
        self._pool, self._stager = ThreadPoolExecutor(readers, "loader"), ThreadPoolExecutor(1)
        self._stage = stage_for(group.device)
        self._ahead: deque[tuple[int, Callable[[], Batch]]] = deque()
        room = min(CACHE_BYTES, CACHE_MEMORY_SHARE * usable_memory() / group.place.local_size)
        self._cache_share = 4 * int(setup.train.samples.sum()) / room
        self._cache: dict[int, Clip] = {}
        self._noises = setup.train.store.noises() if setup.settings.augment.noise else []

    def __next__(self) -> Batch:
        while len(self._ahead) <= AHEAD_STEPS or (
            len(self._ahead) < AHEAD_CLIPS and sum(count for count, _ in self._ahead) < AHEAD_CLIPS
        ):
            position, whole = next(self._steps)
            share = share_of(whole, self._group.rank, self._group.size)
            columns = share.rows.tolist(), share.followers.tolist(), share.samples.tolist()
            asked = list(map(self._ask, *columns))
            gather = partial(self._gather, position, whole, share, asked)
            later = self._stager.submit(gather).result if self._stage else gather
            self._ahead.append((len(share), later))
        started = time.perf_counter()
        batch = self._ahead.popleft()[1]()
        return replace(batch, waited_seconds=time.perf_counter() - started)

    def as_in_later_epochs(self, scale: float) -> None:
        """For a trial: fill the cache now, if a corpus `scale` times as large would be kept."""
        if self._cache_share * scale <= 1:
            for _ in self._pool.map(self._recorded, range(len(self._setup.train))):
                self._group.watchdog.feed()

    def close(self) -> None:
        for pool in (self._stager, self._pool):
            pool.shutdown(wait=False, cancel_futures=True)

    def _gather(
        self,
        position: Position,
        whole: Selection,
        share: Selection,
        asked: list[Clip | Future[Clip]],
    ) -> Batch:
        clips = [clip if isinstance(clip, Clip) else clip.result() for clip in asked]
        keys = share.rows[:, None] * DRAWS_PER_CLIP + np.arange(DRAWS_PER_CLIP)
        draws = uniform(seed_of(Stream.AUGMENT, self._setup.settings.seed, position.epoch), keys)
        draws32, augment = draws.astype(np.float32), self._setup.settings.augment
        if augment.shift_seconds or self._noises:
            clips = [
                Clip(disturbed(clip.audio, row, augment, self._noises), clip.tokens)
                for clip, row in zip(clips, draws32, strict=True)
            ]
        staged = self._stage.copy([clip.audio for clip in clips]) if self._stage and clips else None
        return Batch(position, whole, share, clips, draws32, staged=staged)

    def _plan(self, first_epoch: int, first_index: int) -> Iterator[tuple[Position, Selection]]:
        settings, samples = self._setup.settings, self._setup.train.samples
        join = np.where(self._setup.joinable, settings.augment.join, 0.0)
        for epoch in count(first_epoch):
            plan = plan_epoch(
                samples, settings.batch.seconds, settings.augment.speed, settings.seed, epoch, join
            )
            for index in range(first_index if epoch == first_epoch else 0, len(plan)):
                yield Position(epoch, index, len(plan)), plan.step(index)

    def _ask(self, row: int, follower: int, samples: int) -> Clip | Future[Clip]:
        if (
            row in self._cache
            and (follower == ALONE or follower in self._cache)
            and not self._resamples
        ):
            return self._load(row, follower, samples)
        return self._pool.submit(self._load, row, follower, samples)

    def _load(self, row: int, follower: int, samples: int) -> Clip:
        clip = self._recorded(row)
        if follower != ALONE:
            more = self._recorded(follower)
            tokens = self._setup.vocabulary.joined(clip.tokens, more.tokens)
            clip = Clip(np.concatenate([clip.audio, more.audio]), tokens)
        if not self._resamples or samples == len(clip.audio):
            return clip
        audio = soxr.resample(
            clip.audio, SAMPLE_RATE * len(clip.audio) / samples, SAMPLE_RATE, "LQ"
        )
        return clip._replace(audio=np.pad(audio[:samples], (0, max(samples - len(audio), 0))))

    def _recorded(self, row: int) -> Clip:
        if (clip := self._cache.get(row)) is None:
            train = self._setup.train
            clip = Clip(train.audio(row), self._setup.vocabulary.encode(train.cell("text", row)))
            if self._cache_share <= 1:
                self._cache[row] = clip
        return clip
