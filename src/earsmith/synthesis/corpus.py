"""A small corpus of synthetic speech: short English commands in many espeak-ng voices."""

import itertools
import json
import os
import random
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TypeVar

from earsmith.errors import UserError, require_extra
from earsmith.files import write_text
from earsmith.synthesis import espeak

SPLITS = ("train", "dev", "test")
# Dev and test each get one in this many of the voices, and of each pattern's sentences.
HELD_OUT_ONE_IN = 8

_DIGIT = "zero|one|two|three|four|five|six|seven|eight|nine"
PATTERNS = (
    f"go|move|look left|right|up|down|back {_DIGIT}",
    f"call|dial {_DIGIT} {_DIGIT}",
    f"open|close door|gate|window {_DIGIT}",
    f"start|stop|play track|timer {_DIGIT}",
    f"turn on|off light|fan|radio {_DIGIT}",
)
# The voice variants of espeak-ng, less the robots and the whispers.
VOICES = (
    "Alex|Alicia|Andrea|Andy|Annie|Denis|Diogo|Gene|Henrique|Hugo|Jacky|Lee|Marco|Mario|Michael|"
    "Mike|Nguyen|anika|antonio|aunty|belinda|boris|ed|f1|f2|f3|f4|f5|grandma|grandpa|gustave|"
    "iven|linda|m1|m2|m3|m4|m5|m6|m7|m8|marcelo|max|michel|miguel|norbert|pablo|paul|pedro|"
    "quincy|rob|robert|shelby|steph|travis|victor|zac"
)

T = TypeVar("T")


@dataclass(frozen=True)
class _Line:
    split: str
    speaker: str
    path: str
    text: str
    voice: str
    words_a_minute: int
    pitch: int
    volume: int
    pause_seconds: float


def synthesise_corpus(folder: Path, *, train: int, dev: int, test: int, seed: int = 0) -> Path:
    """Write `train.jsonl`, `dev.jsonl`, `test.jsonl` and their audio, and return the folder.

    The counts are of clips; a split of none gets no manifest. No voice and no sentence is in two
    splits. The same arguments give the same bytes.
    """
    require_extra("espeakng_loader", "demo", "Synthesising speech")
    audio = folder.resolve() / "audio"
    audio.mkdir(parents=True, exist_ok=True)
    lines = _script(audio, dict(zip(SPLITS, (train, dev, test), strict=True)), seed)
    spoken = list(zip(lines, _speak(lines), strict=True))
    for split in SPLITS:
        rows = [
            {
                "audio_filepath": f"audio/{Path(line.path).name}",
                "duration": round(seconds, 3),
                "text": line.text,
                "speaker": line.speaker,
            }
            for line, seconds in spoken
            if line.split == split
        ]
        if rows:
            write_text(folder / f"{split}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return folder


def _script(audio: Path, counts: dict[str, int], seed: int) -> list[_Line]:
    """Who says what, and how."""
    chance = random.Random(seed)
    voices = _deal(VOICES.split("|"), chance)
    sentences = [_deal(_expand(pattern), chance) for pattern in PATTERNS]
    lines = []
    for split, count in counts.items():
        for number in range(count):
            turn, pattern = divmod(number, len(PATTERNS))
            choices = sentences[pattern][split]
            speaker = chance.choice(voices[split])
            line = _Line(
                split=split,
                speaker=speaker,
                path=str(audio / f"{split}-{number:05d}.wav"),
                text=choices[turn % len(choices)],
                voice=f"en-us+{speaker}",
                words_a_minute=chance.randint(130, 170),
                pitch=chance.randint(35, 65),
                volume=chance.randint(40, 80),
                pause_seconds=chance.uniform(0.05, 0.15),
            )
            lines.append(line)
    return lines


def _expand(pattern: str) -> list[str]:
    slots = [slot.split("|") for slot in pattern.split()]
    return [" ".join(words) for words in itertools.product(*slots)]


def _deal(items: list[T], chance: random.Random) -> dict[str, list[T]]:
    items = chance.sample(items, len(items))
    held = len(items) // HELD_OUT_ONE_IN
    return {"dev": items[:held], "test": items[held : 2 * held], "train": items[2 * held :]}


def _speak(lines: list[_Line]) -> list[float]:
    import espeakng_loader

    library = Path(espeakng_loader.get_library_path()).absolute()
    done = subprocess.run(
        [sys.executable, "-I", "-S", Path(espeak.__file__).absolute(), library],
        input=json.dumps([asdict(line) for line in lines]),
        cwd=library.parent,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        raise UserError(
            f"The speech synthesiser in {library.parent} failed: {cause}. "
            "Reinstall it with: pip install --force-reinstall espeakng-loader"
        )
    answer = json.loads(done.stdout)
    if "errno" in answer:
        raise OSError(answer["errno"], os.strerror(answer["errno"]), answer["path"])
    return list(answer["seconds"])
