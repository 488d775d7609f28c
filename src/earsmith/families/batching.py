"""Reading a split in batches for a recogniser, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from earsmith.console import ProgressBar
from earsmith.families.recogniser import Audio
from earsmith.planning.shares import micro_batches
from earsmith.store.reader import Clips

BATCH_SECONDS = 60.0

Result = TypeVar("Result")
NumberedBatch = tuple[list[int], list[Audio]]
"""The numbers of a batch's clips, and their audio."""


def batches_by_length(
    samples: NDArray[np.int64], batch_seconds: float, *, packed: bool = False
) -> list[list[int]]:
    """Clips of similar length together, longest first."""
    order = np.argsort(-samples, kind="stable")
    parts = micro_batches(samples[order], batch_seconds, packed=packed)
    return [order[part].tolist() for part in parts]


def read_batches(clips: Clips, batches: Sequence[list[int]]) -> Iterator[NumberedBatch]:
    """Each batch with its audio, while threads decode the next."""
    with ThreadPoolExecutor(4) as pool:
        pending = (
            (rows, [pool.submit(clips.audio, row) for row in rows]) for rows in [*batches, []]
        )
        for (rows, futures), _ in pairwise(pending):
            yield rows, [future.result() for future in futures]


def map_clips(
    work: Callable[[Iterator[NumberedBatch]], Iterable[Result]],
    clips: Clips,
    batch_seconds: float = BATCH_SECONDS,
    title: str = "Scoring",
    *,
    packed: bool = False,
) -> list[Result]:
    """One result per clip, in the clips' order.

    `work` gets the stream of batches, so it may read ahead. It yields in the order that it reads.
    """
    batches = batches_by_length(clips.samples, batch_seconds, packed=packed)
    results = dict[int, Result]()
    with ProgressBar(title, len(clips)) as bar:
        for row, result in zip(chain(*batches), work(read_batches(clips, batches)), strict=True):
            results[row] = result
            bar.advance()
    return [results[row] for row in range(len(clips))]
