"""Examining a clip: decoding it once to check it, measure it, and encode it for the store."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from earsmith.audio.blocks import DecodeOptions, DecodeReport, Remark
from earsmith.audio.decode import (
    SAMPLE_RATE,
    AudioError,
    Recording,
    TooLongError,
    decode_native,
    decode_stream,
)
from earsmith.settings.data import Storage

MAX_CLIP_SECONDS = 30 * 60
MAX_CLIP_BYTES = 1_000_000_000
SILENT_PEAK = 2.0**-15
# Nobody speaks faster than this. A model's own limit is applied when a run is planned.
MAX_CHARACTERS_PER_SECOND = 50
# Rounded times may put a segment's end this far past its recording's. Kaldi allows the same.
MAX_OVERSHOOT_SECONDS = 0.5
_CODEC_SUFFIXES = {
    "mpeg_layer_iii": "mp3",
    "mp3float": "mp3",
    "vorbis": "ogg",
    "aac": "m4a",
    "alac": "m4a",
}


class ClipRequest(NamedTuple):
    """A row of the listing to examine."""

    row: int
    characters: int
    """The length of the transcript that must fit the audio, or 0 to skip that check."""
    start: float | None
    """Seconds into the recording, or None for a whole file."""
    end: float | None
    channel: int | None
    """Counted from 0, or None for all of them, mixed."""
    has_words: bool = True
    """False for a held-out clip in which nothing is said, which may well be silent."""


class ExaminedClip(NamedTuple):
    """Either why a clip is rejected, or its audio as it will be stored."""

    row: int
    reason: str = ""
    """Empty for a usable clip."""
    detail: str = ""
    samples: int = 0
    digest: int = 0
    data: bytes = b""
    suffix: str = ""
    remarks: frozenset[Remark] = frozenset()
    channels: int = 0
    """How many its recording has, if its row names one of them."""


def examine_file(
    data: bytes, name: str, requests: Sequence[ClipRequest], storage: Storage
) -> list[ExaminedClip]:
    """Decode one file, and examine it for each row that uses the whole of it.

    The rows all name the same channel.
    """
    options = DecodeOptions(requests[0].channel, name)
    try:
        recording = decode_native(data, options, max_seconds=MAX_CLIP_SECONDS)
    except AudioError as error:
        return [reject_audio(request, error) for request in requests]
    return [_examine(request, recording, data, storage) for request in requests]


def examine_segments(
    source: Path | bytes, name: str, requests: Sequence[ClipRequest], storage: Storage
) -> Iterator[ExaminedClip]:
    """Examine segments of a recording of any length, which is decoded as a stream.

    The rows all name the same channel.
    """
    done, report = set(), DecodeReport()
    blocks = decode_stream(source, DecodeOptions(requests[0].channel, name), report)
    try:
        for request, samples in _cut_segments(
            blocks, sorted(requests, key=lambda request: request.start or 0)
        ):
            if isinstance(samples, AudioError):
                yield reject_audio(request, samples)
            else:
                recording = Recording(samples, SAMPLE_RATE, float(np.abs(samples).max()), report)
                yield _examine(request, recording, b"", storage)
            done.add(request.row)
    except AudioError as error:
        yield from (reject_audio(request, error) for request in requests if request.row not in done)


def reject_audio(request: ClipRequest, error: AudioError) -> ExaminedClip:
    reason = "audio-too-long" if isinstance(error, TooLongError) else "unreadable-audio"
    return ExaminedClip(request.row, reason, str(error))


def _cut_segments(
    blocks: Iterable[NDArray[np.float32]], requests: Sequence[ClipRequest]
) -> Iterator[tuple[ClipRequest, NDArray[np.float32] | AudioError]]:
    """Yield each segment's samples, or its error. `requests` must be sorted by start."""
    source, buffer, buffer_start = iter(blocks), np.zeros(0, np.float32), 0
    max_samples = MAX_CLIP_SECONDS * SAMPLE_RATE
    for request in requests:
        start = round((request.start or 0) * SAMPLE_RATE)
        end = start + max_samples + 1
        end = end if request.end is None else min(round(request.end * SAMPLE_RATE), end)
        # No later segment begins earlier, so what lies before this one is never needed again.
        passed = min(start - buffer_start, len(buffer))
        buffer, buffer_start = buffer[passed:], buffer_start + passed
        parts, samples_read = [buffer], buffer_start + len(buffer)
        while samples_read < end and (block := next(source, None)) is not None:
            if samples_read <= start:
                parts, buffer_start = [], samples_read
            parts.append(block)
            samples_read += len(block)
        buffer = parts[0] if len(parts) == 1 else np.concatenate(parts)
        samples = buffer[start - buffer_start : max(end - buffer_start, 0)]
        if end <= start:
            yield (
                request,
                AudioError(f"the segment ends at {request.end:g} s, which is not after its start"),
            )
        elif not len(samples):
            yield (
                request,
                AudioError(f"the recording ends at {samples_read / SAMPLE_RATE:.2f} s, before it"),
            )
        elif request.end is not None and end - samples_read > MAX_OVERSHOOT_SECONDS * SAMPLE_RATE:
            detail = f"the recording ends at {samples_read / SAMPLE_RATE:.2f} s"
            yield request, AudioError(f"{detail}, and the segment at {request.end:g} s")
        elif len(samples) > max_samples:
            yield request, TooLongError(f"it is longer than {MAX_CLIP_SECONDS // 60} minutes")
        else:
            yield request, samples


def _examine(
    request: ClipRequest, recording: Recording, original: bytes, storage: Storage
) -> ExaminedClip:
    seconds = recording.length / SAMPLE_RATE
    if recording.peak < SILENT_PEAK and request.has_words:
        return ExaminedClip(request.row, "silent-audio", f"{seconds:.1f} s without a sound")
    if request.characters > MAX_CHARACTERS_PER_SECOND * seconds:
        detail = f"{seconds:.2f} s of audio for {request.characters} characters"
        return ExaminedClip(request.row, "text-too-long", detail)
    report = recording.report
    # The store's reader decodes a file's first stream whole, so only such a file is kept as it is.
    is_the_clip = original and request.channel is None and report.is_plain
    if storage == "compact" and is_the_clip and report.codec != "pcm":
        data, suffix = original, _CODEC_SUFFIXES.get(report.codec, report.codec)
    else:
        suffix = "wav" if storage == "wav" else "flac"
        data = encode_audio(recording.at_16k(), suffix)
    return ExaminedClip(
        request.row,
        samples=recording.length,
        digest=sound_digest(recording),
        data=data,
        suffix=suffix,
        # A segment that is cut short has been rejected.
        remarks=report.remarks if original else report.remarks - {Remark.CUT_SHORT},
        channels=0 if request.channel is None else report.channels,
    )


def encode_audio(samples: NDArray[np.float32], suffix: str) -> bytes:
    """Encode 16 kHz mono as 16-bit WAV or FLAC. Audio that would clip is scaled down."""
    scale = 32768 / max(1.0, float(np.abs(samples).max()))
    pcm = np.rint(samples * scale).clip(-32768, 32767).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, pcm, SAMPLE_RATE, "PCM_16", format=suffix)
    return file.getvalue()


def sound_digest(recording: Recording) -> int:
    """A hash of the decoded sound, so that a copy with other tags or container still matches."""
    coarse_samples = np.rint(recording.samples[::23] * 1024).astype(np.int32)
    digest = hashlib.blake2b(coarse_samples.tobytes(), digest_size=7, salt=b"%d" % recording.length)
    return int.from_bytes(digest.digest())
