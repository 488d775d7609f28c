"""Notes and progress on standard error: live on a terminal, plain lines anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.live import Live

PLAIN_LINE_SECONDS = 10.0

_log_files: list[TextIO] = []


def note(message: str) -> None:
    """Tell the user something. A closed terminal or a full disk must not end the work."""
    _write(message, [sys.stderr, *_log_files])


def _write(message: str, streams: list[TextIO]) -> None:
    for stream in streams:
        with suppress(OSError):
            print(message, file=stream, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


@contextmanager
def copied_to(path: Path) -> Iterator[None]:
    """Append every note to a log file as well."""
    log = path.open("a", encoding="utf-8", errors="backslashreplace")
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

    def __init__(self) -> None:
        self._live: Live | None = None
        self._shown_at = self._logged_at = time.monotonic()

    def __enter__(self) -> "Status":
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live

            self._live = Live(
                console=Console(file=sys.stderr),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            with suppress(OSError):
                self._live.stop()

    @property
    def due(self) -> bool:
        """Whether it is time to `show` again."""
        return time.monotonic() - self._shown_at >= (0.25 if self._live else PLAIN_LINE_SECONDS)

    def show(self, fraction: float, line: str, *more: str) -> None:
        self._shown_at = time.monotonic()
        if not self._live:
            note(line)
            return
        if _log_files and self._shown_at - self._logged_at >= PLAIN_LINE_SECONDS:
            self._logged_at = self._shown_at
            _write(line, _log_files)
        from rich.console import Group
        from rich.progress_bar import ProgressBar as Bar
        from rich.text import Text

        texts = [Text(text, no_wrap=True, overflow="ellipsis") for text in more]
        bar = Bar(total=1.0, completed=fraction, width=60)
        with suppress(OSError):
            self._live.update(Group(bar, Text(), Text(line), *texts), refresh=True)


class ProgressBar(Status):
    """Progress through a known amount of work: call `advance` inside its `with` block."""

    def __init__(self, title: str, total: int, unit: str = "clips") -> None:
        super().__init__()
        self._title, self._total, self._unit = title, max(total, 1), unit
        self._done = 0
        # The time and the amount done at the first call of `advance`.
        self._baseline: tuple[float, int] | None = None

    def __enter__(self) -> "ProgressBar":
        super().__enter__()
        return self

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        # The first piece of work includes loading and compiling, so the estimate leaves it out.
        started, done_before = self._baseline = self._baseline or (time.monotonic(), self._done)
        if self.due and self._done:
            line = f"{self._title}: {self._done:,} of {self._total:,} {self._unit}"
            if self._done > done_before:
                seconds_each = (time.monotonic() - started) / (self._done - done_before)
                line += f", {duration(seconds_each * max(self._total - self._done, 0))} left"
            self.show(self._done / self._total, line)
