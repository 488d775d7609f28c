"""Examining many clips on a thread pool in bounded memory, from any kind of file tree."""

import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import groupby
from typing import IO, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from earsmith.audio.decode import AudioError, TooLongError
from earsmith.console import size
from earsmith.corpora.parquet import embedded_audio
from earsmith.corpora.trees import FileTree
from earsmith.machine.cores import usable_cores
from earsmith.remote.url import Url
from earsmith.settings.data import Storage
from earsmith.store.examine import (
    MAX_CLIP_BYTES,
    ClipRequest,
    ExaminedClip,
    examine_file,
    examine_segments,
    reject_audio,
)
from earsmith.store.listing import Listing
from earsmith.store.overlaps import is_in

# Files go to the threads in bundles, because one short clip is too little work for a hand-over.
_BUNDLE_FILES, _BUNDLE_BYTES = 16, 2_000_000
# The audio that is queued or being decoded is limited to this.
_IN_FLIGHT_BYTES = 200_000_000
# The segments of a long recording wait for their turn in a temporary file, past this many bytes.
_HELD_BYTES = 16_000_000
_CHUNK_ROWS = 5_000
# A thread that reads a remote corpus spends most of its time waiting for the server.
_REMOTE_THREADS = 16


class _FileWork(NamedTuple):
    """The examination of one file, and the bytes that it counts against the limits above."""

    byte_count: int
    run: Callable[[], Iterable[ExaminedClip]]


class _Job(NamedTuple):
    """A bundle of files that a thread examines."""

    byte_count: int
    results: Future[list[tuple[ExaminedClip, int]]]
    """Each clip without its audio, and the size of that audio in `spool`."""
    spool: IO[bytes]


def examine_rows(
    listing: Listing, rows: NDArray[np.int64], storage: Storage
) -> Generator[ExaminedClip, None, None]:
    """Yield a result for each row, in an order that depends only on the corpus."""
    is_remote = any(isinstance(source.tree.path, Url) for source in listing.sources)
    threads = max(usable_cores(), _REMOTE_THREADS * is_remote)
    in_flight: deque[_Job] = deque()

    def oldest_clips() -> Iterator[ExaminedClip]:
        job = in_flight[0]
        for clip, data_bytes in job.results.result():
            yield clip._replace(data=job.spool.read(data_bytes))
        in_flight.popleft().spool.close()

    pool = ThreadPoolExecutor(threads)
    try:
        for bundle in _bundles(_work_in_order(listing, rows, storage)):
            bundle_bytes = sum(work.byte_count for work in bundle)
            spool = tempfile.SpooledTemporaryFile(_HELD_BYTES)  # noqa: SIM115
            in_flight.append(_Job(bundle_bytes, pool.submit(_run_bundle, bundle, spool), spool))
            while len(in_flight) > 4 * threads or (
                len(in_flight) > 1 and sum(job.byte_count for job in in_flight) > _IN_FLIGHT_BYTES
            ):
                yield from oldest_clips()
        while in_flight:
            yield from oldest_clips()
    finally:
        pool.shutdown(cancel_futures=True)
        for job in in_flight:
            job.spool.close()


def _run_bundle(bundle: list[_FileWork], spool: IO[bytes]) -> list[tuple[ExaminedClip, int]]:
    results = []
    for clip in (clip for work in bundle for clip in work.run()):
        try:
            results.append((clip._replace(data=b""), spool.write(clip.data)))
        except OSError as error:
            error.filename = tempfile.gettempdir()
            raise
    spool.seek(0)
    return results


def _bundles(all_work: Iterable[_FileWork]) -> Iterator[list[_FileWork]]:
    bundle: list[_FileWork] = []
    for work in all_work:
        bundle.append(work)
        if len(bundle) == _BUNDLE_FILES or sum(item.byte_count for item in bundle) > _BUNDLE_BYTES:
            yield bundle
            bundle = []
    yield bundle


