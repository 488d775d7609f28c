"""Decoding a clip once: is it usable, how long is it, and which bytes go into the store?"""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from earsmith.audio.decode import SAMPLE_RATE, AudioError, Recording, TooLongError, decode_native
from earsmith.settings.data import Storage
from earsmith.text.vocabulary import ctc_frames

MAX_CLIP_SECONDS = 30 * 60
MAX_CLIP_BYTES = 1_000_000_000
SILENT_PEAK = 2.0**-15
# No model here gives more frames. The trainer applies the exact rule for the model in hand.
FRAMES_A_SECOND = 50
_SUFFIXES = {
    "mpeg_layer_iii": "mp3",
    "mp3float": "mp3",
    "vorbis": "ogg",
    "aac": "m4a",
    "alac": "m4a",
}


class Wanted(NamedTuple):
    """A row of the listing."""

    row: int
    spoken: str
    """The text that the audio must be long enough for; empty where length is no fault."""
    start: float | None
    end: float | None


class Outcome(NamedTuple):
    row: int
    reason: str = ""
    detail: str = ""
    samples: int = 0
    digest: int = 0
    data: bytes = b""
    suffix: str = ""


def examine_file(data: bytes, wanted: Sequence[Wanted], storage: Storage) -> list[Outcome]:
    try:
        recording = decode_native(data, max_seconds=MAX_CLIP_SECONDS)
    except AudioError as error:
        return [failed(one, error) for one in wanted]
    return [_examine(one, recording, data, storage) for one in wanted]


def examine_segments(
    blocks: Iterable[NDArray[np.float32]], wanted: Sequence[Wanted], storage: Storage
) -> list[Outcome]:
    """Cut segments from a recording of any length, holding only what is still needed."""
    outcomes = []
    try:
        for one, samples in _segments(blocks, sorted(wanted, key=lambda one: one.start or 0)):
            if isinstance(samples, AudioError):
                outcomes.append(failed(one, samples))
            else:
                recording = Recording(samples, SAMPLE_RATE, "pcm", float(np.abs(samples).max()))
                outcomes.append(_examine(one, recording, b"", storage))
    except AudioError as error:
        done = {outcome.row for outcome in outcomes}
        outcomes += [failed(one, error) for one in wanted if one.row not in done]
    return outcomes


def failed(wanted: Wanted, error: AudioError) -> Outcome:
    reason = "audio-too-long" if isinstance(error, TooLongError) else "unreadable-audio"
    return Outcome(wanted.row, reason, str(error))


def _segments(
    blocks: Iterable[NDArray[np.float32]], wanted: Sequence[Wanted]
) -> Iterator[tuple[Wanted, NDArray[np.float32] | AudioError]]:
    source, held, held_from = iter(blocks), np.zeros(0, np.float32), 0
    longest = MAX_CLIP_SECONDS * SAMPLE_RATE
    for one in wanted:
        first = round((one.start or 0) * SAMPLE_RATE)
        last = first + longest + 1
        last = last if one.end is None else min(round(one.end * SAMPLE_RATE), last)
        parts, read = [held], held_from + len(held)
        while read < last and (block := next(source, None)) is not None:
            if read <= first:
                parts, held_from = [], read
            parts.append(block)
            read += len(block)
        held = parts[0] if len(parts) == 1 else np.concatenate(parts)
        samples = held[first - held_from : max(last - held_from, 0)]
        if last <= first:
            yield (
                one,
                AudioError(f"the segment ends at {one.end:g} s, which is not after its start"),
            )
        elif not len(samples):
            yield one, AudioError(f"the recording ends at {read / SAMPLE_RATE:.2f} s, before it")
        elif len(samples) > longest:
            yield one, TooLongError(f"it is longer than {MAX_CLIP_SECONDS // 60} minutes")
        else:
            yield one, samples


def _examine(wanted: Wanted, recording: Recording, original: bytes, storage: Storage) -> Outcome:
    seconds = recording.length / SAMPLE_RATE
    if recording.peak < SILENT_PEAK:
        return Outcome(wanted.row, "silent-audio", f"{seconds:.1f} s without a sound")
    frames = int(seconds * FRAMES_A_SECOND) + 1
    if frames < 2 * len(wanted.spoken) and frames < ctc_frames(list(map(ord, wanted.spoken))):
        detail = f"{seconds:.2f} s of audio for {len(wanted.spoken)} characters"
        return Outcome(wanted.row, "text-too-long", detail)
    if storage == "compact" and recording.codec != "pcm":
        data, suffix = original, _SUFFIXES.get(recording.codec, recording.codec)
    else:
        suffix = "wav" if storage == "wav" else "flac"
        data = encoded(recording.at_16k(), suffix)
    return Outcome(wanted.row, "", "", recording.length, _digest(recording), data, suffix)


def encoded(samples: NDArray[np.float32], suffix: str) -> bytes:
    """16-bit mono at 16 kHz. Audio that would clip is scaled down."""
    scale = 32768 / max(1.0, float(np.abs(samples).max()))
    pcm = np.rint(samples * scale).clip(-32768, 32767).astype(np.int16)
    file = io.BytesIO()
    soundfile.write(file, pcm, SAMPLE_RATE, "PCM_16", format=suffix)
    return file.getvalue()


def _digest(recording: Recording) -> int:
    """Of the sound and not the file, so that a new tag or container hides no copy."""
    some = np.rint(recording.samples[::23] * 1024).astype(np.int32)
    digest = hashlib.blake2b(some.tobytes(), digest_size=7, salt=b"%d" % recording.length)
    return int.from_bytes(digest.digest())
