"""Writing clips into tar shards, with a journal from which a killed pass continues.

A line of the journal is written only once the audio that it describes is on disk. To continue, the
last shard is cut back to where the journal says it ends.
"""

import json
import os
import tarfile
import time
from pathlib import Path
from typing import IO, Any

import numpy as np

from earsmith.store.examine import Outcome

JOURNAL = "journal.jsonl"
SHARD_BYTES = 1_000_000_000
COMMIT_SECONDS = 1.0
_FIELDS = ("samples", "digest", "shard", "offset", "size")


def shard_name(number: int) -> str:
    return f"audio-{number:05d}.tar"


class ShardWriter:
    def __init__(self, folder: Path, rows: int) -> None:
        self._folder = folder
        self.done = np.zeros(rows, bool)
        self.columns = {field: np.zeros(rows, np.int64) for field in _FIELDS}
        self.rejections: dict[int, tuple[str, str]] = {}
        self._pending: list[list[Any]] = []
        self._number, self._end = 0, 0
        self._journal = (folder / JOURNAL).open("a+b", buffering=0)
        self._replay()
        self._shard = self._open_shard()
        self._committed = time.monotonic()

    def add(self, outcome: Outcome) -> None:
        record: list[Any] = [outcome.row, outcome.reason, outcome.detail]
        if not outcome.reason and not outcome.data:
            record = [outcome.row, outcome.samples, outcome.digest, 0, 0, 0]
        elif not outcome.reason:
            if self._end and self._end + len(outcome.data) > SHARD_BYTES:
                self._end_shard()
                self._number, self._end = self._number + 1, 0
                self._shard = self._open_shard()
            member = tarfile.TarInfo(f"{outcome.row:09d}.{outcome.suffix}")
            member.size = len(outcome.data)
            header, padding = member.tobuf(tarfile.USTAR_FORMAT), -member.size % tarfile.BLOCKSIZE
            self._shard.writelines((header, outcome.data, bytes(padding)))
            offset = self._end + len(header)
            self._end = offset + member.size + padding
            record = [
                outcome.row,
                outcome.samples,
                outcome.digest,
                self._number,
                offset,
                member.size,
            ]
        self._apply(record)
        self._pending.append(record)
        if time.monotonic() - self._committed > COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        self._shard.flush()
        os.fsync(self._shard.fileno())
        line = {"shard": self._number, "end": self._end, "rows": self._pending}
        self._journal.write(json.dumps(line).encode() + b"\n")
        self._pending, self._committed = [], time.monotonic()

    def finish(self) -> list[int]:
        """End the last shard, and return every shard's size."""
        self._end_shard()
        return [(self._folder / shard_name(n)).stat().st_size for n in range(self._number + 1)]

    def close(self) -> None:
        self._journal.close()
        self._shard.close()

    def _end_shard(self) -> None:
        self._shard.write(bytes(2 * tarfile.BLOCKSIZE))
        self.commit()
        self._shard.close()

    def _open_shard(self) -> IO[bytes]:
        shard = (self._folder / shard_name(self._number)).open("ab", buffering=1 << 20)
        shard.truncate(self._end)
        return shard

    def _replay(self) -> None:
        with (self._folder / JOURNAL).open("rb") as journal:
            whole = 0
            for text in journal:
                try:
                    line = json.loads(text)
                    size = (self._folder / shard_name(line["shard"])).stat().st_size
                except (ValueError, FileNotFoundError):
                    break
                if not text.endswith(b"\n") or size < line["end"]:
                    break
                for record in line["rows"]:
                    self._apply(record)
                self._number, self._end, whole = line["shard"], line["end"], whole + len(text)
        self._journal.truncate(whole)

    def _apply(self, record: list[Any]) -> None:
        row, *values = record
        self.done[row] = True
        if len(values) == len(_FIELDS):
            for column, value in zip(self.columns.values(), values, strict=True):
                column[row] = value
        else:
            self.rejections[row] = (values[0], values[1])
