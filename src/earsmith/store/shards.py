"""Writing clips into tar shards, with a journal from which an interrupted `prepare` continues.

A journal line is written only once the audio that it describes is on disk. To continue, the last
shard is truncated to the end that the journal gives.
"""

import io
import json
import os
import tarfile
import time
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from earsmith.audio.blocks import Remark
from earsmith.fence import AppendedFile
from earsmith.store.examine import ExaminedClip

JOURNAL = "journal.jsonl"
SHARD_BYTES = 1_000_000_000
COMMIT_SECONDS = 1.0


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


class ShardWriter:
    """Its arrays have one entry per row of the listing, and are restored from the journal."""

    def __init__(self, folder: Path, rows: int) -> None:
        self._folder = folder
        self.done = np.zeros(rows, bool)
        self.columns = {field: np.zeros(rows, np.int64) for field in _Packed._fields[1:]}
        self.rejections: dict[int, tuple[str, str]] = {}
        self.channels = np.zeros(rows, np.int16)
        self.remarks = np.zeros((rows, len(Remark)), bool)
        self._pending: list[_Packed | _Rejected] = []
        self._pending_remarks: list[_Remarked] = []
        self._shard_number, self._shard_bytes = 0, 0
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

    def commit(self) -> None:
        """Sync the shard to disk, and only then write its new clips to the journal."""
        self._shard.flush()
        os.fsync(self._shard.fileno())
        line = {"shard": self._shard_number, "end": self._shard_bytes, "rows": self._pending}
        self._journal.write(json.dumps(line | {"remarks": self._pending_remarks}).encode() + b"\n")
        self._pending, self._pending_remarks, self._last_commit_time = [], [], time.monotonic()

    def finish(self) -> list[int]:
        """End the last shard, and return the size of every shard in bytes."""
        self._end_shard()
        return [
            (self._folder / shard_name(n)).stat().st_size for n in range(self._shard_number + 1)
        ]

    def close(self) -> None:
        self._journal.close()
        self._shard.close()

    def _append(self, clip: ExaminedClip) -> _Packed:
        if self._shard_bytes and self._shard_bytes + len(clip.data) > SHARD_BYTES:
            self._end_shard()
            self._shard_number, self._shard_bytes = self._shard_number + 1, 0
            self._shard = self._open_shard()
        member = tarfile.TarInfo(f"{clip.row:09d}.{clip.suffix}")
        member.size = len(clip.data)
        header, padding = member.tobuf(tarfile.USTAR_FORMAT), -member.size % tarfile.BLOCKSIZE
        self._shard.writelines((header, clip.data, bytes(padding)))
        offset = self._shard_bytes + len(header)
        self._shard_bytes = offset + member.size + padding
        return _Packed(clip.row, clip.samples, clip.digest, self._shard_number, offset, member.size)

    def _end_shard(self) -> None:
        self._shard.write(bytes(2 * tarfile.BLOCKSIZE))
        self.commit()
        self._shard.close()

    def _open_shard(self) -> IO[bytes]:
        shard = io.BufferedWriter(
            AppendedFile(self._folder / shard_name(self._shard_number)), 1 << 20
        )
        shard.truncate(self._shard_bytes)
        return shard

    def _replay(self) -> None:
        """Restore the journal's state, and drop its lines from the first incomplete one on."""
        with (self._folder / JOURNAL).open("rb") as journal:
            valid_bytes = 0
            for text in journal:
                try:
                    line = json.loads(text)
                    size = (self._folder / shard_name(line["shard"])).stat().st_size
                except (ValueError, FileNotFoundError):
                    break
                if not text.endswith(b"\n") or size < line["end"]:
                    break
                for values in line["rows"]:
                    is_packed = len(values) == len(_Packed._fields)
                    self._apply(_Packed(*values) if is_packed else _Rejected(*values))
                for values in line.get("remarks", ()):  # An earlier release wrote none.
                    self._apply_remarks(_Remarked(*values))
                self._shard_number, self._shard_bytes = line["shard"], line["end"]
                valid_bytes += len(text)
        self._journal.truncate(valid_bytes)

    def _apply_remarks(self, record: _Remarked) -> None:
        self.channels[record.row] = record.channels
        self.remarks[record.row, record.remarks] = True

    def _apply(self, record: _Packed | _Rejected) -> None:
        self.done[record.row] = True
        if isinstance(record, _Rejected):
            self.rejections[record.row] = (record.reason, record.detail)
        else:
            for column, value in zip(self.columns.values(), record[1:], strict=True):
                column[record.row] = value
