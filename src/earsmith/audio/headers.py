"""Headers that state the wrong length, which libsndfile would believe.

A recorder that was killed, or that wrote to a pipe, never went back to fill the length in.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

ReadAt = Callable[[int, int], bytes]  # (count, offset), as os.pread takes them

_MAX_CHUNKS = 64
_CHUNK_NAME = re.compile(rb"[A-Za-z_][A-Za-z0-9 _]{3}")
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
_PADDING_BYTES = 512


class Patch(NamedTuple):
    offset: int
    data: bytes


def length_patch(read_at: ReadAt, size: int) -> Patch | None:
    """The bytes to change so that the decoder reads to the true end of the audio."""
    head = read_at(26, 0)
    if head[:4] == b"fLaC" and len(head) == 26:
        return Patch(21, bytes([head[21] & 0xF0, 0, 0, 0, 0]))  # Zero samples means "unknown".
    if head[:4] == b"RIFF" and head[8:12] == b"WAVE":
        return _wave_patch(read_at, size)
    return None


def _wave_patch(read_at: ReadAt, size: int) -> Patch | None:
    at = 12
    for _ in range(_MAX_CHUNKS):
        chunk = read_at(8, at)
        if len(chunk) < 8:
            break
        stated = int.from_bytes(chunk[4:], "little")
        if chunk[:4] == b"data":
            end = at + 8 + stated
            # Some writers leave out the byte that pads a chunk to an even size.
            ends = {end, end + stated % 2}
            if size - end <= _PADDING_BYTES or any(_is_chunk(read_at, e, size) for e in ends):
                break
            return Patch(at + 4, min(size - at - 8, 0xFFFFFFFF).to_bytes(4, "little"))
        at += 8 + stated + stated % 2
    return None


def _is_chunk(read_at: ReadAt, at: int, size: int) -> bool:
    chunk = read_at(8, at)
    fits = at + 8 + int.from_bytes(chunk[4:], "little") <= size + 1
    return chunk.startswith(_TAGS) or bool(fits and _CHUNK_NAME.match(chunk))


def mpeg_frames_follow(read_at: ReadAt, at: int) -> bool:
    """Whether more MP3 audio lies where the decoder stopped, and not just tags or padding.

    Without a Xing header the length is a guess from the first frame's bit rate, and in files
    that were joined the header counts only the first.
    """
    rest = read_at(1 << 16, at)
    if rest.startswith(b"APETAGEX"):  # It may hold a picture, whose bytes can look like frames.
        return False
    return len(re.findall(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xef]", rest)) > 3
