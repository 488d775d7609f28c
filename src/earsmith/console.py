"""Notes and progress on standard error: live on a terminal, plain lines anywhere else."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self, TextIO

from earsmith.fence import AppendedFile

PLAIN_LINE_SECONDS = 10.0

_log_files: list[TextIO] = []


def note(message: str) -> None:
    """Tell the user something. A closed terminal or a full disk must not end the work."""
    _write(message, [sys.stderr, *_log_files])


def _write(message: str, streams: list[TextIO]) -> None:
    # Standard error is None if it was closed, and `print` would take that for standard output.
    for stream in filter(None, streams):
        with suppress(OSError):
            print(message, file=stream, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Append every note to a log file as well."""
    log = io.TextIOWrapper(AppendedFile(path), encoding="utf-8", errors="backslashreplace")
    _log_files.append(log)
    try:
        yield
    finally:
        _log_files.remove(log)
        with suppress(OSError):
            log.close()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.1f} h"


def size(byte_count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if byte_count >= scale:
            return f"{byte_count / scale:.1f} {unit}"
    return f"{byte_count / 1e3:.0f} kB"


class Status:
    """A live bar above a few lines of text. Without a terminal, only the first line is noted."""

    def __init__(self, total: float = 1.0) -> None:
        # rich takes a while to import, and most commands that end quickly show no progress.
        from earsmith.progress_display import ProgressDisplay

        self._display = ProgressDisplay(total, time.monotonic)
        self._shown_at = self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        if not self._display.disable:
            self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._display.disable:
            with suppress(OSError):
                self._display.stop()

    @property
    def due(self) -> bool:
        """Whether it is time to `show` again."""
        seconds = PLAIN_LINE_SECONDS if self._display.disable else 0.25
        return time.monotonic() - self._shown_at >= seconds

    def show(self, done: float, line: str, *more: str) -> None:
        """`done` is a fraction of the work, unless a total was given."""
        self._shown_at = time.monotonic()
        if self._display.disable:
            note(line)
            return
        if _log_files and self._shown_at - self._logged_at >= PLAIN_LINE_SECONDS:
            self._logged_at = self._shown_at
            _write(line, _log_files)
        self._display.lines = (line, *more)
        with suppress(OSError):
            self._display.update(self._display.task.id, completed=done, refresh=True)


class ProgressBar(Status):
    """Progress through a known amount of work: call `advance` inside its `with` block."""

    def __init__(self, title: str, total: int, unit: str = "clips") -> None:
        super().__init__(total := max(total, 1))
        self._title, self._total, self._unit, self._done = title, total, unit, 0

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        task = self._display.task
        # rich measures speed from the first update, so loading and compiling do not count.
        if self.due or not task.completed:
            self._display.update(task.id, completed=self._done)
        if self.due and self._done:
            line = f"{self._title}: {self._done:,} of {self._total:,} {self._unit}"
            if task.time_remaining is not None:
                line += f", {duration(task.time_remaining)} left"
            self.show(self._done, line)
