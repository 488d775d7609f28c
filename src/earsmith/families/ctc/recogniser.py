"""Decoding CTC scores, greedily or by beam search, into words with times."""

import gzip
import hashlib
import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from earsmith.audio.chunks import chunks_of
from earsmith.audio.decode import SAMPLE_RATE
from earsmith.corpora.compression import is_compressed
from earsmith.decoding.greedy import TimedWord, greedy, token_starts, words_of
from earsmith.errors import UserError
from earsmith.families.ctc.stream import CtcStream
from earsmith.families.decoding_options import DecodingOptions, LanguageModelRecord, those_accepted
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.logits.recogniser import Backend, LogitsRecogniser, Scores
from earsmith.families.logits.steps import ChunkedBackend, Step, SteppingBackend
from earsmith.families.recogniser import WHOLE_SAMPLES, Audio, ModelInfo, Recogniser, TimedTokens
from earsmith.families.stream import LATENCY_SECONDS, Stream
from earsmith.families.timed_words import CountedBlocks, hypothesis_of, placed, text_of
from earsmith.machine.cores import usable_cores
from earsmith.runs.model import EXPORTED_LM, LM_WEIGHTS, ModelHeader
from earsmith.runs.result_cache import ResultCache
from earsmith.store.reader import Clips
from earsmith.text.comparing import ScoringText
from earsmith.text.vocabulary import BLANK, Vocabulary
from earsmith.text.written import SPOKEN_PUNCTUATION
from earsmith.threads import ordered_map

if TYPE_CHECKING:
    from earsmith.decoding.decoder import BeamDecoder

# A long recording is decoded in segments of about this length, which end between two words.
SEGMENT_SECONDS = 20
WORST_DISAGREEMENT = 1_000.0
_IMPOSSIBLE = -30.0


