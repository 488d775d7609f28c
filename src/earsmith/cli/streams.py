"""Standard streams that are closed, or whose reader has gone, as after `| head`."""

import io
import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def open_standard_streams() -> None:
    """Put the null device in place of a closed stream.

    Otherwise the next file to be opened would take its descriptor, and get what C code prints.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            raw = io.FileIO(descriptor, "w" if descriptor else "r", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace"))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A batch job's locale may be ASCII.
        sys.stdout.reconfigure(errors="backslashreplace")


@contextmanager
def until_reader_leaves() -> Iterator[None]:
    """End the block quietly once nobody reads standard output. Any other broken pipe is a fault."""
    try:
        yield
    except BrokenPipeError:
        poll = select.poll()
        poll.register(1, select.POLLERR | select.POLLHUP)
        if not poll.poll(0):
            raise


def flush_standard_streams() -> None:
    """Python's own last flush would print a traceback on failure, and change the exit status."""
    try:
        with until_reader_leaves():
            sys.stdout.flush()
    finally:
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                with Path(os.devnull).open("wb") as null:
                    os.dup2(null.fileno(), stream.fileno())
