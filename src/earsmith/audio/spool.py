"""Copying a pipe or a file object to a temporary file, so that memory stays flat."""

import io
import select
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from earsmith.audio.blocks import AudioError

_CHUNK_BYTES = 1 << 20


@contextmanager
def spooled(source: BinaryIO) -> Iterator[int]:
    """The descriptor of a copy of what is left to read. The source stays open."""
    if isinstance(source, io.TextIOBase):
        raise AudioError('it is open as text, and not with "rb"')
    with tempfile.TemporaryFile(buffering=0) as copy:
        while chunk := _next_chunk(source):
            try:
                view = memoryview(chunk)
                while view:
                    view = view[copy.write(view) :]
            except OSError as error:
                error.filename = tempfile.gettempdir()
                raise
        if not copy.tell():
            raise AudioError("it is empty, or has been read to its end")
        yield copy.fileno()


def _next_chunk(source: BinaryIO) -> bytes:
    try:
        # A pipe that does not block gives None while its writer is behind.
        while (chunk := source.read(_CHUNK_BYTES)) is None:
            select.select([source], [], [])
    except (OSError, ValueError) as error:
        raise AudioError(f"it cannot be read ({str(error).rstrip('.')})") from error
    return chunk
