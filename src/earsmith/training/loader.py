"""This rank's share of each step, decoded ahead of time.

Threads do the decoding, since the decoders release the GIL. Unlike worker processes they need no
/dev/shm and no copy of the index, and none can be left behind.
"""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray
from torch import Tensor

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.families.model import ClipTarget, SpeechModel
from earsmith.families.recogniser import Audio
from earsmith.features import devices
from earsmith.features.augment import DRAWS_PER_CLIP
from earsmith.features.waveform import ACOUSTIC_DRAWS, WaveformAugmenter
from earsmith.machine.cores import usable_cores
from earsmith.parallel.process_group import ProcessGroup
from earsmith.planning.epoch import EpochPlan, Examples, perturbed, plan_epoch
from earsmith.planning.mixing import draw_clips, of_drawn_clips
from earsmith.planning.pauses import Pauses
from earsmith.planning.randomness import Stream, seed_of, uniform
from earsmith.planning.shares import share_of
from earsmith.planning.windows import PackedClips, plan_windows
from earsmith.runs.sounds import as_sound, read_sounds, sounds_file
from earsmith.store.by_corpus import corpus_numbers
from earsmith.training.audio_cache import AudioCache
from earsmith.training.plan_run import RunPlan
from earsmith.training.staging import copier_for

# The loader is at least this many steps ahead, and more if they hold fewer examples than this.
AHEAD_STEPS, AHEAD_EXAMPLES = 2, 48
LEAST_READERS = 8  # Even on fewer cores, because on a cluster's file system they mostly wait.
# A trial decodes the first steps' clips beforehand, up to this much audio.
TRIAL_FILL_SECONDS = 4 * 3_600
# A window's target may be prompted with the text of up to this many clips before it.
EARLIER_CLIPS = 12
# With fewer cores for a rank on a CPU, threads that add noise ahead would only interrupt its step.
AUGMENT_AHEAD_CORES = 3


class _Example(NamedTuple):
    audio: Audio
    target: list[int]
    pauses: NDArray[np.int64] | None = None


class Position(NamedTuple):
    epoch: int
    step_in_epoch: int
    epoch_steps: int


@dataclass(frozen=True, kw_only=True)
class LoadedStep:
    position: Position
    examples: Examples
    """The whole step, over all ranks."""
    share: Examples
    """This rank's examples. `audio`, `targets` and `draws` have one entry for each."""
    audio: list[Audio]
    targets: list[list[int]]
    draws: NDArray[np.float32]
    """The random numbers that decide the augmentation."""
    pauses: list[NDArray[np.int64]] | None = None
    """With `augment.pauses`: for each example, the (clips, 2) samples around its clips."""
    teacher_targets: list[Tensor] | None = None
    """With `--teacher`: (frames, channels) for each example of the share, as it was recorded."""
    on_device: Tensor | None = None
    """The audio, end to end, if it has been copied to the device already."""
    ranks: int | None = None
    """Among how many the step is shared. None if it is not one of the plan's."""
    wait_seconds: float = 0.0


def plan_steps(plan: RunPlan, model: SpeechModel, epoch: int) -> EpochPlan:
    train, settings = plan.train, plan.settings
    if not (weights := settings.data.weights):
        return _plan_clips(plan, model, epoch, slice(None))
    drawn = draw_clips(train.samples, corpus_numbers(train), weights, settings.seed, epoch)
    return of_drawn_clips(_plan_clips(plan, model, epoch, drawn), drawn)


def _plan_clips(
    plan: RunPlan, model: SpeechModel, epoch: int, taken: slice | NDArray[np.int64]
) -> EpochPlan:
    settings, samples, buckets = (
        plan.settings,
        plan.train.samples[taken],
        plan.settings.batch.buckets,
    )
    chance = np.where(plan.joinable[taken], settings.augment.join, 0.0)
    recipe = settings.batch.seconds, settings.augment.speed, settings.seed, epoch
    if window := model.window:
        assert plan.tokens is not None
        clips = PackedClips(samples, plan.tokens[taken], chance)
        return plan_windows(clips, window, *recipe, even_steps=bool(buckets))
    if pauses := _pauses_of(plan, epoch):
        samples = samples + pauses.lengths(np.arange(len(plan.train))[taken], samples).sum(1)
    return plan_epoch(samples, *recipe, partial(model.join_clips, chance=chance), buckets)


def _pauses_of(plan: RunPlan, epoch: int) -> Pauses | None:
    if not (chance := plan.settings.augment.pauses):
        return None
    return Pauses.of(chance, plan.longest_samples, plan.settings.seed, epoch)


