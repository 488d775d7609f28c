"""A transducer's tokens as words with times, for clips and for long recordings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from earsmith.audio.chunks import MAX_CHUNK_SECONDS, chunks_of
from earsmith.decoding.greedy import TimedWord, timed_words
from earsmith.decoding.weights import HOT_BONUS
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions, those_accepted
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.recogniser import Audio, ModelInfo, Recogniser
from earsmith.families.timed_words import CountedBlocks, hypothesis_of, placed
from earsmith.families.transducer.hotwords import Hotwords, spelt
from earsmith.families.transducer.search import Backend, Floats, greedy_search
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN

# This many chunks of a long recording are decoded at once.
BATCH_CHUNKS = 8


class TransducerRecogniser(Recogniser):
    def __init__(self, info: ModelInfo, backend: Backend) -> None:
        super().__init__(info)
        self.backend = backend
        self.packs_batches = getattr(backend, "packs_batches", False)
        self._hotwords: Hotwords | None = None

    def with_decoding(
        self,
        options: DecodingOptions,
        folder: Path | None = None,
        find_dev: Callable[[], Clips | None] = lambda: None,
    ) -> Self:
        if options.lm or options.beam_width or options.word_bonus:
            raise UserError(
                "A transducer takes --hotword, and no language model, beam or word bonus. "
                "Leave out --lm and the like."
            )
        bonus = HOT_BONUS if options.hotword_bonus is None else options.hotword_bonus
        return self._with_hotwords(options.hotwords, bonus)

    def favouring(self, terms: Sequence[str]) -> Self:
        if own := self._hotwords:
            return self._with_hotwords([*own.terms, *terms], own.bonus)
        return self._with_hotwords(terms, HOT_BONUS)

    def usable_terms(self, terms: Sequence[str]) -> list[str]:
        tokens = set(self.info.tokenizer.tokens if self.backend.gives_scores else ())
        return those_accepted(terms, lambda term: spelt(term, tokens))

    def _with_hotwords(self, terms: Sequence[str], bonus: float) -> Self:
        if not self.backend.gives_scores:
            raise UserError("This export is too old to take hot words. Export the model again.")
        changed = copy(self)
        changed._hotwords = Hotwords(terms, self.info.tokenizer.tokens, bonus)
        return changed

    def in_language(self, language: str) -> Self:
        """It hears the language for itself. This only says how its digits are scored."""
        return self._with_normaliser_for(language)

    def for_clips(self, clips: Clips) -> Self:
        if self.info.normaliser.language != UNKNOWN:
            return self
        return self.in_language(clips.store.normaliser.language)

    def recognise_short(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        return self.decode(self.backend.encode(clips), list(map(len, clips)))

    def decode(self, encoded: Sequence[Floats], samples: Sequence[int]) -> list[Hypothesis]:
        return [
            hypothesis_of(words, self.info.frame_samples, length)
            for words, length in zip(self._words(encoded), samples, strict=True)
        ]

    def recognise_long(self, blocks: Iterable[Audio]) -> Hypothesis:
        """Chunks do not overlap: Parakeet may write nothing for one that begins within a word."""
        counted, words = CountedBlocks(blocks), list[TimedWord]()
        chunks = self._placed_chunks(counted)
        while batch := list(islice(chunks, BATCH_CHUNKS)):
            decoded = self._words(self.backend.encode([audio for audio, _ in batch]))
            for found, (_, first_frame) in zip(decoded, batch, strict=True):
                words += placed(found, first_frame)
        return hypothesis_of(_in_order(words), self.info.frame_samples, counted.samples)

    def _placed_chunks(self, blocks: Iterable[Audio]) -> Iterator[tuple[Audio, int]]:
        """Each chunk's audio, and the frame of the recording where it begins."""
        done, hop = 0, self.info.frame_samples
        for audio, own in chunks_of(blocks, hop, MAX_CHUNK_SECONDS, overlap=False):
            if audio is not None:
                yield audio, done
            done += own.stop or 0

    def _words(self, encoded: Sequence[Floats]) -> list[list[TimedWord]]:
        if self._hotwords:
            searched = [self._hotwords.search(self.backend, frames) for frames in encoded]
        else:
            searched = greedy_search(self.backend, encoded)
        found = []
        for frames, emitted in zip(encoded, searched, strict=True):
            texts = [self.info.tokenizer.tokens[one.token] for one in emitted]
            starts = np.array([one.frame for one in emitted])
            ends = np.minimum(starts + [max(one.duration, 1) for one in emitted], len(frames))
            # Punctuation is written in the pause that follows a word, and is no part of its time.
            for at in range(1, len(texts)):
                if not any(letter.isalnum() or letter.isspace() for letter in texts[at]):
                    ends[at] = ends[at - 1]
            probabilities = np.array([one.probability for one in emitted])
            found.append(_in_order(timed_words(texts, starts, ends, probabilities)))
        return found


def _in_order(words: list[TimedWord]) -> list[TimedWord]:
    """No word begins before the one before it ends, though both may be written at one frame."""
    ordered, end = [], 0
    for word in words:
        start = max(word.first_frame, end)
        end = max(word.end_frame, start)
        ordered.append(word._replace(first_frame=start, end_frame=end))
    return ordered
