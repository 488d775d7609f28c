"""`logs`: what a run's jobs have printed."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from earsmith.commands.status import opened
from earsmith.commands.wait import watch


def logs(run: str | Path, *, follow: bool = False) -> Iterator[str]:
    """The log's lines. With `follow`, they keep coming until the run ends."""
    folder, scheduler = opened(run)
    path = folder.chain.log if scheduler else folder.logs / "train.log"
    offset, seen = 0, list[str]()
    for _ in watch(run) if follow else [None]:
        remote = scheduler.remote_log(folder.chain, None) if scheduler else None
        if remote is not None:
            lines = list(remote)  # A restarted pod begins a new log.
            yield from lines[len(seen) :] if lines[: len(seen)] == seen else lines
            seen = lines
            continue
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(offset)
            for line in file:
                if line.endswith(b"\n"):
                    offset += len(line)
                    yield line[:-1].decode(errors="replace")
