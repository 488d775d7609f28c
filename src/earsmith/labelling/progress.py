"""One line of progress for all workers, on whichever nodes they run.

A worker in a process of its own writes its notes and its figures to a file. The process that
holds the folder's lock reads all those files, and shows each note once.
"""

import json
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from earsmith.console import Status, duration, note
from earsmith.files import remove, write_text
from earsmith.launch.progress import RECORD_PREFIX
from earsmith.runs.job_folder import LabelFolder
from earsmith.runs.records import encode_line

_SAVE_SECONDS = 5.0


class WorkDone(NamedTuple):
    """What a worker has done since it last told."""

    dev_clips: int = 0
    seconds: float = 0.0
    earlier_seconds: float = 0.0
    """Of the audio that it found in the journals."""


def note_work(work: WorkDone) -> None:
    note(RECORD_PREFIX + json.dumps(work))


def worker_log(folder: Path, rank: int) -> Path:
    return folder / f"worker-{rank}.log"


class LabelProgress(Status):
    def __init__(self, folder: LabelFolder, worker_logs: Path, total_seconds: float) -> None:
        super().__init__()
        self._folder, self._worker_logs, self._total_seconds = folder, worker_logs, total_seconds
        self._offsets, self._notes, self._work = Counter[Path](), set[str](), WorkDone()
        self._begun_at, self._saved_at = time.monotonic(), 0.0

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._read_logs()
            self._save()
        super().__exit__()

    def add(self, work: WorkDone) -> None:
        self._work = WorkDone._make(map(sum, zip(self._work, work, strict=True)))
        if work.dev_clips and not self._work.seconds:  # The pace is measured after the dev clips.
            self._begun_at = time.monotonic()
        if work.seconds or work.dev_clips:
            remove(self._folder.chain.tries_file)

    def refresh(self) -> None:
        if self.due:
            self._read_logs()
            self.show(self._fraction(), self._line())
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                self._save()

    def _read_logs(self) -> None:
        for path in self._worker_logs.glob("worker-*.log"):
            with path.open("rb") as file:
                file.seek(self._offsets[path])
                whole, separator, _ = file.read().rpartition(b"\n")
            self._offsets[path] += len(whole + separator)
            for line in whole.decode(errors="replace").splitlines():
                if line.startswith(RECORD_PREFIX):
                    with suppress(ValueError):  # A killed pod may have left half a line.
                        self.add(WorkDone(*json.loads(line.removeprefix(RECORD_PREFIX))))
                elif line not in self._notes:
                    self._notes.add(line)
                    note(line)

    def _seconds_done(self) -> float:
        return self._work.seconds + self._work.earlier_seconds

    def _fraction(self) -> float:
        """It stays below one, since the total is an estimate."""
        return min(self._seconds_done() / max(self._total_seconds, 1), 0.99)

    def _line(self) -> str:
        work, done = self._work, self._seconds_done()
        if work.dev_clips and not work.seconds:
            return f"Dev: {work.dev_clips:,} clips"
        line = f"Labelling: {duration(done)} of about {duration(max(self._total_seconds, done))}"
        if work.seconds and done < self._total_seconds:
            pace = work.seconds / (time.monotonic() - self._begun_at)
            line += f", {duration((self._total_seconds - done) / pace)} left"
        return line

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self._seconds_done():  # Until then, the last job's figure is the better one.
            save_fraction(self._folder, self._fraction())


def save_fraction(folder: LabelFolder, fraction: float) -> None:
    """For `status`."""
    write_text(folder.metrics_file, encode_line({"fraction": round(fraction, 4)}).decode())
