"""What a terminal shows of progress: rich's bar, with lines of text below it."""

import math
import sys
from collections.abc import Callable, Iterable

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress
from rich.text import Text


class ProgressDisplay(Progress):
    """Without a terminal it is disabled, and only estimates the time that is left."""

    lines: tuple[str, ...] = ()

    def __init__(self, total: float, clock: Callable[[], float]) -> None:
        super().__init__(
            BarColumn(60),
            console=Console(file=sys.stderr),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=math.inf,
            get_time=clock,
            disable=not (sys.stderr and sys.stderr.isatty()),
        )
        self.add_task("", total=total)
        [self.task] = self.tasks

    def get_renderables(self) -> Iterable[RenderableType]:
        if self.lines:
            first, *more = self.lines
            yield from super().get_renderables()
            yield Text(first)
            yield from (Text(line, no_wrap=True, overflow="ellipsis") for line in more)
