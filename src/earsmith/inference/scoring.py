"""Scores for clips of any length and number, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.chunks import chunks_of
from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import ProgressBar
from earsmith.inference.backend import Backend
from earsmith.planning.shares import micro_batches
from earsmith.store.reader import Clips
from earsmith.text.vocabulary import BLANK, Vocabulary

Audio = NDArray[np.float32]
Scores = NDArray[np.float32]

BATCH_SECONDS = 60.0
WHOLE_SECONDS = 40
_NEVER = -30.0


def batches_of(samples: NDArray[np.int64], batch_seconds: float) -> list[list[int]]:
    """Clips of similar length together, longest first."""
    order = np.argsort(-samples, kind="stable")
    return [order[part].tolist() for part in micro_batches(samples[order], batch_seconds)]


def prefetched(
    pool: Executor, load: Callable[[int], Audio], batches: Sequence[list[int]]
) -> Iterator[tuple[list[int], list[Audio]]]:
    """Each batch with its audio, while the next is being decoded."""
    asked = ((rows, [pool.submit(load, row) for row in rows]) for rows in [*batches, []])
    for (rows, futures), _ in pairwise(asked):
        yield rows, [future.result() for future in futures]


def scored(
    backend: Backend, clips: Clips, batch_seconds: float, title: str
) -> Iterator[tuple[int, Scores]]:
    """Each clip's number and scores, longest first."""
    with ThreadPoolExecutor(4) as pool, ProgressBar(title, len(clips)) as bar:
        for rows, audio in prefetched(pool, clips.audio, batches_of(clips.samples, batch_seconds)):
            yield from zip(rows, scores_of(backend, audio), strict=True)
            bar.advance(len(rows))


def scores_of(backend: Backend, clips: Sequence[Audio]) -> list[Scores]:
    """Scores of one batch."""
    whole = [at for at, clip in enumerate(clips) if len(clip) <= WHOLE_SECONDS * SAMPLE_RATE]
    found = dict(
        zip(whole, backend.scores([clips[at] for at in whole]) if whole else (), strict=True)
    )
    return [
        found[at] if at in found else joined(backend, stream_scores(backend, [clip]))
        for at, clip in enumerate(clips)
    ]


def joined(backend: Backend, parts: Iterable[Scores]) -> Scores:
    scores = np.concatenate(list(parts))
    return scores if backend.frame_samples else scores.mean(axis=0, keepdims=True)


def stream_scores(backend: Backend, blocks: Iterable[Audio]) -> Iterator[Scores]:
    """Scores of a recording that comes in blocks, a chunk at a time. Up to 40 s it stays whole."""
    rest, first, samples = iter(blocks), [np.zeros(0, np.float32)], 0
    while samples <= WHOLE_SECONDS * SAMPLE_RATE:
        if (block := next(rest, None)) is None:
            yield backend.scores([np.concatenate(first)])[0]
            return
        first.append(block)
        samples += len(block)
    hop = backend.frame_samples
    for audio, own in chunks_of(
        chain(first, rest), hop or SAMPLE_RATE // 50, backend.usual_seconds
    ):
        if audio is not None:
            yield backend.scores([audio])[0][own if hop else slice(None)]
        else:
            yield _of_silence(backend.vocabulary, own.stop)


def _of_silence(vocabulary: Vocabulary, frames: int) -> Scores:
    """The end of a word, and blanks. For a classifier, no opinion."""
    if vocabulary.kind == "labels":
        return np.full((1, len(vocabulary)), -np.log(len(vocabulary)), np.float32)
    path = [*vocabulary.joined([], []), *[BLANK] * frames][:frames]
    scores = np.full((frames, len(vocabulary)), _NEVER, np.float32)
    scores[np.arange(frames), path] = 0
    return scores
