"""Writing clips into tar shards, with a journal from which an interrupted `prepare` continues.

A journal line is written only once the audio that it describes is on disk. To continue, the last
shard is truncated to the end that the journal gives. Each line has a checksum of itself and one of
its shard so far, and the work from the first damaged line on is done again.
"""

import io
import json
import os
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import xxhash

from earsmith.audio.blocks import Remark
from earsmith.checksums import bytes_checksum, checked_record, with_checksum
from earsmith.console import ProgressBar
from earsmith.fence import AppendedFile
from earsmith.files import JsonObject
from earsmith.store.examine import ExaminedClip

JOURNAL = "journal.jsonl"
SHARD_BYTES = 1_000_000_000
COMMIT_SECONDS = 1.0
END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class _Packed(NamedTuple):
    """The journal's record of a decoded clip. Each field after `row` is a column of the index."""

    row: int
    samples: int
    digest: int
    shard: int = 0
    offset: int = 0
    size: int = 0


class _Rejected(NamedTuple):
    row: int
    reason: str
    detail: str


class _Remarked(NamedTuple):
    """What was noticed about a packed clip. Most clips have no such record."""

    row: int
    channels: int
    remarks: list[int]


def shard_name(number: int) -> str:
    return f"audio-{number:05d}.tar"


def is_whole_member(member: bytes, size: int) -> bool:
    """Whether these bytes are a tar header, `size` bytes of content, and zeros."""
    with suppress(tarfile.HeaderError):
        header = tarfile.TarInfo.frombuf(member[: tarfile.BLOCKSIZE], "utf-8", "replace")
        padding = member[tarfile.BLOCKSIZE + size :]
        return header.size == size and padding == bytes(-size % tarfile.BLOCKSIZE)
    return False


def member_span(offset: int, size: int) -> tuple[int, int]:
    """The offset and size of a clip together with its tar header and padding."""
    return offset - tarfile.BLOCKSIZE, tarfile.BLOCKSIZE + size + -size % tarfile.BLOCKSIZE


