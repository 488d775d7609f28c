"""Decoding a pipe while it is still being written, as by a microphone."""

import re
import signal
from collections.abc import Iterator
from typing import BinaryIO

from earsmith.audio.blocks import SAMPLE_RATE, AudioError, Block
from earsmith.audio.live import PcmDecoder
from earsmith.console import note
from earsmith.signals import handling

_HEAD_BYTES, _READ_BYTES = 12, 1 << 15
# How WAV, Ogg, FLAC, WebM, AIFF, AU, CAF, SPHERE, AMR, FLV, MP4 and a tagged MP3 begin.
FILE_HEADER = re.compile(
    rb"RIF[FX]|RF64|OggS|fLaC|\x1aE\xdf\xa3|FORM|\.snd|caff|NIST|#!AMR|FLV\x01|....ftyp|ID3[\2-\4]",
    re.DOTALL,
)
# How a frame of MP3 or AAC begins. These bytes may also be a first sample.
_MPEG_FRAME = re.compile(rb"\xff[\xe3\xf1\xf2\xf3\xf9\xfa\xfb]")


class _Pipe:
    """Its `read` returns what has arrived, without waiting for as much as was asked."""

    def __init__(self, file: BinaryIO) -> None:
        self._read, self.head = getattr(file, "read1", file.read), b""
        self._is_waiting = self._is_interrupted = False

    def read_head(self) -> None:
        while len(self.head) < _HEAD_BYTES and (more := self._next(_HEAD_BYTES)):
            self.head += more

    def read(self, count: int) -> bytes:
        given, self.head = self.head[:count], self.head[count:]
        return given or self._next(count)

    def interrupt(self, *_: object) -> None:
        """The first Ctrl-C ends the audio. An exception would strike in the middle of a chunk."""
        must_raise, self._is_interrupted = self._is_waiting or self._is_interrupted, True
        if must_raise:
            raise KeyboardInterrupt

    def _next(self, count: int) -> bytes:
        try:
            self._is_waiting = True
            return b"" if self._is_interrupted else self._read(count)
        except KeyboardInterrupt:
            return b""
        finally:
            self._is_waiting = False


def live_blocks(file: BinaryIO, raw_rate: int | None, name: str) -> Iterator[Block]:
    """Audio without a header is 16-bit mono PCM, at `raw_rate` if that is given."""
    pipe = _Pipe(file)
    with handling(pipe.interrupt, signal.SIGINT):
        pipe.read_head()
        if not pipe.head:
            raise AudioError("it ended before any audio came")
        if FILE_HEADER.match(pipe.head):
            yield from _decoded(pipe, "")
        elif _MPEG_FRAME.match(pipe.head) and not raw_rate:
            yield from _decoded(pipe, " (if it is raw PCM, add --sample-rate)")
        else:
            if not raw_rate:
                note(
                    f"{name} has no header of WAV, Ogg, FLAC, WebM, MP3 or AAC, so it is taken as "
                    f"16-bit mono PCM at {SAMPLE_RATE:,} Hz. For another rate, add --sample-rate."
                )
            pcm = PcmDecoder()
            while piece := pipe.read(_READ_BYTES):
                yield Block(pcm.decode(piece).T, raw_rate or SAMPLE_RATE)


def _decoded(pipe: _Pipe, advice: str) -> Iterator[Block]:
    from earsmith.audio.ffmpeg import piped_blocks  # PyAV is slow to import.

    try:
        yield from piped_blocks(pipe)
    except AudioError as error:
        raise AudioError(f"{error}{advice}") from error