def _augmenter_of(plan: RunPlan) -> WaveformAugmenter:
    augment = plan.settings.augment
    sounds = {kind: read_sounds(sounds_file(plan.run, kind)) for kind in augment.folders}
    in_corpus = plan.train.store.noises() if augment.noise else []
    if "noise" in sounds:
        sounds["noise"] += map(as_sound, in_corpus)
        in_corpus = []
    return WaveformAugmenter(augment, sounds.get("noise", ()), sounds.get("rooms", ()), in_corpus)


class Loader:
    def __init__(
        self,
        plan: RunPlan,
        model: SpeechModel,
        group: ProcessGroup,
        *,
        epoch: int,
        step: int,
        steps_done: int = 0,
    ) -> None:
        """It begins at this `step` of this `epoch`, both counted from 0, after `steps_done`."""
        self._plan, self._model, self._group = plan, model, group
        self._needs_audio = plan.settings.model.tune != "head"
        self._by_bucket = devices.is_gpu(group.device)
        # Tokenising in the threads would hold the GIL against the one that launches kernels.
        with group.watchdog.resting():
            self._targets = plan.encoded_targets
        self._steps = enumerate(self._planned_steps(epoch, step), steps_done)
        cores = usable_cores() // group.info.local_size
        self._readers = ThreadPoolExecutor(max(LEAST_READERS, cores), "loader")
        self._copier = copier_for(group.device) if self._needs_audio else None
        self._copy_thread = ThreadPoolExecutor(1)
        # For each coming step: its number of examples, and the call that waits for it.
        self._ahead: deque[tuple[int, Callable[[], LoadedStep]]] = deque()
        self._cache = AudioCache(plan.train, group, plan.corpus_scale)
        self._augmenter = _augmenter_of(plan)
        has_spare_cores = devices.is_gpu(group.device) or cores >= AUGMENT_AHEAD_CORES
        self._augments_ahead = self._augmenter.has_acoustics and has_spare_cores
        self._cores = max(cores, 1)

    @property
    def seconds_saved(self) -> float:
        """What decoding has cost the steps so far, and will not again. A GPU's steps hide it."""
        is_gpu = devices.is_gpu(self._group.device)
        return 0.0 if is_gpu else self._cache.filling_seconds / self._cores

    def __next__(self) -> LoadedStep:
        while len(self._ahead) <= AHEAD_STEPS or (
            len(self._ahead) < AHEAD_EXAMPLES
            and sum(examples for examples, _ in self._ahead) < AHEAD_EXAMPLES
        ):
            steps_done, (position, examples) = next(self._steps)
            share = share_of(
                examples, self._group.rank, self._group.size, by_bucket=self._by_bucket
            )
            pending = self._start_share(share, position.epoch)
            collect = partial(self._collect, steps_done, position, examples, share, pending)
            is_ahead = self._copier or self._augments_ahead
            wait = self._copy_thread.submit(collect).result if is_ahead else collect
            self._ahead.append((len(share), wait))
        started = time.perf_counter()
        loaded = self._ahead.popleft()[1]()
        return replace(loaded, wait_seconds=time.perf_counter() - started)

    def fill_cache(self) -> None:
        """For a trial, which has to time the later epochs and not the first."""
        steps, seconds = plan_steps(self._plan, self._model, 0), 0.0
        for examples in map(steps.step, range(len(steps) * self._needs_audio)):
            kept = [row for row in chain(*examples.rows) if row < self._cache.count]
            for _ in self._readers.map(self._cache.audio, kept):
                self._group.watchdog.feed()
            if (seconds := seconds + examples.seconds) > TRIAL_FILL_SECONDS:
                break

    def close(self) -> None:
        for pool in (self._copy_thread, self._readers):
            pool.shutdown(wait=False, cancel_futures=True)

    def _planned_steps(
        self, first_epoch: int, first_step: int
    ) -> Iterator[tuple[Position, Examples]]:
        steps = plan_steps(self._plan, self._model, first_epoch)
        for epoch in count(first_epoch):
            # On many GPUs an epoch may take seconds, and planning it would be a part of that.
            coming = self._readers.submit(plan_steps, self._plan, self._model, epoch + 1)
            for index in range(first_step if epoch == first_epoch else 0, len(steps)):
                yield Position(epoch, index, len(steps)), steps.step(index)
            steps = coming.result()

    def _start_share(self, share: Examples, epoch: int) -> list[_Example | Future[_Example]]:
        if not self._model.window:
            start = partial(self._start_loading, _pauses_of(self._plan, epoch))
            return list(map(start, share.rows, share.samples.tolist()))
        windows = (share[at : at + 1] for at in range(len(share)))
        return [self._readers.submit(self._window, window, epoch) for window in windows]

    def _window(self, window: Examples, epoch: int) -> _Example:
        """One example, whose target knows when each of its clips plays."""
        (rows,), (start,), (speed,) = window.rows, window.starts, window.speeds

        def timed(clip_rows: list[int], targets: Iterable[list[int]]) -> list[ClipTarget]:
            lengths = perturbed(self._plan.train.samples[clip_rows], speed).tolist()
            return list(map(ClipTarget, targets, lengths))

        clips = list(map(self._clip, rows))
        own = timed(rows, (clip.target for clip in clips))
        earlier_rows = window.epoch_rows[max(start - EARLIER_CLIPS, 0) : start].tolist()
        earlier = timed(earlier_rows, (self._targets[row] for row in earlier_rows))
        seed = seed_of(Stream.TARGET, self._plan.settings.seed, epoch, int(window.keys[0]))
        audio = self._joined_audio(clips, int(window.samples[0]))
        return _Example(audio, self._model.window_target(own, earlier, seed))

    def _start_loading(
        self, pauses: Pauses | None, rows: list[int], samples: int
    ) -> _Example | Future[_Example]:
        """A thread would cost more than an example that needs no decoding and no resampling."""
        if self._model.perturbs_speed and all(map(self._cache.has, rows)):
            return self._example(rows, samples, pauses)
        return self._readers.submit(self._example, rows, samples, pauses)

    def _collect(
        self,
        steps_done: int,
        position: Position,
        examples: Examples,
        share: Examples,
        pending: list[_Example | Future[_Example]],
    ) -> LoadedStep:
        settings = self._plan.settings
        loaded = [one if isinstance(one, _Example) else one.result() for one in pending]
        keys = share.keys[:, None] * DRAWS_PER_CLIP + np.arange(DRAWS_PER_CLIP)
        seed = seed_of(Stream.AUGMENT, settings.seed, position.epoch)
        draws, audio = uniform(seed, keys).astype(np.float32), [one.audio for one in loaded]
        if not self._augmenter.is_idle:
            audio = self._augmented(loaded, draws, share, position.epoch, steps_done)
        return LoadedStep(
            position=position,
            examples=examples,
            share=share,
            audio=audio,
            targets=[one.target for one in loaded],
            draws=draws,
            pauses=[one.pauses for one in loaded if one.pauses is not None] or None,
            on_device=self._copier.copy(audio) if self._copier and audio else None,
            ranks=self._group.size,
        )

    def _augmented(
        self,
        loaded: list[_Example],
        draws: NDArray[np.float32],
        share: Examples,
        epoch: int,
        steps_done: int,
    ) -> list[Audio]:
        seed = seed_of(Stream.ACOUSTICS, self._plan.settings.seed, epoch)

        def augment(index: int, rows: list[int]) -> Audio:
            keys = share.clip_keys(index)[:, None] * ACOUSTIC_DRAWS + np.arange(ACOUSTIC_DRAWS)
            samples, clip_draws = self._plan.train.samples[rows], uniform(seed, keys)
            audio, _, pauses = loaded[index]
            samples = samples if pauses is None else samples + pauses.sum(1)
            return self._augmenter(audio, draws[index], samples, clip_draws, steps_done)

        if self._augments_ahead:
            return list(self._readers.map(augment, range(len(share)), share.rows))
        return list(map(augment, range(len(share)), share.rows))

    def _example(self, rows: list[int], samples: int, pauses: Pauses | None) -> _Example:
        clips, lengths = list(map(self._clip, rows)), None
        if pauses:
            lengths = pauses.lengths(np.array(rows), self._plan.train.samples[rows])
            clips = [
                clip._replace(audio=pauses.around(clip.audio, row, *around))
                for clip, row, around in zip(clips, rows, lengths.tolist(), strict=True)
            ]
        target = clips[0].target
        if len(clips) > 1:
            target = self._model.join_targets([clip.target for clip in clips])
        return _Example(self._joined_audio(clips, samples), target, lengths)

    def _joined_audio(self, clips: list[_Example], samples: int) -> Audio:
        """The clips joined, and resampled to `samples` unless the model changes speeds itself."""
        audio = np.concatenate([clip.audio for clip in clips]) if clips[1:] else clips[0].audio
        if self._needs_audio and not self._model.perturbs_speed and samples != len(audio):
            audio = soxr.resample(audio, SAMPLE_RATE * len(audio) / samples, SAMPLE_RATE, "LQ")
            audio = np.pad(audio[:samples], (0, max(samples - len(audio), 0)))
        return audio

    def _clip(self, row: int) -> _Example:
        audio = self._cache.audio(row) if self._needs_audio else np.zeros(0, np.float32)
        return _Example(audio, self._targets[row])
