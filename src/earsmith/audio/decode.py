"""Decoding any audio file to mono 16 kHz. A format with a header is recognised by content."""

import os
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soxr
from numpy.typing import NDArray

from earsmith.audio.blocks import (
    SAMPLE_RATE,
    AudioError,
    Block,
    DecodeOptions,
    DecodeReport,
    Remark,
)
from earsmith.audio.channels import mono_blocks
from earsmith.audio.sources import blocks_of_bytes, blocks_of_file
from earsmith.audio.spool import spooled
from earsmith.console import note, warn

__all__ = [
    "SAMPLE_RATE",
    "AudioError",
    "Recording",
    "TooLongError",
    "decode",
    "decode_native",
    "decode_stream",
    "holds_sound",
    "read_audio",
    "resampled",
    "stream_audio",
]

_NO_SAMPLES = "it holds no samples"
_DEFAULT_OPTIONS = DecodeOptions()


class TooLongError(AudioError):
    """The audio is longer than the limit that the caller set."""


@dataclass(frozen=True)
class Recording:
    """Decoded mono audio at its own sample rate. Callers that only measure it skip resampling."""

    samples: NDArray[np.float32]
    rate: int
    peak: float
    """The largest absolute sample. For an MP3 that is clearly not silent, a lower bound of it."""
    report: DecodeReport

    @property
    def length(self) -> int:
        """The number of samples after resampling to 16 kHz."""
        return _resampled_length(len(self.samples), self.rate)

    def at_16k(self) -> NDArray[np.float32]:
        if self.rate == SAMPLE_RATE:
            return self.samples
        return _trim_or_pad(soxr.resample(self.samples, self.rate, SAMPLE_RATE), self.length)


def decode_native(
    data: bytes, options: DecodeOptions = _DEFAULT_OPTIONS, *, max_seconds: float = float("inf")
) -> Recording:
    """Decode a file's bytes. They are resampled only if their rate changes along the way."""
    report, parts, seconds = DecodeReport(), list[Block](), 0.0
    open_blocks = partial(blocks_of_bytes, data, options, report)
    with closing(mono_blocks(open_blocks, options.channel, report)) as blocks:
        for block in blocks:
            parts.append(block)
            if (seconds := seconds + block.seconds) > max_seconds:
                raise TooLongError(f"it is longer than {max_seconds / 60:g} minutes")
    if seconds * SAMPLE_RATE < 0.5:
        raise AudioError(_NO_SAMPLES)
    if all(part.rate == block.rate for part in parts):
        samples, rate = block.samples[0], block.rate
        # A single block is a view. It is copied only if it would keep a much larger buffer alive.
        buffer = samples if samples.base is None else np.asarray(samples.base)
        if len(parts) > 1 or buffer.size > 1.1 * samples.size or not samples.flags.c_contiguous:
            samples = np.concatenate([part.samples[0] for part in parts])
    else:
        samples, rate = np.concatenate(list(resampled(parts))), SAMPLE_RATE
        report.is_plain = False
    # MP3 decodes only to finite numbers, and a few of its samples show most clips to be loud.
    peak = _checked_peak(samples[::256]) if report.codec == "mpeg_layer_iii" else 0.0
    return Recording(samples, rate, peak if peak > 0.001 else _checked_peak(samples), report)


def decode(data: bytes, options: DecodeOptions = _DEFAULT_OPTIONS) -> NDArray[np.float32]:
    """Mono samples at 16 kHz. Thread-safe, and releases the GIL while it works."""
    return decode_native(data, options).at_16k()


def read_audio(path: Path) -> NDArray[np.float32]:
    """All of a file's samples. Any damage is an `AudioError`."""
    return np.concatenate(list(decode_stream(path, DecodeOptions(name=path.name), DecodeReport())))


