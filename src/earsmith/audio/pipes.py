"""Decoding a pipe while it is still being written, as by a microphone."""

import re
from collections.abc import Iterator
from typing import BinaryIO

from earsmith.audio.blocks import SAMPLE_RATE, Block
from earsmith.audio.live import PcmDecoder
from earsmith.console import note

_HEAD_BYTES, _READ_BYTES = 12, 1 << 15
# How WAV, Ogg, FLAC, WebM, AIFF, AU, CAF, SPHERE, AMR, FLV, MP4, MP3 and AAC begin.
_HEADER = re.compile(
    rb"RIFF|RF64|OggS|fLaC|\x1aE\xdf\xa3|FORM|\.snd|caff|NIST|#!AMR|FLV\x01|....ftyp|ID3"
    rb"|\xff[\xe3\xf1\xf2\xf3\xf9\xfa\xfb]",
    re.DOTALL,
)


class _Pipe:
    """Its `read` returns what has arrived, without waiting for as much as was asked."""

    def __init__(self, file: BinaryIO) -> None:
        self._read, self.head = getattr(file, "read1", file.read), b""
        while len(self.head) < _HEAD_BYTES and (more := self._read(_HEAD_BYTES)):
            self.head += more

    def read(self, count: int) -> bytes:
        given, self.head = self.head[:count], self.head[count:]
        return given or self._read(count)


def live_blocks(file: BinaryIO, raw_rate: int | None, name: str) -> Iterator[Block]:
    """Audio without a header is 16-bit mono PCM, at `raw_rate` if that is given."""
    pipe = _Pipe(file)
    header = _HEADER.match(pipe.head)
    # The two bytes that begin an MPEG frame may also be a first sample.
    if header and not (raw_rate and len(header[0]) == 2):
        from earsmith.audio.ffmpeg import piped_blocks  # PyAV is slow to import.

        yield from piped_blocks(pipe)
        return
    if not raw_rate and pipe.head:
        note(
            f"{name} has no header, so it is taken as 16-bit mono PCM at {SAMPLE_RATE:,} Hz. "
            "For another rate, add --sample-rate."
        )
    pcm = PcmDecoder()
    while piece := pipe.read(_READ_BYTES):
        yield Block(pcm.decode(piece).T, raw_rate or SAMPLE_RATE)
