"""The two decoders behind one generator: libsndfile where it can, FFmpeg for the rest.

libsndfile is about three times as fast. It reads from a file descriptor, because reading from a
Python object takes the GIL for every MP3 frame.
"""

import io
import os
import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from earsmith.audio.headers import Patch, length_patch, mpeg_frames_follow
from earsmith.audio.quiet_stderr import quiet_stderr

MIN_RATE, MAX_RATE = 1_000, 768_000
_BLOCK_VALUES = 1 << 20
# FFmpeg also opens playlists, which can name other files and URLs. These formats cannot.
_FFMPEG_FORMATS = "aac,aiff,amr,ape,asf,au,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav,wv"
_PLAIN_SUBTYPES = ("PCM", "FLOAT", "DOUBLE")


class AudioError(Exception):
    """Why this audio cannot be used."""


class Block(NamedTuple):
    """Mono samples at the recording's own rate."""

    samples: NDArray[np.float32]
    rate: int
    codec: str  # "pcm" when it is not compressed


class _Forwards(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after every read unless told that it cannot, and in MP3 a seek is lossy."""

    def seekable(self) -> bool:
        return False


class _Patched(io.FileIO):
    """A file as it would read with a patch, for one that is not ours to change."""

    def __init__(self, descriptor: int, patch: Patch) -> None:
        super().__init__(descriptor, closefd=False)
        self._patch = patch

    def readinto(self, buffer: Any) -> int:
        start = self.tell()
        count = super().readinto(buffer) or 0
        for at, byte in enumerate(self._patch.data, self._patch.offset - start):
            if 0 <= at < count:
                memoryview(buffer)[at] = byte
        return count


@contextmanager
def _in_memory(data: bytes) -> Iterator[int]:
    if hasattr(os, "memfd_create"):
        file: Any = io.FileIO(os.memfd_create("audio"), "r+")
    else:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    with file:
        view = memoryview(data)
        while view:
            view = view[file.write(view) :]
        file.seek(0)
        yield file.fileno()


def blocks_of_bytes(data: bytes) -> Generator[Block, None, None]:
    if patch := length_patch(lambda count, at: data[at : at + count], len(data)):
        data = data[: patch.offset] + patch.data + data[patch.offset + len(patch.data) :]
    with _in_memory(data) as descriptor:
        yield from _blocks(descriptor, len(data), None)


def blocks_of_file(descriptor: int) -> Generator[Block, None, None]:
    size = os.fstat(descriptor).st_size
    yield from _blocks(descriptor, size, length_patch(partial(os.pread, descriptor), size))


def _blocks(descriptor: int, size: int, patch: Patch | None) -> Iterator[Block]:
    if not size:
        raise AudioError("the file is empty")
    done = 0
    try:
        with quiet_stderr():
            # libsndfile closes a descriptor that it fails to open, so it gets its own.
            sound = _Forwards(_Patched(descriptor, patch) if patch else os.dup(descriptor))
        with sound:
            for block in _sndfile_blocks(sound):
                done += len(block.samples)
                yield block
            at = os.lseek(descriptor, 0, os.SEEK_CUR)
            read_at = partial(os.pread, descriptor)
            if done and not (sound.format == "MP3" and mpeg_frames_follow(read_at, at)):
                return
    except soundfile.SoundFileError:
        pass
    os.lseek(descriptor, 0, os.SEEK_SET)
    for block in _ffmpeg_blocks(descriptor):
        if len(block.samples) > done:
            yield block._replace(samples=block.samples[done:])
        done = max(done - len(block.samples), 0)


def _sndfile_blocks(sound: _Forwards) -> Iterator[Block]:
    rate, channels, subtype = _checked_rate(sound.samplerate), sound.channels, sound.subtype
    codec = "flac" if sound.format == "FLAC" else subtype.lower()
    if codec.upper().startswith(_PLAIN_SUBTYPES):
        codec = "pcm"
    wanted = min(sound.frames + 1, _BLOCK_VALUES // channels)
    while True:
        with quiet_stderr():
            samples = sound.read(wanted, dtype="float32")
        if len(samples):
            yield Block(_mono(samples.T), rate, codec)
        if len(samples) < wanted:
            return


def _ffmpeg_blocks(descriptor: int) -> Iterator[Block]:
    import av

    options = {"format_whitelist": _FFMPEG_FORMATS, "protocol_whitelist": "none"}
    head = os.pread(descriptor, 64, 0)
    try:
        with (
            io.FileIO(descriptor, closefd=False) as file,
            av.open(_Nameless(file), "r", options=options, metadata_errors="ignore") as container,
        ):
            if not container.streams.audio or not container.streams.audio[0].codec_context:
                raise AudioError("the file has no sound track that can be decoded")
            stream = container.streams.audio[0]
            stream.codec_context.thread_count = 1
            name = stream.codec_context.name
            codec = "pcm" if name.startswith("pcm") else name
            # It keeps the first frame's rate and channels, and changes only the sample format.
            to_float = av.AudioResampler(format="fltp")
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.error.InvalidDataError:
                    if not name.startswith("mp3"):
                        raise
                    continue  # A tag between two frames.
                for frame in frames:
                    for plain in to_float.resample(frame):
                        yield Block(_mono(_planes(plain)), _checked_rate(plain.rate), codec)
    except (av.error.FFmpegError, ValueError) as error:
        raise AudioError(_what_it_is(head)) from error


class _Nameless:
    """Hides a file's name from FFmpeg, which would take it as a hint of the format."""

    def __init__(self, file: io.FileIO) -> None:
        self.read, self.tell, self._file = file.read, file.tell, file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except OSError:
            return -1


def _planes(frame: Any) -> NDArray[np.float32]:
    if len(frame.layout.channels) > 7:  # PyAV miscounts the planes of such a frame, and crashes.
        raise AudioError("it has more than 7 channels: save it as WAV or FLAC")
    planes: NDArray[np.float32] = frame.to_ndarray()
    return planes


def _mono(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    if channels.ndim == 1:
        return channels
    mixed: NDArray[np.float32] = channels[0].copy()
    with np.errstate(all="ignore"):
        for channel in channels[1:]:
            mixed += channel
        mixed /= len(channels)
    return mixed


def _checked_rate(rate: int) -> int:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"its sample rate, {rate:,} Hz, is outside {MIN_RATE:,} to {MAX_RATE:,}")
    return rate


def _what_it_is(head: bytes) -> str:
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not audio: run git lfs pull"
    if head.lstrip().startswith(b"<"):
        return "it is a web page or XML, not audio"
    return "it is damaged, or not in a known audio format"