class CtcRecogniser(LogitsRecogniser):
    def __init__(
        self,
        info: ModelInfo,
        backend: Backend,
        decoder: "BeamDecoder | None" = None,
        lm: Path | None = None,
    ) -> None:
        """Without a `decoder`, decoding is greedy. `lm` is the file of the decoder's model."""
        super().__init__(info, backend)
        assert isinstance(info.tokenizer, Vocabulary)
        self.vocabulary, self.decoder, self._lm = info.tokenizer, decoder, lm

    def texts(self, batches: Iterable[Sequence[Audio]]) -> Iterator[str]:
        if not self.decoder:
            return super().texts(batches)
        # The search runs on every core, while the network scores the batches that follow.
        scores = chain.from_iterable(map(self.scores, batches))
        return ordered_map(self.text, scores, usable_cores())

    def text(self, scores: Scores) -> str:
        if not self.decoder:
            return greedy(scores, self.vocabulary)
        # The last frame of a clip that went through the network whole may reach past its end.
        if len(scores) * self.info.frame_samples <= WHOLE_SAMPLES + SAMPLE_RATE:
            return self.decoder.text(scores)
        return text_of(self._long_words(iter([scores[:0], scores])))

    def decode(self, scores: Scores, samples: int) -> Hypothesis:
        words = self._words(scores, 0, may_break=False)
        return hypothesis_of(words, self.info.frame_samples, samples)

    def recognise_long(self, blocks: Iterable[Audio]) -> Hypothesis:
        counted = CountedBlocks(blocks)
        words = self._long_words(self._chunk_scores(counted))
        return hypothesis_of(words, self.info.frame_samples, counted.samples)

    @property
    def streams(self) -> bool:
        return self._step is not None

    def at_latency(self, latency: float) -> Recogniser:
        if not (step := self._step):
            return super().at_latency(latency)
        backend = ChunkedBackend(step, self.info.frame_samples, latency)
        return CtcRecogniser(self.info, backend, self.decoder, self._lm)

    def open_stream(self, pause: float) -> Stream:
        if isinstance(self.backend, ChunkedBackend):
            return CtcStream(self, self.backend.open(), pause)
        if self.streams:
            return self.at_latency(LATENCY_SECONDS).open_stream(pause)
        return super().open_stream(pause)

    @property
    def _step(self) -> Step | None:
        return self.backend.open_step() if isinstance(self.backend, SteppingBackend) else None

    def long_scores(self, blocks: Iterable[Audio]) -> Scores:
        return np.concatenate(list(self._chunk_scores(blocks)))

    def timed_tokens(self, blocks: Iterable[Audio]) -> Iterator[TimedTokens]:
        first_frame = 0
        for scores in self._chunk_scores(blocks):
            path = scores.argmax(1)
            starts = token_starts(path)
            ends = np.flatnonzero((np.diff(path, append=BLANK) != 0) & (path != BLANK)) + 1
            yield TimedTokens(path[starts], first_frame + starts, first_frame + ends)
            first_frame += len(scores)

    def disagreements(
        self, clips: Sequence[Audio], references: Sequence[str], scoring: ScoringText
    ) -> list[tuple[str, float]]:
        if self._writes_case:  # It finds any normalised reference unlikely.
            return Recogniser.disagreements(self, clips, references, scoring)
        return super().disagreements(clips, references, scoring)

    def disagreement(self, scores: Scores, reference: str) -> float:
        from earsmith.decoding.alignment import log_likelihood

        known = "".join(filter(self.vocabulary.has, reference))
        ids = self.vocabulary.encode(" ".join(known.split()))
        nats = float(scores.max(1).sum()) - log_likelihood(scores, np.array(ids, np.int32))
        # Small differences add up over any long clip, but much faster with a wrong transcript.
        # Dividing by the root of the length tells the two apart.
        return min(max(nats, 0.0) / math.sqrt(len(ids) + 1), WORST_DISAGREEMENT)

    @property
    def writes_normalised_text(self) -> bool:
        letters = "".join(self.vocabulary.tokens)
        return not self._writes_case and SPOKEN_PUNCTUATION.isdisjoint(letters)

    @property
    def _writes_case(self) -> bool:
        return any(token != token.lower() for token in self.vocabulary.tokens)

    def with_decoding(
        self,
        options: DecodingOptions,
        folder: Path | None = None,
        find_dev: Callable[[], Clips | None] = lambda: None,
    ) -> Recogniser:
        if self._writes_case and options.lm:
            raise UserError(
                "This model writes case and punctuation, and language models are for normalised "
                "text. Leave out --lm, or text.case_and_punctuation."
            )
        # These modules load numba, which greedy decoding does without.
        from earsmith.decoding.decoder import BeamDecoder
        from earsmith.families.ctc.lm_tuning import apply_options

        lm = Path(options.lm) if options.lm else None
        decoder = BeamDecoder.open(lm, self.vocabulary, self.info.normaliser, options.hotwords)
        decoder = apply_options(decoder, options, self, folder, find_dev)
        return CtcRecogniser(self.info, self.backend, decoder, lm)

    def favouring(self, terms: Sequence[str]) -> Recogniser:
        if not self.decoder:
            return super().favouring(terms)
        decoder = self.decoder.favouring(terms, self.info.normaliser)
        return CtcRecogniser(self.info, self.backend, decoder, self._lm)

    def usable_terms(self, terms: Sequence[str]) -> list[str]:
        from earsmith.decoding.lexicon import hotwords_of

        return those_accepted(
            terms, lambda one: hotwords_of([one], self.vocabulary, self.info.normaliser)
        )

    @property
    def language_model(self) -> LanguageModelRecord | None:
        if not (self._lm and self.decoder):
            return None
        return {
            "name": self._lm.name,
            "digest": self.decoder.model.digest,
            "lm_weight": self.decoder.weights.lm_weight,
            "word_bonus": self.decoder.weights.word_bonus,
            "unknown_letter": self.decoder.weights.unknown_letter,
        }

    def save_language_model(self, folder: Path) -> None:
        if not (self._lm and self.decoder):
            return
        with self._lm.open("rb") as source, (folder / EXPORTED_LM).open("wb") as file:
            if is_compressed(source):
                shutil.copyfileobj(source, file)
            else:
                with gzip.GzipFile("", "wb", 3, file, 0) as packed:
                    shutil.copyfileobj(source, packed)
        with (folder / EXPORTED_LM).open("rb") as written:
            digest = hashlib.file_digest(written, "sha256").hexdigest()
        cache = ResultCache[dict[str, float]](folder / LM_WEIGHTS, ModelHeader.read(folder))
        if not cache.add(digest, asdict(self.decoder.weights)):
            raise UserError(f"{cache.path} cannot be written. Free some space.")

    def _words(self, scores: Scores, first_frame: int, may_break: bool) -> list[TimedWord]:
        path = self.decoder.path(scores, may_break=may_break) if self.decoder else scores.argmax(1)
        return placed(words_of(path, scores, self.vocabulary), first_frame)

    def _long_words(self, chunks: Iterator[Scores]) -> list[TimedWord]:
        segments = self._segments(chunks)
        decoded = ordered_map(lambda s: self._words(*s, may_break=True), segments, usable_cores())
        return list(chain.from_iterable(decoded))

    def _chunk_scores(self, blocks: Iterable[Audio]) -> Iterator[Scores]:
        """The scores of a long recording, one chunk at a time and without the chunks' context."""
        for audio, own in chunks_of(blocks, self.info.frame_samples, self.info.usual_seconds):
            yield self.silence(own.stop) if audio is None else self.backend.scores([audio])[0][own]

    def silence(self, frames: int) -> Scores:
        """Scores for digital silence: the end of a word, and then blanks."""
        path = [*self.vocabulary.separator, *[BLANK] * frames][:frames]
        scores = np.full((frames, len(self.vocabulary)), _IMPOSSIBLE, np.float32)
        scores[np.arange(frames), path] = 0
        return scores

    def _segments(self, chunks: Iterator[Scores]) -> Iterator[tuple[Scores, int]]:
        """Each with its first frame. A chunk may end inside a word, so the cuts are made anew."""
        length = SEGMENT_SECONDS * SAMPLE_RATE // self.info.frame_samples
        pending, first_frame = next(chunks), 0
        for chunk in chunks:
            pending = np.concatenate([pending, chunk])
            while len(pending) > 1.5 * length:
                cut = self.widest_gap(pending[: length * 3 // 2], length // 2)
                yield pending[:cut], first_frame
                pending, first_frame = pending[cut:], first_frame + cut
        yield pending, first_frame

    def widest_gap(self, scores: Scores, earliest: int) -> int:
        """The frame in the middle of the longest gap between words, from `earliest` on."""
        words = words_of(scores.argmax(1), scores, self.vocabulary)
        edges = [(before.end_frame, after.first_frame) for before, after in pairwise(words)]
        edges += [(0, words[0].first_frame), (words[-1].end_frame, len(scores))] if words else []
        gaps = [(max(start, earliest), end) for start, end in edges if end >= earliest]
        start, end = max(gaps, key=lambda gap: gap[1] - gap[0], default=(earliest, len(scores)))
        return (start + end) // 2
