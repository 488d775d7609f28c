"""`Recogniser`: a loaded model with its decoder, whatever its family and whatever runs it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import (
    Any,
    BinaryIO,
    NamedTuple,
    Protocol,
    Self,
    overload,
    runtime_checkable,
)

import numpy as np
from numpy.typing import NDArray

from earsmith.audio.chunks import chunks_of, is_silent
from earsmith.audio.decode import SAMPLE_RATE, AudioError
from earsmith.audio.inputs import Source, blocks_of, name_of, several_recordings
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions, LanguageModelRecord
from earsmith.families.family import Family
from earsmith.families.hypothesis import (
    Hypothesis,
    Transcript,
    Word,
    delayed,
    transcript_of,
    without_words,
)
from earsmith.families.stream import PAUSE_SECONDS, Stream, check_timing
from earsmith.families.utterance_stream import UtteranceStream
from earsmith.runs.model import ModelHeader
from earsmith.scoring.metric import Metric
from earsmith.scoring.rates import count_errors
from earsmith.store.reader import Clips
from earsmith.text.comparing import ScoringText
from earsmith.text.languages import UNKNOWN, base_of
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Tokenizer

Audio = NDArray[np.float32]

# Audio up to this long goes through a model whole. Longer audio is cut in its pauses.
WHOLE_SAMPLES = 40 * SAMPLE_RATE
# The precision of those cuts, for a model that has no frames of its own.
CUT_SAMPLES = SAMPLE_RATE // 50


class TimedTokens(NamedTuple):
    """Consecutive tokens of a recording. Each array has one entry per token."""

    ids: NDArray[np.intp]
    first_frames: NDArray[np.intp]
    end_frames: NDArray[np.intp]


@runtime_checkable
class TokenTimer(Protocol):
    """A recogniser that knows when each token is spoken, which `align` needs."""

    def timed_tokens(self, blocks: Iterable[Audio]) -> Iterator[TimedTokens]: ...


@dataclass(frozen=True)
class ModelInfo:
    """What a recogniser needs to know beside the weights."""

    family: Family
    tokenizer: Tokenizer
    normaliser: Normaliser
    frame_samples: int
    usual_seconds: float
    """The 95th percentile of its training clips' lengths. Long audio is cut to about this."""
    header: ModelHeader | None = None
    """As it was read with the weights. Its digest says which model gave a result."""

    @classmethod
    def of(cls, family: Family, header: ModelHeader) -> "ModelInfo":
        return cls(
            family=family,
            tokenizer=family.load_tokenizer(header.vocabulary),
            normaliser=Normaliser.from_dict(header.normaliser),
            frame_samples=header.frame_samples,
            usual_seconds=header.usual_seconds,
            header=header,
        )


