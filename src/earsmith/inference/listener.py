"""A model and its decoder: from a recording of any length to words with times."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.decoding.greedy import greedy
from earsmith.decoding.timing import TimedWord, words_of
from earsmith.inference.backend import Backend
from earsmith.inference.scoring import WHOLE_SECONDS, Audio, Scores, joined, stream_scores
from earsmith.machine.cores import usable_cores
from earsmith.text.words import has_unspaced
from earsmith.threads import ordered_map

if TYPE_CHECKING:
    from earsmith.decoding.decoder import BeamDecoder

# A long recording is decoded in stretches of about this length, which end between two words.
STRETCH_SECONDS = 20


@dataclass(frozen=True)
class Listener:
    backend: Backend
    decoder: "BeamDecoder | None" = None
    """Without one, decoding is greedy."""

    def text(self, scores: Scores) -> str:
        if (
            self.decoder
            and len(scores) * self.backend.frame_samples <= (WHOLE_SECONDS + 1) * SAMPLE_RATE
        ):
            return self.decoder.text(scores)
        if self.decoder:
            return _joined_text(self._words([scores[:0], scores]))
        return greedy(scores, self.backend.vocabulary)

    def hear(self, blocks: Iterable[Audio]) -> dict[str, Any]:
        """`text`, `confidence` and `seconds`; for a recogniser also `words`."""
        backend, samples = self.backend, 0

        def counted() -> Iterator[Audio]:
            nonlocal samples
            for block in blocks:
                samples += len(block)
                yield block

        chunks = stream_scores(backend, counted())
        if not backend.frame_samples:
            scores = joined(backend, chunks)
            sure = round(float(np.exp(scores.max())), 4)
            return {"text": self.text(scores), "confidence": sure, "seconds": samples / SAMPLE_RATE}
        words = self._words(chunks)

        def at(frame: int) -> float:
            return round(min(frame * backend.frame_samples, samples) / SAMPLE_RATE, 3)

        return {
            "text": _joined_text(words),
            "confidence": round(sum(word.confidence for word in words) / max(len(words), 1), 4),
            "seconds": samples / SAMPLE_RATE,
            "words": [
                {
                    "word": word.text,
                    "start": at(word.first_frame),
                    "end": at(word.end_frame),
                    "confidence": round(word.confidence, 4),
                }
                for word in words
            ],
        }

    def _words(self, chunks: Iterable[Scores]) -> list[TimedWord]:
        rest = iter(chunks)
        first = list(islice(rest, 2))
        if len(first) == 1:
            return self._decoded(first[0], 0, may_break=False)
        stretches = self._stretches(chain(first, rest))
        decoded = ordered_map(
            lambda s: self._decoded(*s, may_break=True), stretches, usable_cores()
        )
        return list(chain.from_iterable(decoded))

    def _decoded(self, scores: Scores, offset: int, may_break: bool) -> list[TimedWord]:
        path = self.decoder.path(scores, may_break=may_break) if self.decoder else scores.argmax(1)
        return [
            word._replace(
                first_frame=word.first_frame + offset,
                end_frame=word.end_frame + offset,
                is_spaced=word.is_spaced or (at == 0 and not has_unspaced(word.text)),
            )
            for at, word in enumerate(words_of(path, scores, self.backend.vocabulary))
        ]

    def _stretches(self, chunks: Iterator[Scores]) -> Iterator[tuple[Scores, int]]:
        """Each with its first frame. A chunk may end inside a word, so the cuts are made anew."""
        length = STRETCH_SECONDS * SAMPLE_RATE // self.backend.frame_samples
        held, offset = next(chunks), 0
        for chunk in chunks:
            held = np.concatenate([held, chunk])
            while len(held) > 1.5 * length:
                cut = self._widest_gap(held[: length * 3 // 2], length // 2)
                yield held[:cut], offset
                held, offset = held[cut:], offset + cut
        yield held, offset

    def _widest_gap(self, scores: Scores, earliest: int) -> int:
        words = words_of(scores.argmax(1), scores, self.backend.vocabulary)
        edges = [(before.end_frame, after.first_frame) for before, after in pairwise(words)]
        edges += [(0, words[0].first_frame), (words[-1].end_frame, len(scores))] if words else []
        gaps = [(max(start, earliest), end) for start, end in edges if end >= earliest]
        start, end = max(gaps, key=lambda gap: gap[1] - gap[0], default=(earliest, len(scores)))
        return (start + end) // 2


def _joined_text(words: Iterable[TimedWord]) -> str:
    return "".join(" " * word.is_spaced + word.text for word in words).lstrip()