def _work_in_order(
    listing: Listing, rows: NDArray[np.int64], storage: Storage
) -> Iterator[_FileWork]:
    """Dev and test come first, so that a training clip that copies one is never packed.

    A compressed tar is read in one pass in its own order instead. A recording with segments in
    several splits is decoded once, with dev and test.
    """
    is_train, sources = listing.in_splits("train"), listing.array("source")
    is_segment, audio = np.array(listing.table["start"].is_valid(), bool), listing.table["audio"]
    is_cut_for_scoring = is_in(audio, audio.filter(is_segment & ~is_train))
    is_late = is_train & ~(is_segment & is_cut_for_scoring)
    is_embedded = np.array(listing.table["parquet_row"].is_valid(), bool)
    for for_train in (False, True):
        for number, source in enumerate(listing.sources):
            source_rows = rows[sources[rows] == number]
            in_files, in_pass = ~is_embedded[source_rows], is_late[source_rows] == for_train
            if source.tree.seekable:
                files = _requests_by_file(listing, source_rows[in_files & in_pass], is_train)
                for name, byte_count, requests in files:
                    yield _work_for_file(source.tree, name, byte_count, None, requests, storage)
            elif not for_train:
                files = _requests_by_file(listing, source_rows[in_files], is_train)
                yield from _work_in_archive_order(source.tree, files, storage)
            files = _requests_by_file(listing, source_rows[~in_files & in_pass], is_train)
            for name, _, requests in files:
                yield from _work_for_parquet(listing, source.tree, name, requests, storage)


def _work_for_parquet(
    listing: Listing, tree: FileTree, name: str, requests: list[ClipRequest], storage: Storage
) -> Iterator[_FileWork]:
    parquet_rows = listing.table["parquet_row"].take([request.row for request in requests])
    request_of = dict(zip(parquet_rows.to_pylist(), requests, strict=True))
    for parquet_row, data in embedded_audio(tree, name, set(request_of)):
        yield _FileWork(
            len(data), partial(examine_file, data, name, [request_of[parquet_row]], storage)
        )


def _requests_by_file(
    listing: Listing, rows: NDArray[np.int64], is_train: NDArray[np.bool_]
) -> Iterator[tuple[str, int, list[ClipRequest]]]:
    """Yield each file's name and size in bytes, with the rows that use it."""
    if not len(rows):
        return
    # No dev or test clip is rejected for its speaking rate, since that would change the scores.
    characters = np.array(pc.utf8_length(listing.transcripts())) * is_train
    has_words = np.array(pc.not_equal(listing.table["text"], ""), bool)
    # `take` on a chunked column would join its chunks on every call, so they are joined once.
    table = listing.table.select(["audio", "bytes", "start", "end", "channel"]).combine_chunks()
    rows = rows[np.array(pc.sort_indices(table["audio"].take(rows)))]

    def each_request() -> Iterator[tuple[tuple[bytes, int], ClipRequest]]:
        for first in range(0, len(rows), _CHUNK_ROWS):
            chunk = rows[first : first + _CHUNK_ROWS]
            columns = table.take(chunk).to_pydict().values()
            for row, name, byte_count, *part in zip(chunk.tolist(), *columns, strict=True):
                start, end, channel = part
                request = ClipRequest(
                    row, int(characters[row]), start, end, channel, has_words[row]
                )
                yield (name, byte_count), request

    for (name, byte_count), group in groupby(each_request(), key=lambda pair: pair[0]):
        yield name.decode(errors="surrogateescape"), byte_count, [request for _, request in group]


def _work_in_archive_order(
    tree: FileTree, files: Iterable[tuple[str, int, list[ClipRequest]]], storage: Storage
) -> Iterator[_FileWork]:
    requests_of = {}
    for name, byte_count, requests in files:
        if byte_count > MAX_CLIP_BYTES:
            yield _work_for_file(tree, name, byte_count, None, requests, storage)
        else:
            requests_of[name] = requests
    for name, data in tree.stream(requests_of) if requests_of else ():
        yield _work_for_file(tree, name, len(data), data, requests_of[name], storage)


def _work_for_file(
    tree: FileTree,
    name: str,
    byte_count: int,
    data: bytes | None,
    requests: list[ClipRequest],
    storage: Storage,
) -> _FileWork:
    """`data` is the file's content if it is already read. Otherwise the thread reads it."""

    def run() -> Iterator[ExaminedClip]:
        groups: dict[tuple[bool, int | None], list[ClipRequest]] = {}
        for request in requests:
            groups.setdefault((request.start is None, request.channel), []).append(request)
        if not any(is_whole for is_whole, _ in groups) and (path := tree.local_path(name)):
            for segments in groups.values():
                yield from examine_segments(path, name, segments, storage)
            return
        try:
            if byte_count > MAX_CLIP_BYTES:
                raise TooLongError(f"the file is larger than {size(MAX_CLIP_BYTES)}")
            content = next(tree.stream([name]))[1] if data is None else data
        except (AudioError, PermissionError, FileNotFoundError) as error:
            cause = error if isinstance(error, AudioError) else AudioError(error.strerror)
            yield from (reject_audio(request, cause) for request in requests)
            return
        for (is_whole, _), group in groups.items():
            examine = examine_file if is_whole else examine_segments
            yield from examine(content, name, group, storage)

    return _FileWork(min(byte_count, _IN_FLIGHT_BYTES // 8), run)