def stream_audio(source: Path | BinaryIO, name: str = "") -> Iterator[NDArray[np.float32]]:
    """Whatever decodes of a file, in blocks. After the last, the user is told what was left out."""
    path, report = name or str(source), DecodeReport()
    yield from decode_stream(source, DecodeOptions(name=Path(path).name, skips_damage=True), report)
    if report.damaged_at is not None:
        warn(f"{path} is damaged, first at {report.damaged_at:.1f} s, so words may be missing.")
    elif Remark.CUT_SHORT in report.remarks:
        warn(f"{path} seems to be cut short or damaged, so words may be missing.")
    if Remark.CLOCK_JUMPS in report.remarks:
        warn(f"{path} has timestamps that jump too far to be true. Times do not follow the jump.")
    if Remark.GAPS in report.remarks:
        note(f"{path} has gaps in its timestamps, which count as silence.")
    if Remark.OTHER_TRACKS in report.remarks:
        note(f"{path}: only {report.track} is read.")
    if Remark.CHANNELS_CANCEL in report.remarks:
        note(f"{path}: a channel is left out, because it would cancel another.")


def holds_sound(path: Path) -> bool:
    """Whether this is a regular file with some sound that decodes."""
    if not path.is_file():
        return False
    options = DecodeOptions(channel=0, name=path.name, skips_damage=True)
    try:
        with closing(decode_stream(path, options, DecodeReport())) as blocks:
            next(blocks)
    except AudioError:
        return False
    return True


def decode_stream(
    source: Path | bytes | BinaryIO, options: DecodeOptions, report: DecodeReport
) -> Generator[NDArray[np.float32], None, None]:
    """The samples of `decode` in blocks of varying size, in constant memory."""
    if isinstance(source, bytes):
        open_blocks = partial(blocks_of_bytes, source, options, report)
        with closing(mono_blocks(open_blocks, options.channel, report)) as blocks:
            yield from resampled(blocks)
        return
    if not isinstance(source, Path):  # The decoders need to seek, and are faster on a descriptor.
        with spooled(source) as descriptor:
            yield from _decode_descriptor(descriptor, options, report)
        return
    try:
        file = source.open("rb", buffering=0)
    except OSError as error:
        raise AudioError((error.strerror or "it cannot be opened").lower()) from error
    with file:
        mode = os.fstat(file.fileno()).st_mode
        if stat.S_ISFIFO(mode):
            yield from decode_stream(file, options, report)
        elif stat.S_ISREG(mode):
            yield from _decode_descriptor(file.fileno(), options, report)
        else:
            raise AudioError("it is not a file")


def _decode_descriptor(
    descriptor: int, options: DecodeOptions, report: DecodeReport
) -> Iterator[NDArray[np.float32]]:
    open_blocks = partial(blocks_of_file, descriptor, options, report)
    with closing(mono_blocks(open_blocks, options.channel, report)) as blocks:
        yield from resampled(blocks)


def resampled(blocks: Iterable[Block]) -> Iterator[NDArray[np.float32]]:
    """Resample a stream of mono blocks to 16 kHz, each run of them from its own rate."""
    is_empty = True
    for rate, run in groupby(blocks, lambda block: block.rate):
        for samples in _resampled_run(run, rate):
            is_empty = False
            yield samples
    if is_empty:
        raise AudioError(_NO_SAMPLES)


def _resampled_run(blocks: Iterable[Block], rate: int) -> Iterator[NDArray[np.float32]]:
    """The total length is the same as `Recording.length`."""
    resampler, samples_in, samples_out = None, 0, 0
    for block in blocks:
        _checked_peak(samples := block.samples[0])
        samples_in += len(samples)
        if rate != SAMPLE_RATE:
            resampler = resampler or soxr.ResampleStream(rate, SAMPLE_RATE, 1, dtype="float32")
            samples = resampler.resample_chunk(samples)
        samples_out += len(samples)
        if len(samples):
            yield samples
    total = _resampled_length(samples_in, rate)
    if resampler and total > samples_out:
        yield _trim_or_pad(
            resampler.resample_chunk(np.zeros(0, np.float32), last=True), total - samples_out
        )


def _checked_peak(samples: NDArray[np.float32]) -> float:
    """The largest absolute sample. Raises AudioError if a sample is NaN or infinite."""
    peak = float(np.maximum(samples.max(), -samples.min()))
    if not np.isfinite(peak):
        raise AudioError("it holds samples that are not finite numbers")
    return peak


def _resampled_length(count: int, rate: int) -> int:
    return (count * SAMPLE_RATE + rate // 2) // rate


def _trim_or_pad(samples: NDArray[np.float32], length: int) -> NDArray[np.float32]:
    if len(samples) >= length:
        return samples[:length]
    return np.pad(samples, (0, length - len(samples)))
