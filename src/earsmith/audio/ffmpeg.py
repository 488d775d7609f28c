"""Decoding a sound track with FFmpeg, which is never allowed to open another file or a URL."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray

from earsmith.audio.blocks import (
    BLOCK_VALUES,
    AudioError,
    Block,
    DecodeOptions,
    DecodeReport,
    Remark,
    checked_rate,
)
from earsmith.audio.clock import TimedBlock, on_the_clock
from earsmith.audio.parts import FilePart

# These name other files or URLs, or are scripts that make up sound. No protocol is allowed either,
# so a playlist format that is missing here still opens nothing.
_REFUSED_FORMATS = {"avisynth", "concat", "dash", "hls", "imf", "sbg", "sdp", "vobsub"}
# FFmpeg would find the mp3 frames in a zip, Parquet, Arrow or tar file, and play them all.
_ARCHIVE = re.compile(rb"PK\x03\x04|PAR1|ARROW1|.{257}ustar", re.DOTALL)
# These have no timestamps. FFmpeg makes some up from bit rates, and they may drift.
_FORMATS_WITHOUT_CLOCK = {"aac", "mp3", "wav"}
# For other formats, FFmpeg's duration is a guess, or is measured from what is left of the file.
_FORMATS_WITH_DURATION = {"aiff", "ape", "asf", "caf", "flv", "matroska", "mov", "tta", "wv"}
_DURATION_TOLERANCE_SECONDS = 0.5
_TELEPHONE_RATE = "8000"


def ffmpeg_blocks(
    file: FilePart, raw_format: str | None, options: DecodeOptions, report: DecodeReport
) -> Iterator[Block | None]:
    """Yields None where the file is damaged. `raw_format` is for a file without a header."""
    if _ARCHIVE.match(file.read_at(262, 0)):
        raise AudioError("it is an archive, not audio")
    try:
        container = _open(file, raw_format)
    except (av.FFmpegError, ValueError):
        yield None
        return
    with container:
        frames = _frames(container, _sound_track(container, options, report), report)
        if options.is_stored or container.format.name in _FORMATS_WITHOUT_CLOCK:
            yield from _merged(frame.block for frame in frames)
        else:
            yield from _merged(on_the_clock(frames, report))


def piped_blocks(pipe: Any) -> Iterator[Block]:
    """Each frame as soon as it has arrived, from an object that has only `read`."""
    try:
        # FFmpeg would otherwise read seconds ahead, to make sure of the format.
        container = _open(pipe, None, probesize="4096", max_probe_packets="1")
    except (av.FFmpegError, ValueError) as error:
        raise AudioError("it is damaged, or in a format that cannot be read from a pipe") from error
    with container:
        track = _sound_track(container, DecodeOptions(), report := DecodeReport())
        is_empty = True
        for frame in _frames(container, track, report):
            if frame.block:
                is_empty = False
                yield frame.block
        if is_empty:
            raise AudioError("none of it decodes from a pipe, as MP4 often does not")


def stated_seconds(path: Path) -> float | None:
    """The length that a file's header or its bit rate gives, which may be wrong."""
    with (
        suppress(OSError, av.FFmpegError, ValueError),
        path.open("rb") as file,
        _open(FilePart(file.fileno(), range(path.stat().st_size)), None) as container,
    ):
        return max(container.duration or 0, 0) / av.time_base or None
    return None


def _open(file: FilePart, raw_format: str | None, **options: str) -> "av.container.InputContainer":
    return av.open(
        file,
        "r",
        format=raw_format,
        container_options={
            "format_whitelist": _allowed_formats(),
            "protocol_whitelist": "none",
            "sample_rate": _TELEPHONE_RATE,  # Only a format without a header takes this.
            **options,
        },
        metadata_errors="ignore",
    )


@cache
def _allowed_formats() -> str:
    return ",".join(sorted(av.formats_available - _REFUSED_FORMATS))


