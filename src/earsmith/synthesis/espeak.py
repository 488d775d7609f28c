"""A program that synthesises clips with the espeak-ng library: `espeak.py LIBRARY < clips.json`.

It runs in a process of its own because the library keeps global state and calls exit() on some
faults. Its working folder is the one that holds espeak-ng-data: the library cuts a long path short.
It imports only the standard library, and so starts in a few milliseconds.
"""

import ctypes
import json
import sys
import wave
from pathlib import Path
from typing import NamedTuple

# From espeak-ng's speak_lib.h.
SYNCHRONOUS_OUTPUT, DO_NOT_EXIT = 2, 0x8000
RATE, VOLUME, PITCH = 1, 2, 3
BY_CHARACTER, UTF8 = 1, 1
Receiver = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)


class ClipSpec(NamedTuple):
    split: str
    speaker: str
    path: str
    text: str
    voice: str
    words_per_minute: int
    pitch: int
    volume: int
    pause_seconds: float


def speak(library: str, clips: list[ClipSpec]) -> list[float]:
    """Write each clip's WAV file, and return the lengths in seconds."""
    espeak = ctypes.CDLL(library)
    sample_rate = espeak.espeak_Initialize(SYNCHRONOUS_OUTPUT, 0, b".", DO_NOT_EXIT)
    if sample_rate <= 0:
        sys.exit("its data cannot be read")
    espeak.espeak_ng_SetRandSeed(ctypes.c_long(1))  # Breath noise is otherwise seeded by the clock.
    blocks: list[bytes] = []

    def receive(samples: int | None, count: int, _events: int) -> int:
        if samples:
            blocks.append(ctypes.string_at(samples, 2 * count))
        return 0

    receiver = Receiver(receive)
    espeak.espeak_SetSynthCallback(receiver)
    seconds = []
    for clip in clips:
        blocks.clear()
        if espeak.espeak_SetVoiceByName(clip.voice.encode()):
            sys.exit(f"it has no voice {clip.voice}")
        espeak.espeak_SetParameter(RATE, clip.words_per_minute, 0)
        espeak.espeak_SetParameter(VOLUME, clip.volume, 0)
        espeak.espeak_SetParameter(PITCH, clip.pitch, 0)
        text = clip.text.encode()
        size = ctypes.c_size_t(len(text) + 1)
        if espeak.espeak_Synth(text, size, 0, BY_CHARACTER, 0, UTF8, None, None) or not any(blocks):
            sys.exit(f"it cannot say {clip.text!r}")
        pause = bytes(2 * round(clip.pause_seconds * sample_rate))
        pcm = b"".join([pause, *blocks, pause])
        with Path(clip.path).open("wb") as file, wave.open(file, "wb") as wav:
            wav.setparams((1, 2, sample_rate, 0, "NONE", ""))
            wav.writeframes(pcm)
        seconds.append(len(pcm) / 2 / sample_rate)
    return seconds


if __name__ == "__main__":
    try:
        specs = [ClipSpec(**fields) for fields in json.load(sys.stdin)]
        print(json.dumps({"seconds": speak(sys.argv[1], specs)}))
    except OSError as error:
        if error.errno is None:  # The library did not load.
            sys.exit(str(error))
        print(json.dumps({"errno": error.errno, "path": error.filename}))
