"""A small corpus of synthetic speech: short English commands in many espeak-ng voices."""

import itertools
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from typing import TypeVar

from earsmith.errors import UserError, require_extra
from earsmith.files import write_text
from earsmith.synthesis import espeak
from earsmith.synthesis.espeak import ClipSpec

SPLITS = ("train", "dev", "test")
# Dev and test each get one in this many of the voices, and of each pattern's sentences.
HELD_OUT_ONE_IN = 8

_DIGIT = "zero|one|two|three|four|five|six|seven|eight|nine"
# Spaces separate a pattern's slots, and | separates the words that can fill a slot.
PATTERNS = (
    f"go|move|look left|right|up|down|back {_DIGIT}",
    f"call|dial {_DIGIT} {_DIGIT}",
    f"open|close door|gate|window {_DIGIT}",
    f"start|stop|play track|timer {_DIGIT}",
    f"turn on|off light|fan|radio {_DIGIT}",
)
# The voice variants of espeak-ng, without the robotic and whispering ones.
VOICES = (
    "Alex|Alicia|Andrea|Andy|Annie|Denis|Diogo|Gene|Henrique|Hugo|Jacky|Lee|Marco|Mario|Michael|"
    "Mike|Nguyen|anika|antonio|aunty|belinda|boris|ed|f1|f2|f3|f4|f5|grandma|grandpa|gustave|"
    "iven|linda|m1|m2|m3|m4|m5|m6|m7|m8|marcelo|max|michel|miguel|norbert|pablo|paul|pedro|"
    "quincy|rob|robert|shelby|steph|travis|victor|zac"
)

T = TypeVar("T")


def synthesise_corpus(folder: Path, *, train: int, dev: int, test: int, seed: int = 0) -> Path:
    """Write `train.jsonl`, `dev.jsonl`, `test.jsonl` and their audio, and return the folder.

    The counts are of clips; an empty split gets no manifest. No voice and no sentence is in two
    splits. The same arguments give the same bytes.
    """
    require_extra("espeakng_loader", "demo", "Synthesising speech")
    audio_folder = folder.resolve() / "audio"
    audio_folder.mkdir(parents=True, exist_ok=True)
    clips = _plan_clips(audio_folder, dict(zip(SPLITS, (train, dev, test), strict=True)), seed)
    spoken = list(zip(clips, _speak(clips), strict=True))
    for split in SPLITS:
        rows = [
            {
                "audio_filepath": f"audio/{Path(clip.path).name}",
                "duration": round(seconds, 3),
                "text": clip.text,
                "speaker": clip.speaker,
            }
            for clip, seconds in spoken
            if clip.split == split
        ]
        if rows:
            write_text(folder / f"{split}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return folder


def _plan_clips(audio_folder: Path, counts: dict[str, int], seed: int) -> list[ClipSpec]:
    """Choose each clip's text, voice and delivery."""
    rng = random.Random(seed)
    voices = _split_at_random(VOICES.split("|"), rng)
    sentences = [_split_at_random(_all_sentences(pattern), rng) for pattern in PATTERNS]
    clips = []
    for split, count in counts.items():
        for number in range(count):
            cycle, pattern = divmod(number, len(PATTERNS))
            choices = sentences[pattern][split]
            speaker = rng.choice(voices[split])
            clip = ClipSpec(
                split=split,
                speaker=speaker,
                path=str(audio_folder / f"{split}-{number:05d}.wav"),
                text=choices[cycle % len(choices)],
                voice=f"en-us+{speaker}",
                words_per_minute=rng.randint(130, 170),
                pitch=rng.randint(35, 65),
                volume=rng.randint(40, 80),
                pause_seconds=rng.uniform(0.05, 0.15),
            )
            clips.append(clip)
    return clips


def _all_sentences(pattern: str) -> list[str]:
    slots = [slot.split("|") for slot in pattern.split()]
    return [" ".join(words) for words in itertools.product(*slots)]


def _split_at_random(items: list[T], rng: random.Random) -> dict[str, list[T]]:
    """Shuffle the items and divide them among the splits."""
    items = rng.sample(items, len(items))
    held_out = len(items) // HELD_OUT_ONE_IN
    return {
        "dev": items[:held_out],
        "test": items[held_out : 2 * held_out],
        "train": items[2 * held_out :],
    }


def _speak(clips: list[ClipSpec]) -> list[float]:
    import espeakng_loader

    library = Path(espeakng_loader.get_library_path()).absolute()
    process = subprocess.run(
        [sys.executable, "-I", "-S", Path(espeak.__file__).absolute(), library],
        input=json.dumps([clip._asdict() for clip in clips]),
        cwd=library.parent,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if process.returncode:
        cause = process.stderr.strip().rpartition("\n")[2] or f"exit status {process.returncode}"
        raise UserError(
            f"The speech synthesiser in {library.parent} failed: {cause}. "
            "Reinstall it with: pip install --force-reinstall espeakng-loader"
        )
    reply = json.loads(process.stdout)
    if "errno" in reply:
        raise OSError(reply["errno"], os.strerror(reply["errno"]), reply["path"])
    return list(reply["seconds"])
