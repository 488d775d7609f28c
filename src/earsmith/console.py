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

_copies: list[TextIO] = []


def note(message: str) -> None:
    """Tell the user something. A closed terminal or a full disk must not end the work."""
    _write(message, [sys.stderr, *_copies])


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
    _copies.append(log)
    try:
        yield
    finally:
        _copies.remove(log)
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
    """A bar with a few lines of text; without a terminal, the first line now and then."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._shown = self._logged = time.monotonic()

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
        return time.monotonic() - self._shown >= (0.25 if self._live else PLAIN_LINE_SECONDS)

    def show(self, fraction: float, line: str, *more: str) -> None:
        self._shown = time.monotonic()
        if not self._live:
            note(line)
            return
        if _copies and self._shown - self._logged >= PLAIN_LINE_SECONDS:
            self._logged = self._shown
            _write(line, _copies)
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
        self._first: tuple[float, int] | None = None

    def __enter__(self) -> "ProgressBar":
        super().__enter__()
        return self

    def advance(self, amount: int = 1) -> None:
        self._done += amount
        # The first piece pays for loading and compiling, so the pace is taken from its end.
        started, skipped = self._first = self._first or (time.monotonic(), self._done)
        if self.due and self._done:
            line = f"{self._title}: {self._done:,} of {self._total:,} {self._unit}"
            if self._done > skipped:
                each = (time.monotonic() - started) / (self._done - skipped)
                line += f", {duration(each * max(self._total - self._done, 0))} left"
            self.show(self._done / self._total, line)
