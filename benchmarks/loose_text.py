"""Clips joined into one recording, with a transcript that is wrong in known ways."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import LCSseq

MISSING_SHARE = 0.1


@dataclass(frozen=True)
class Sentence:
    text: str
    start: float
    end: float


def join(clips, rows, path: Path) -> list[Sentence]:
    """Write these rows' audio end to end, with nothing between them."""
    sentences, samples = [], 0
    with soundfile.SoundFile(path, "w", 16_000, 1) as file:
        for row in rows:
            file.write(audio := clips.audio(row))
            start, samples = samples, samples + len(audio)
            sentences.append(Sentence(clips.cell("raw_text", row), start / 16e3, samples / 16e3))
    return sentences


def loosened(spoken: list[Sentence], others: list[str], seed: int = 0):
    """The spoken sentences that stay in the text, and the text, with as many added as removed."""
    chance, count = np.random.default_rng(seed), round(MISSING_SHARE * len(spoken))
    missing = set(chance.choice(len(spoken), count, replace=False).tolist())
    kept = [sentence for at, sentence in enumerate(spoken) if at not in missing]
    written = list(kept)
    for text in chance.choice(others, count, replace=False).tolist():
        at = int(chance.integers(len(written)))
        written.insert(at, Sentence(text, written[at].start, written[at].start + 0.5))
    return kept, written


def kept_words(clips, kept: list[Sentence]) -> tuple[float, float]:
    """The share of the spoken and written words that are in a clip at the right time, and the
    share of the clips' words that are not spoken there. A clip is (start, end, text)."""
    right = total = 0
    for start, end, text in clips:
        overlapping = (s.text for s in kept if s.start < end and s.end > start)
        right += LCSseq.similarity(text.split(), " ".join(overlapping).split())
        total += len(text.split())
    return right / sum(len(s.text.split()) for s in kept), 1 - right / max(total, 1)
