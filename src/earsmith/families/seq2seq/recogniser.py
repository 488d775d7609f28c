"""Transcribing with Whisper: only where there is speech, and with loops cut off."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from earsmith.audio.speech import Stretch, stretches_of
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.hypothesis import Hypothesis, Segment, Word
from earsmith.families.recogniser import Audio, ModelInfo, Recogniser
from earsmith.families.seq2seq.backend import Backend, Generated
from earsmith.families.seq2seq.languages import ranked, token_for
from earsmith.families.seq2seq.loops import cut_loop
from earsmith.families.seq2seq.words import joined, segments_of, words_of
from earsmith.features.whisper_mel import FRAME_SAMPLES, WINDOW_SAMPLES
from earsmith.store.reader import Clips
from earsmith.text.languages import UNKNOWN, base_of
from earsmith.text.whisper_tokenizer import PREVIOUS, WhisperTokenizer

MAX_BEAM_WIDTH = 64
# Where the detector is in doubt, a text counts only if Whisper is this sure of it.
MOST_NO_SPEECH, LEAST_LOG_PROBABILITY = 0.3, -0.7
# A long recording's language is detected once, on this many stretches.
LANGUAGE_STRETCHES = 3
# A stretch that fails is tried again in halves, unless it is shorter than this.
LEAST_HALVED_SECONDS = 6.0
# Hot words and a prompt share this many tokens, which leaves half of the decoder for the text.
MOST_CONTEXT_TOKENS = 216

Item = TypeVar("Item")


class _Reading(NamedTuple):
    """What one stretch says."""

    text: str
    words: list[Word]
    segments: list[Segment]
    language: str | None


class WhisperRecogniser(Recogniser):
    whole_samples = WINDOW_SAMPLES
    pads_to_window = True

    def __init__(self, info: ModelInfo, backend: Backend[Any]) -> None:
        super().__init__(info)
        assert isinstance(info.tokenizer, WhisperTokenizer)
        self.tokenizer, self.backend = info.tokenizer, backend
        self._own_language, self._beam_width = info.normaliser.language, 1
        # The code in the language token to decode with. With None, it is detected.
        self._language, self._is_language_given = info.tokenizer.language, False
        self._terms, self._prompt = list[str](), ""

    def recognise_short(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        return [_hypothesis(readings) for readings in self._read_clips(clips, timed=True)]

    def recognise_untimed(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        return [_hypothesis(readings) for readings in self._read_clips(clips, timed=False)]

    def recognise_long(self, blocks: Iterable[Audio]) -> Hypothesis:
        return _hypothesis(self._read_recording(blocks, timed=True))

    def texts(self, batches: Iterable[Sequence[Audio]]) -> Iterator[str]:
        # A batch of short clips is few seconds, and so the batches are made anew.
        for clips in batched(chain.from_iterable(batches), self.batch_windows):
            short = [clip for clip in clips if len(clip) <= WINDOW_SAMPLES]
            read = iter(self._read_clips(short, timed=False))
            for clip in clips:
                is_short = len(clip) <= WINDOW_SAMPLES
                readings = next(read) if is_short else self._read_recording([clip], timed=False)
                yield joined([reading.text for reading in readings])

    @property
    def batch_windows(self) -> int:
        return max(min(self.backend.batch_windows, MAX_BEAM_WIDTH // self._beam_width), 1)

    def in_language(self, language: str) -> Self:
        chosen = self._with_normaliser_for(language)
        if not self._knows(language):
            codes = ", ".join(sorted(self.tokenizer.languages or ["en"]))
            raise UserError(
                f"This model has no token for the language {language}. Leave out --language, "
                f"fine-tune it on that language, or give a near one of these: {codes}."
            )
        chosen._language, chosen._is_language_given = self._token_for(language), True
        return chosen

    @property
    def languages(self) -> list[str]:
        return super().languages or sorted(self.tokenizer.languages) or ["en"]

    def for_many_clients(self) -> Self:
        changed = copy(self)
        changed.backend, changed.parallel_calls = self.backend.for_many_clients()
        return changed

    def for_clips(self, clips: Clips) -> Self:
        language = clips.store.normaliser.language
        if self._is_language_given or language == UNKNOWN:
            return self
        if self._knows(language):
            return self.in_language(language)
        instead = f"takes {self._language}" if self._language else "chooses for each clip"
        note(f"This model has no token for the language {language}, so it {instead}.")
        return self._with_normaliser_for(language)

    def with_decoding(
        self,
        options: DecodingOptions,
        folder: Path | None = None,
        find_dev: Callable[[], Clips | None] = lambda: None,
    ) -> Self:
        if options.lm or options.word_bonus or options.hotword_bonus is not None:
            raise UserError(
                "Whisper takes --beam-width and --hotword, and no language model or bonus. "
                "Leave out --lm and the like."
            )
        if (options.beam_width or 1) > MAX_BEAM_WIDTH:
            raise UserError(
                f"--beam-width is {options.beam_width}. For Whisper, give 1 to {MAX_BEAM_WIDTH}; "
                "5 is usual."
            )
        searching = self.favouring(options.hotwords)
        searching._beam_width = options.beam_width or 1
        return searching

    def favouring(self, terms: Sequence[str]) -> Self:
        """They are given as the text before each window, from which Whisper takes spellings."""
        changed = copy(self)
        changed._terms = [*self._terms, *terms]
        if (count := len(self._term_ids(changed._terms))) > MOST_CONTEXT_TOKENS:
            raise UserError(
                f"The hot words take {count:,} tokens, and Whisper has room for "
                f"{MOST_CONTEXT_TOKENS}. Give fewer."
            )
        return changed

    def usable_terms(self, terms: Sequence[str]) -> list[str]:
        """The first ones, as many as there is room for."""

        def tokens(count: int) -> int:
            return len(self._term_ids([*self._terms, *terms[:count]]))

        return list(
            terms[: bisect_right(range(1, len(terms) + 1), MOST_CONTEXT_TOKENS, key=tokens)]
        )

    def prompted(self, text: str) -> Self:
        changed = copy(self)
        changed._prompt = text.strip()
        return changed

    def _term_ids(self, terms: Sequence[str]) -> list[int]:
        return self.tokenizer.encode(", ".join(terms) + ".") if terms else []

    def _context(self) -> list[int]:
        """The hot words, and as much of the prompt's end as there is room for."""
        ids = self._term_ids(self._terms)
        said = self.tokenizer.encode(self._prompt) if self._prompt else []
        ids += said[max(len(ids) + len(said) - MOST_CONTEXT_TOKENS, 0) :]
        return [self.tokenizer.ids[PREVIOUS], *ids] if ids else []

    def _is_own(self, language: str) -> bool:
        return base_of(language) == base_of(self._own_language)

    def _token_for(self, language: str) -> str | None:
        """A model that was tuned on a language which Whisper lacks has borrowed a token for it."""
        borrowed = self.tokenizer.language if self._is_own(language) else None
        return borrowed or token_for(language, self.tokenizer)

    def _knows(self, language: str) -> bool:
        if self.tokenizer.is_multilingual:
            return self._token_for(language) is not None
        return base_of(language) == "en" or self._is_own(language)

    def _read_clips(self, clips: Sequence[Audio], *, timed: bool) -> list[list[_Reading]]:
        """Each clip goes to the model as it is, unless it holds no speech at all."""
        stretches = list(map(Stretch.of, clips))
        spoken = [stretch for stretch in stretches if stretch.may_be_speech]
        read = self._read(spoken, self._language, timed=timed, retries_loops=False)
        return [next(read) if stretch.may_be_speech else [] for stretch in stretches]

    def _read_recording(self, blocks: Iterable[Audio], *, timed: bool) -> list[_Reading]:
        """No stretch is prompted with the text before it, so no mistake can spread."""
        stretches, language = stretches_of(blocks, WINDOW_SAMPLES), self._language
        if not language and self.tokenizer.is_multilingual:
            first, language = self._detect_language(stretches)
            stretches = chain(first, stretches)
        return list(chain(*self._read(stretches, language, timed=timed, retries_loops=True)))

    def _detect_language(self, stretches: Iterator[Stretch]) -> tuple[list[Stretch], str | None]:
        """Returns the stretches that it took, and the language of those that are surely speech."""
        taken, heard = [], list[dict[str, float]]()
        for stretch in islice(stretches, 20 * LANGUAGE_STRETCHES):
            taken.append(stretch)
            if stretch.is_surely_speech:
                heard += self.backend.language_probabilities(self.backend.encode([stretch.audio]))
            if len(heard) == LANGUAGE_STRETCHES:
                break
        return taken, ranked(heard)[0] if heard else None

    def _read(
        self,
        stretches: Iterable[Stretch],
        language: str | None,
        *,
        timed: bool,
        retries_loops: bool,
    ) -> Iterator[list[_Reading]]:
        """For each stretch, its reading, or those of its parts."""
        context = self._context()
        for batch in batched(stretches, self.batch_windows):
            encoded = self.backend.encode([stretch.audio for stretch in batch])
            prompts = self._prompts(encoded, language, len(batch))
            seconds = [stretch.seconds for stretch in batch]
            told = [context + prompt for prompt in prompts]
            results = self.backend.generate(encoded, told, seconds, self._beam_width)
            for index, (stretch, result) in enumerate(zip(batch, results, strict=True)):
                before_loop = cut_loop(result.ids, result.has_ended, seconds[index], self.tokenizer)
                has_looped = before_loop is not None
                has_failed = has_looped or not result.has_ended
                if not stretch.is_surely_speech and (has_failed or not _is_sure(result)):
                    yield []
                elif (
                    has_failed
                    and (retries_loops or not has_looped)
                    and stretch.seconds >= LEAST_HALVED_SECONDS
                ):
                    halves = [half for half in stretch.halves() if half.may_be_speech]
                    read = self._read(halves, language, timed=timed, retries_loops=retries_loops)
                    yield list(chain(*read))
                else:
                    ids = [row for row in before_loop or result.ids if row < self.tokenizer.end]
                    text, words = self.tokenizer.decode(ids), []
                    if timed and text:
                        frames = max(len(stretch.audio) // FRAME_SAMPLES, 1)
                        alignment = self.backend.align(encoded, index, prompts[index], ids, frames)
                        words = words_of(ids, alignment, stretch, self.tokenizer)
                    segments = segments_of(words, text, has_looped=has_failed)
                    yield [_Reading(text, words, segments, self._language_in(prompts[index]))]

    def _language_in(self, prompt: list[int]) -> str | None:
        """None if the model was told its language, for which it may have borrowed a token."""
        codes = (code for code, token in self.tokenizer.languages.items() if token in prompt)
        return None if self._language else next(codes, "en")

    def _prompts(self, encoded: Any, language: str | None, count: int) -> list[list[int]]:
        if language or not self.tokenizer.is_multilingual:
            return [self.tokenizer.prompt(language)] * count
        heard = self.backend.language_probabilities(encoded)
        return [self.tokenizer.prompt(ranked([one])[0]) for one in heard]


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def _is_sure(result: Generated) -> bool:
    return result.no_speech <= MOST_NO_SPEECH and result.log_probability >= LEAST_LOG_PROBABILITY


def _hypothesis(readings: Sequence[_Reading]) -> Hypothesis:
    words = [word for reading in readings for word in reading.words]
    return Hypothesis(
        text=joined([reading.text for reading in readings]),
        confidence=sum(word["confidence"] for word in words) / max(len(words), 1),
        words=words,
        segments=[segment for reading in readings for segment in reading.segments],
        language=readings[0].language if readings else None,
    )
