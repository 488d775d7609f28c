"""Running the examination on all cores, in flat memory, whatever holds the audio."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.audio.decode import AudioError, TooLongError, resampled, stream_audio
from earsmith.audio.sources import blocks_of_bytes
from earsmith.console import size
from earsmith.corpora.parquet import embedded_audio
from earsmith.corpora.trees import FileTree
from earsmith.machine.cores import usable_cores
from earsmith.settings.data import Storage
from earsmith.store.examine import (
    MAX_CLIP_BYTES,
    Outcome,
    Wanted,
    examine_file,
    examine_segments,
    failed,
)
from earsmith.store.listing import Listing

# Work is handed to threads in bundles, and only so much of it is under way at once.
_BUNDLE_FILES, _BUNDLE_BYTES = 16, 2_000_000
_UNDER_WAY_BYTES = 200_000_000
_CHUNK_ROWS = 5_000


class _Job(NamedTuple):
    byte_count: int
    run: Callable[[], list[Outcome]]


def examined(
    listing: Listing, rows: NDArray[np.int64], storage: Storage
) -> Generator[Outcome, None, None]:
    """An outcome for each row, in an order that depends on the corpus alone."""
    threads = usable_cores()
    waiting: deque[tuple[int, Future[list[Outcome]]]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for bundle in _bundles(_jobs(listing, rows, storage)):
            waiting.append((sum(job.byte_count for job in bundle), pool.submit(_run, bundle)))
            while len(waiting) > 4 * threads or (
                len(waiting) > 1 and sum(count for count, _ in waiting) > _UNDER_WAY_BYTES
            ):
                yield from waiting.popleft()[1].result()
        while waiting:
            yield from waiting.popleft()[1].result()
    finally:
        pool.shutdown(cancel_futures=True)


def _run(bundle: list[_Job]) -> list[Outcome]:
    return [outcome for job in bundle for outcome in job.run()]


def _bundles(jobs: Iterable[_Job]) -> Iterator[list[_Job]]:
    bundle: list[_Job] = []
    for job in jobs:
        bundle.append(job)
        if len(bundle) == _BUNDLE_FILES or sum(one.byte_count for one in bundle) > _BUNDLE_BYTES:
            yield bundle
            bundle = []
    yield bundle


def _jobs(listing: Listing, rows: NDArray[np.int64], storage: Storage) -> Iterator[_Job]:
    """Dev and test come first, so that a copy in train is known before it is packed."""
    train, sources = listing.within("train"), listing.array("source")
    embedded = np.array(listing.table["parquet_row"].is_valid(), bool)
    for in_train in (False, True):
        for number, source in enumerate(listing.sources):
            own = rows[sources[rows] == number]
            if source.tree.seekable:
                loose = own[(train[own] == in_train) & ~embedded[own]]
                for name, byte_count, wanted in _files(listing, loose, train):
                    yield _job(source.tree, name, byte_count, None, wanted, storage)
            elif not in_train:
                yield from _streamed(
                    source.tree, _files(listing, own[~embedded[own]], train), storage
                )
            inside = own[(train[own] == in_train) & embedded[own]]
            for name, _, wanted in _files(listing, inside, train):
                items = listing.table["parquet_row"].take([one.row for one in wanted]).to_pylist()
                by_item = dict(zip(items, wanted, strict=True))
                for item, data in embedded_audio(source.tree, name, set(items)):
                    yield _Job(len(data), partial(examine_file, data, [by_item[item]], storage))


def _files(
    listing: Listing, rows: NDArray[np.int64], train: NDArray[np.bool_]
) -> Iterator[tuple[str, int, list[Wanted]]]:
    """Each file's name and size, with the rows that want it."""
    if not len(rows):
        return
    # Taking rows from a column in chunks would join all its chunks each time.
    table = listing.table.select(["audio", "bytes", "text", "start", "end"]).combine_chunks()
    rows = rows[np.array(pc.sort_indices(table["audio"].take(rows)))]
    must_fit = train if listing.task == "transcription" else np.zeros_like(train)

    def each() -> Iterator[tuple[tuple[bytes, int], Wanted]]:
        for at in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[at : at + _CHUNK_ROWS]
            columns = table.take(chunk).to_pydict().values()
            for row, name, count, text, start, end in zip(chunk.tolist(), *columns, strict=True):
                yield (name, count), Wanted(row, text if must_fit[row] else "", start, end)

    for (name, byte_count), group in groupby(each(), key=lambda pair: pair[0]):
        yield name.decode(errors="surrogateescape"), byte_count, [wanted for _, wanted in group]


def _streamed(
    tree: FileTree, files: Iterable[tuple[str, int, list[Wanted]]], storage: Storage
) -> Iterator[_Job]:
    wanted_of = {}
    for name, byte_count, wanted in files:
        if byte_count > MAX_CLIP_BYTES:
            yield _job(tree, name, byte_count, None, wanted, storage)
        else:
            wanted_of[name] = wanted
    for name, data in tree.stream(wanted_of) if wanted_of else ():
        yield _job(tree, name, len(data), data, wanted_of[name], storage)


def _job(
    tree: FileTree,
    name: str,
    byte_count: int,
    data: bytes | None,
    wanted: list[Wanted],
    storage: Storage,
) -> _Job:
    def run() -> list[Outcome]:
        whole = [one for one in wanted if one.start is None]
        parts = [one for one in wanted if one.start is not None]
        try:
            if not whole and (path := tree.local_path(name)):
                return examine_segments(stream_audio(path), parts, storage)
            if byte_count > MAX_CLIP_BYTES:
                raise TooLongError(f"the file is larger than {size(MAX_CLIP_BYTES)}")
            content = next(tree.stream([name]))[1] if data is None else data
        except (AudioError, PermissionError, FileNotFoundError) as error:
            cause = error if isinstance(error, AudioError) else AudioError(error.strerror)
            return [failed(one, cause) for one in wanted]
        outcomes = examine_file(content, whole, storage) if whole else []
        if parts:
            outcomes += examine_segments(resampled(blocks_of_bytes(content)), parts, storage)
        return outcomes

    return _Job(min(byte_count, _UNDER_WAY_BYTES // 8), run)