class ShardWriter:
    """Its arrays have one entry per row of the listing, and are restored from the journal."""

    def __init__(self, folder: Path, rows: int, corpus_stamp: str) -> None:
        self._folder, self._corpus_stamp = folder, corpus_stamp
        self.is_trusted = True
        """False if the corpus's files may have changed since the journal was written, or if an
        earlier release wrote it, without checksums."""
        self.done = np.zeros(rows, bool)
        self.columns = {field: np.zeros(rows, np.int64) for field in _Packed._fields[1:]}
        self.checksums = np.zeros(rows, np.uint64)
        self.rejections: dict[int, tuple[str, str]] = {}
        self.channels = np.zeros(rows, np.int16)
        self.remarks = np.zeros((rows, len(Remark)), bool)
        self._pending: list[_Packed | _Rejected] = []
        self._pending_remarks: list[_Remarked] = []
        self._shard_number, self._shard_bytes = 0, 0
        # Each shard's hash covers its members, and not yet the zeros that end it.
        self._hashes = [xxhash.xxh3_64()]
        self._journal = AppendedFile(folder / JOURNAL)
        self._replay()
        self._shard = self._open_shard()
        self._last_commit_time = time.monotonic()

    def add(self, clip: ExaminedClip) -> None:
        """Record a clip's result, and append its audio to the shard if it has any."""
        record: _Packed | _Rejected
        if clip.reason:
            record = _Rejected(clip.row, clip.reason, clip.detail)
        elif clip.data:
            record = self._append(clip)
        else:
            record = _Packed(clip.row, clip.samples, clip.digest)
        self._apply(record)
        self._pending.append(record)
        if clip.channels or clip.remarks:
            remarked = _Remarked(clip.row, clip.channels, sorted(clip.remarks))
            self._apply_remarks(remarked)
            self._pending_remarks.append(remarked)
        if time.monotonic() - self._last_commit_time > COMMIT_SECONDS:
            self.commit()

    def forget_unpacked(self) -> None:
        """Count only the clips whose audio is in a shard as done."""
        self.done &= self.columns["size"] > 0
        self.rejections.clear()
        self.channels[~self.done], self.remarks[~self.done] = 0, False
        for column in self.columns.values():
            column[~self.done] = 0

    def commit(self) -> None:
        """Sync the shard to disk, and only then write its new clips to the journal."""
        self._shard.flush()
        os.fsync(self._shard.fileno())
        line = {"shard": self._shard_number, "end": self._shard_bytes, "rows": self._pending}
        line |= {"remarks": self._pending_remarks, "corpus_stamp": self._corpus_stamp}
        line |= {"shard_checksum": self._hashes[-1].hexdigest()}
        self._journal.write(json.dumps(with_checksum(line)).encode() + b"\n")
        self._pending, self._pending_remarks, self._last_commit_time = [], [], time.monotonic()

    def finish(self) -> tuple[list[int], dict[str, str]]:
        """End the last shard, and return every shard's size in bytes and its checksum."""
        self._end_shard()
        checksums = {}
        for number, hashed in enumerate(self._hashes):
            hashed.update(END_OF_TAR)
            checksums[shard_name(number)] = hashed.hexdigest()
        return [(self._folder / name).stat().st_size for name in checksums], checksums

    def close(self) -> None:
        self._journal.close()
        self._shard.close()

    def _append(self, clip: ExaminedClip) -> _Packed:
        if self._shard_bytes and self._shard_bytes + len(clip.data) > SHARD_BYTES:
            self._end_shard()
            self._shard_number, self._shard_bytes = self._shard_number + 1, 0
            self._hashes.append(xxhash.xxh3_64())
            self._shard = self._open_shard()
        member = tarfile.TarInfo(f"{clip.row:09d}.{clip.suffix}")
        member.size = len(clip.data)
        header, padding = member.tobuf(tarfile.USTAR_FORMAT), -member.size % tarfile.BLOCKSIZE
        for part in (header, clip.data, bytes(padding)):
            self._shard.write(part)
            self._hashes[-1].update(part)
        self.checksums[clip.row] = bytes_checksum(clip.data)
        offset = self._shard_bytes + len(header)
        self._shard_bytes = offset + member.size + padding
        return _Packed(clip.row, clip.samples, clip.digest, self._shard_number, offset, member.size)

    def _end_shard(self) -> None:
        self._shard.write(END_OF_TAR)
        self.commit()
        self._shard.close()

    def _open_shard(self) -> IO[bytes]:
        shard = io.BufferedWriter(
            AppendedFile(self._folder / shard_name(self._shard_number)), 1 << 20
        )
        shard.truncate(self._shard_bytes)
        return shard

    def _replay(self) -> None:
        """Restore the journal's state, and drop its lines from the first faulty one on."""
        valid_bytes, stamps = 0, set[str]()
        megabytes = sum(path.stat().st_size for path in self._folder.glob("audio-*.tar")) // 10**6
        with (
            (self._folder / JOURNAL).open("rb") as journal,
            ProgressBar("Checking", megabytes, "MB") as bar,
        ):
            for text in journal:
                try:
                    line = checked_record(dict(json.loads(text[: text.index(b"\n")])))
                    bar.advance(self._replay_line(line) // 10**6)
                except (ValueError, TypeError, LookupError, FileNotFoundError):
                    break
                valid_bytes += len(text)
                stamps.add(line.get("corpus_stamp", ""))
        self.is_trusted = stamps <= {self._corpus_stamp} and "" not in stamps
        self._journal.truncate(valid_bytes)

    def _replay_line(self, line: JsonObject) -> int:
        """Return how many bytes it adds to the shards. If it raises, nothing has changed."""
        records = [
            _Packed(*values) if len(values) == len(_Packed._fields) else _Rejected(*values)
            for values in line["rows"]
        ]
        # An earlier release wrote no remarks.
        remarked = [_Remarked(*values) for values in line.get("remarks", ())]
        if any(record.row not in range(len(self.done)) for record in records):
            raise ValueError("a row is not in the listing")
        start, hashes = self._shard_bytes, [*self._hashes[:-1], self._hashes[-1].copy()]
        if line["shard"] != self._shard_number:
            rest = self._read(self._shard_number, start, len(END_OF_TAR) + 1)
            if line["shard"] != self._shard_number + 1 or rest != END_OF_TAR:
                raise ValueError("the shard before it is not whole")
            start, hashes = 0, [*hashes, xxhash.xxh3_64()]
        checksums, end = {}, start
        for clip in records:
            if isinstance(clip, _Packed) and clip.size:
                first, size = member_span(clip.offset, clip.size)
                member = self._read(clip.shard, first, size)
                is_next = (clip.shard, first) == (line["shard"], end)
                if not is_next or not is_whole_member(member, clip.size):
                    raise ValueError("a clip is not in its place")
                hashes[-1].update(member)
                checksums[clip.row] = bytes_checksum(member[clip.offset - first :][: clip.size])
                end += size
        if line["end"] != end or line.get("shard_checksum") not in (None, hashes[-1].hexdigest()):
            raise ValueError("the shard's checksum is wrong")
        for record in records:
            self._apply(record)
        for remark in remarked:
            self._apply_remarks(remark)
        self.checksums[list(checksums)] = np.array(list(checksums.values()), np.uint64)
        self._shard_number, self._shard_bytes, self._hashes = line["shard"], end, hashes
        return end - start

    def _read(self, shard: int, offset: int, size: int) -> bytes:
        with (self._folder / shard_name(shard)).open("rb") as file:
            file.seek(max(offset, 0))
            return file.read(size)

    def _apply_remarks(self, record: _Remarked) -> None:
        self.channels[record.row] = record.channels
        self.remarks[record.row, record.remarks] = True

    def _apply(self, record: _Packed | _Rejected) -> None:
        self.done[record.row] = True
        if isinstance(record, _Rejected):
            self.rejections[record.row] = (record.reason, record.detail)
        else:
            self.rejections.pop(record.row, None)
            for column, value in zip(self.columns.values(), record[1:], strict=True):
                column[record.row] = value