def _sound_track(container: Any, options: DecodeOptions, report: DecodeReport) -> Any:
    """The track that is marked as the default, or else the first."""
    tracks = [track for track in container.streams.audio if track.codec_context]
    if not tracks:
        raise AudioError("the file has no sound track that can be decoded")
    # A broadcast may announce a track that it never sends, which then has no rate.
    tracks = [track for track in tracks if track.codec_context.sample_rate] or tracks
    defaults = [track for track in tracks if track.disposition & Disposition.default]
    track = tracks[0] if options.is_stored or not defaults else defaults[0]
    if (count := len(container.streams.audio)) > 1:
        number = container.streams.audio.index(track) + 1
        report.track = f"sound track {number} of {count}" + ", the default," * bool(defaults)
        report.add(Remark.OTHER_TRACKS)
    videos = [v for v in container.streams.video if not v.disposition & Disposition.attached_pic]
    report.is_plain &= count == 1 and not videos
    name = track.codec_context.name
    report.codec = "pcm" if name.startswith("pcm") else name
    return track


def _frames(container: Any, track: Any, report: DecodeReport) -> Iterator[TimedBlock]:
    decoder, converter = track.codec_context, _FloatConverter()
    decoder.thread_count = 1
    is_mpeg = decoder.name.startswith(("mp1", "mp2", "mp3"))
    start, end = (container.start_time or 0) / av.time_base, 0.0
    # A recording of a broadcast may begin in the middle of a frame.
    is_tuning_in = container.format.name in ("mpegts", "mpeg")
    try:
        # Every stream counts towards the container's duration.
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                end = max(end, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            # An empty packet with a time is padding. One without a time flushes the decoder.
            if packet.stream is not track or (not packet.size and packet.pts is not None):
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                # In MP3, such a packet is a tag between two frames.
                if not (is_tuning_in or decoder.name.startswith("mp3")):
                    yield TimedBlock(None)
                continue
            for frame in frames:
                is_tuning_in = False
                # The first MPEG frame at a new rate is still labelled with the old one.
                rate = checked_rate(decoder.sample_rate if is_mpeg else frame.rate)
                time = None if frame.time is None else frame.time - start
                yield TimedBlock(Block(converter.samples_of(frame), rate), time)
    except (av.FFmpegError, ValueError):
        yield TimedBlock(None)
    except IndexError:
        pass  # After the last packet, PyAV trips over streams that a broadcast added on the way.
    stated_end = (container.duration or 0) / av.time_base
    has_duration = container.format.name.split(",")[0] in _FORMATS_WITH_DURATION
    if has_duration and stated_end - end > _DURATION_TOLERANCE_SECONDS:
        report.add(Remark.CUT_SHORT)


class _FloatConverter:
    """Changes only the sample format. A resampler is tied to the rate and layout it first saw."""

    def __init__(self) -> None:
        self._kind: tuple[str, str, int] | None = None
        self._resampler: Any = None

    def samples_of(self, frame: Any) -> NDArray[np.float32]:
        """(channels, samples)"""
        channels = frame.layout.nb_channels
        # Some releases of PyAV miscount more planes than this, and crash.
        is_planar = channels <= 7
        if (kind := (frame.format.name, frame.layout.name, frame.rate)) != self._kind:
            self._kind, self._resampler = kind, av.AudioResampler("fltp" if is_planar else "flt")
        (converted,) = self._resampler.resample(frame)
        samples: NDArray[np.float32] = converted.to_ndarray()
        return samples if is_planar else samples.reshape(-1, channels).T


def _merged(blocks: Iterable[Block | None]) -> Iterator[Block | None]:
    """Join frames into larger blocks, as long as their rate and channels stay the same."""
    run, values = list[Block](), 0

    def joined() -> Block:
        return Block(np.concatenate([block.samples for block in run], axis=1), run[0].rate)

    for block in blocks:
        if run and (
            block is None
            or (block.rate, len(block.samples)) != (run[0].rate, len(run[0].samples))
            or values >= BLOCK_VALUES
        ):
            yield joined()
            run, values = [], 0
        if block is None:
            yield None
        elif block.samples.size:
            run.append(block)
            values += block.samples.size
    if run:
        yield joined()