class Recogniser(ABC):
    """A loaded model that transcribes recordings and live audio. `earsmith.load` returns one.

    Of its members, only `transcribe` and `stream` are public.
    """

    whole_samples = WHOLE_SAMPLES
    packs_batches = False
    """Whether its linear layers skip padding, so that clips of unlike lengths gain by a batch."""
    pads_to_window = False
    """Whether a short clip costs it as much as one of `whole_samples`."""

    parallel_calls = 1
    """How many threads a server calls it from. Above 1, it gains more by that than by a batch."""

    def __init__(self, info: ModelInfo) -> None:
        self.info = info

    @overload
    def transcribe(
        self,
        audio: str | Path | bytes | BinaryIO | NDArray[Any] | Sequence[float],
        sample_rate: int = SAMPLE_RATE,
    ) -> Transcript: ...

    @overload
    def transcribe(
        self, audio: Source | Iterable[Source], sample_rate: int = SAMPLE_RATE
    ) -> Any: ...

    def transcribe(
        self, audio: Source | Iterable[Source], sample_rate: int = SAMPLE_RATE
    ) -> Transcript | list[Transcript]:
        """Transcribe one recording, or each of several.

        The result has `text`, `confidence` and the recording's length in `seconds`. A model that
        gives times adds `words`, each with `word`, `start`, `end` and `confidence`.

        `audio` is a path, a file's bytes, a binary file object, or an array at `sample_rate` of
        floats from -1 to 1 or of PCM integers, with or without an axis of channels. A list or an
        iterator of these gives a list. But a list that is itself such an array, of samples or of up
        to 32 channels of one length, is one recording: pass `iter(arrays)` if their lengths may be
        equal.
        """
        if (sources := several_recordings(audio)) is None:
            one: Any = audio
            return self.transcribe_one(one, sample_rate, name_of(one) or "The audio")
        return [
            self.transcribe_one(source, sample_rate, name_of(source) or f"Recording {number}")
            for number, source in enumerate(sources, 1)
        ]

    def stream(self, *, latency: float | None = None, pause: float = PAUSE_SECONDS) -> Stream:
        """Begin to transcribe live audio. Give it to the result's `push`, and then call `finish`.

        A model that was trained with `model.streaming=true` decodes each sound within `latency`
        seconds, by default 0.64. A longer one makes fewer errors. Any other model writes each
        utterance once it has ended, which it does after `pause` seconds without speech.
        """
        check_timing(latency, pause)
        return (self if latency is None else self.at_latency(latency)).open_stream(pause)

    def open_stream(self, pause: float) -> Stream:
        return UtteranceStream(self.recognise, pause)

    @property
    def streams(self) -> bool:
        """Whether it writes while an utterance is still going on."""
        return False

    def at_latency(self, latency: float) -> "Recogniser":
        """The same model, which hears all audio as a stream in chunks of this many seconds."""
        raise UserError(
            "This model does not stream, so it has no latency to choose. Leave that out, or train "
            "a Conformer with --set model.streaming=true."
        )

    def transcribe_one(self, source: Source, sample_rate: int, name: str) -> Transcript:
        """`name` is what messages call it."""
        samples = 0

        def blocks() -> Iterator[Audio]:
            nonlocal samples
            for block in blocks_of(source, sample_rate, name):
                samples += len(block)
                yield block

        try:
            hypothesis = self.recognise_blocks(blocks())
        except AudioError as error:
            raise UserError(f"{name} cannot be transcribed: {error}. Check it.") from error
        return transcript_of(hypothesis, samples, name)

    @abstractmethod
    def recognise_short(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        """Clips of up to `whole_samples`. No clip's result may depend on the others."""

    def recognise_long(self, blocks: Iterable[Audio]) -> Hypothesis:
        """A longer recording, in bounded memory. By default, each chunk is decoded by itself."""
        parts, words, start = [], list[Word](), 0
        for audio, own in chunks_of(blocks, CUT_SAMPLES, self.info.usual_seconds):
            if audio is None:
                start += own.stop * CUT_SAMPLES
                continue
            audio = audio[own.start * CUT_SAMPLES : own.stop and own.stop * CUT_SAMPLES]
            parts.append(part := self.recognise_short([audio])[0])
            words += [delayed(word, start / SAMPLE_RATE) for word in part.words or ()]
            start += len(audio)
        return Hypothesis(
            " ".join(part.text for part in parts if part.text),
            sum(part.confidence for part in parts) / max(len(parts), 1),
            words if any(part.words is not None for part in parts) else None,
        )

    def recognise(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        """One batch of clips of any length."""
        short = [clip for clip in clips if len(clip) <= self.whole_samples]
        batched = iter(self.recognise_short(short) if short else ())
        hypotheses = (
            next(batched) if len(clip) <= self.whole_samples else self.recognise_long([clip])
            for clip in clips
        )
        return [
            without_words(hypothesis) if is_silent(clip) else hypothesis
            for clip, hypothesis in zip(clips, hypotheses, strict=True)
        ]

    def recognise_untimed(self, clips: Sequence[Audio]) -> list[Hypothesis]:
        """Short clips, with the texts of `recognise`. A family may save the work of timing them."""
        return self.recognise(clips)

    def recognise_blocks(self, blocks: Iterable[Audio]) -> Hypothesis:
        """One recording of any length, which comes in blocks."""
        has_sound = False

        def watched() -> Iterator[Audio]:
            nonlocal has_sound
            for block in blocks:
                has_sound = has_sound or not is_silent(block)
                yield block

        rest, first, samples = watched(), [np.zeros(0, np.float32)], 0
        for block in rest:
            first.append(block)
            if (samples := samples + len(block)) > self.whole_samples:
                hypothesis = self.recognise_long(chain(first, rest))
                return hypothesis if has_sound else without_words(hypothesis)
        return self.recognise([np.concatenate(first)])[0]

    def texts(self, batches: Iterable[Sequence[Audio]]) -> Iterator[str]:
        """Only the text of each clip, in order. A family may get that faster than a hypothesis."""
        return (hypothesis.text for clips in batches for hypothesis in self.recognise(clips))

    def disagreements(
        self, clips: Sequence[Audio], references: Sequence[str], scoring: ScoringText
    ) -> list[tuple[str, float]]:
        """For `suspects`: each clip's hypothesis, and how badly its reference fits its audio."""
        texts = list(map(scoring.as_taught, self.texts([clips])))
        return [
            (text, counts.character_errors / math.sqrt(counts.characters + 1))
            for text, counts in zip(texts, map(count_errors, references, texts), strict=True)
        ]

    def in_language(self, language: str) -> Self:
        """The same model, for speech in this language. Most models know only one."""
        own = self.info.normaliser.language
        if base_of(own) not in (UNKNOWN, base_of(language)):
            raise UserError(
                f"This model knows only the language {own}, and not {language}. "
                "Leave out --language."
            )
        return self._with_normaliser_for(language)

    @property
    def languages(self) -> list[str]:
        """Those that it can be asked for, as far as they are known."""
        return [] if (own := self.info.normaliser.language) == UNKNOWN else [own]

    def for_many_clients(self) -> Self:
        """The same model, set up for the most audio a second, and not for the quickest answer."""
        return self

    def for_clips(self, clips: Clips) -> Self:
        """The same model, told the language of the clips' store if it has to be."""
        return self

    def _with_normaliser_for(self, language: str) -> Self:
        """A copy. It keeps the model's own normaliser if that is for this language."""
        changed, normaliser = copy(self), self.info.normaliser
        if base_of(normaliser.language) != base_of(language):
            if normaliser.language != UNKNOWN:  # These were for its own language.
                normaliser = replace(normaliser, replacements={}, folds={})
            changed.info = replace(self.info, normaliser=replace(normaliser, language=language))
        return changed

    def scoring_text(self, clips: Clips) -> ScoringText:
        """A model from elsewhere names no language, and takes the store's."""
        normaliser, of_store = self.info.normaliser, clips.store.normaliser
        writes_digits = any(map(str.isdecimal, self.info.tokenizer.tokens))
        if normaliser.language == UNKNOWN and not writes_digits:
            normaliser = replace(normaliser, language=of_store.language)
        return ScoringText(normaliser, of_store)

    def references(self, clips: Clips) -> list[str]:
        """What the clips are scored against. The model may not have been trained on their store."""
        return list(map(self.scoring_text(clips).as_taught, clips.column("raw_text").to_pylist()))

    @property
    def writes_normalised_text(self) -> bool:
        """If not, as with case and punctuation, its hypotheses are normalised before scoring."""
        return False

    def score(self, clips: Clips, references: Sequence[str], hypotheses: Sequence[str]) -> Metric:
        scoring = self.scoring_text(clips)
        if not self.writes_normalised_text:
            hypotheses = list(map(scoring.as_taught, hypotheses))
        return self.info.family.metric(
            list(map(scoring.comparable, references)),
            list(map(scoring.comparable, hypotheses)),
            scoring.model.language,
        )

    def with_decoding(
        self,
        options: DecodingOptions,
        folder: Path | None = None,
        find_dev: Callable[[], Clips | None] = lambda: None,
    ) -> "Recogniser":
        """The same model with a language model, hotwords or a beam.

        What has to be tuned is tuned on the clips of `find_dev`, and kept in the model's `folder`.
        """
        raise UserError(
            f"This model is a {self.info.family.title}, which takes no language model, hotwords "
            "or beam. Leave out --lm and the like."
        )

    def favouring(self, terms: Sequence[str]) -> "Recogniser":
        """The same model and decoder, with these hot words besides any that it has."""
        return self.with_decoding(DecodingOptions(hotwords=terms))

    def usable_terms(self, terms: Sequence[str]) -> list[str]:
        """Those of the terms that `favouring` would take."""
        return []

    def prompted(self, text: str) -> "Recogniser":
        """Told what was said before, or what the speech is about. Only Whisper can use that."""
        return self

    @property
    def language_model(self) -> LanguageModelRecord | None:
        return None

    def save_language_model(self, folder: Path) -> None:
        """Put the language model, if any, and its weights beside the model.json in `folder`."""
        return
