"""`Service`: the model, its queue and its limits, which all protocols share.

Its methods run on the event loop, and hand all work on audio to threads.
"""

import asyncio
import hmac
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from earsmith.audio.blocks import SAMPLE_RATE, AudioError
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.recogniser import Audio, Recogniser
from earsmith.families.stream import Stream, check_timing
from earsmith.families.utterance_stream import UtteranceStream
from earsmith.serving.batcher import Batcher
from earsmith.serving.limits import (
    MOST_PROMPT_CHARACTERS,
    MOST_TERM_CHARACTERS,
    MOST_TERMS,
    Refusal,
    invalid,
    shutting_down,
)
from earsmith.serving.metrics import Metrics
from earsmith.settings.serving import Limits
from earsmith.text.languages import UNKNOWN, language_code

# Each may have a lexicon of its own, as large as the language model's.
KEPT_DECODERS = 8

Result = TypeVar("Result")
OpenBlocks = Callable[[], Iterator[Audio]]
"""Reads a recording from its start, as often as it is called."""


@dataclass(frozen=True)
class Wishes:
    """How a client wants its audio decoded."""

    language: str = ""
    terms: tuple[str, ...] = ()
    prompt: str = ""
    skips_unusable_terms: bool = False


class Transcribed(NamedTuple):
    hypothesis: Hypothesis
    seconds: float
    language: str


class Service:
    def __init__(
        self,
        recogniser: Recogniser,
        *,
        name: str,
        limits: Limits,
        api_key: str | None,
        latency: float | None,
        is_local: bool,
    ) -> None:
        """`latency` is that of a stream which asks for none. `is_local` means on loopback."""
        self.recogniser, self.name, self.limits = recogniser, name, limits
        self.metrics, self.stopping, self.is_local = Metrics(), asyncio.Event(), is_local
        self._api_key, self._latency, self._queued, self._streams = api_key, latency, 0, 0
        self.metrics.queued.set_function(lambda: self._queued)
        self.metrics.streams.set_function(lambda: self._streams)
        self._batcher = Batcher(recogniser.parallel_calls, self.metrics.batch_clips.observe)
        # Each request and each stream can have a thread, so none waits for a slow one to decode.
        self._threads = ThreadPoolExecutor(limits.max_queue + limits.max_streams, "request")
        # Long recordings take turns, beside the batches of short ones.
        self._long_turn = asyncio.Lock()
        self._decoder_for = lru_cache(KEPT_DECODERS)(self._build_decoder)
        self._building = threading.Lock()

    @property
    def needs_key(self) -> bool:
        return self._api_key is not None

    @property
    def open_streams(self) -> int:
        return self._streams

    def check_key(self, given: str) -> None:
        key, typed = (one.encode(errors="surrogatepass") for one in (self._api_key or "", given))
        if self.needs_key and not hmac.compare_digest(key, typed):
            message = "The API key is missing or wrong. Send it as: Authorization: Bearer KEY"
            raise Refusal(401, "invalid_api_key", message)

    def check_running(self) -> None:
        if self.stopping.is_set():
            raise shutting_down()

    def check_queue(self) -> None:
        if self._queued >= self.limits.max_queue:
            message = f"The queue is full, with {self._queued} request(s). Try again in a moment."
            raise Refusal(429, "queue_full", message)

    def check_length(self, samples: int, most_seconds: float = float("inf")) -> None:
        if samples > (seconds := min(most_seconds, self.limits.max_seconds)) * SAMPLE_RATE:
            message = f"The audio is longer than the limit of {seconds:,g} s. Send it in parts."
            raise Refusal(413, "audio_too_long", message, "file")

    async def transcribe(self, audio: OpenBlocks, wishes: Wishes, needs_times: bool) -> Transcribed:
        """If this is cancelled, as when the client has left, the work stops soon after."""
        self.check_queue()
        self._queued += 1
        is_abandoned = threading.Event()

        def blocks() -> Iterator[Audio]:
            for block in audio():
                if is_abandoned.is_set():
                    raise CancelledError
                yield block

        try:
            with self.metrics.request_seconds.time():
                recogniser = await self.decoder(wishes)
                clip, samples = await self.in_thread(self._read, blocks, recogniser.whole_samples)
                if clip is None:
                    async with self._long_turn:
                        found = await self.in_thread(recogniser.recognise_blocks, blocks())
                else:
                    job = self._batcher.submit(recogniser, clip, needs_times)
                    found = await asyncio.wrap_future(job)
        finally:
            is_abandoned.set()
            self._queued -= 1
        self.metrics.audio.inc(samples / SAMPLE_RATE)
        language = found.language or recogniser.info.normaliser.language
        return Transcribed(found, samples / SAMPLE_RATE, language)

    @contextmanager
    def stream_slot(self) -> Iterator[None]:
        self.check_running()
        if self._streams >= self.limits.max_streams:
            message = f"All {self._streams} stream(s) are in use. Try again in a moment."
            raise Refusal(429, "too_many_streams", message)
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def open_stream(self, wishes: Wishes, latency: float | None, pause: float) -> Stream:
        """A model that does not stream has no use for a latency, and a client cannot know that."""
        recogniser = await self.decoder(wishes)

        def batched(clips: Sequence[Audio]) -> list[Hypothesis]:
            return [self._batcher.submit(recogniser, clip, True).result() for clip in clips]

        check_timing(latency, pause)
        if recogniser.streams:
            return recogniser.stream(latency=latency or self._latency, pause=pause)
        return UtteranceStream(batched, pause)

    async def decoder(self, wishes: Wishes) -> Recogniser:
        """Equal wishes get the same object, and so can share a batch."""
        if wishes == Wishes(skips_unusable_terms=wishes.skips_unusable_terms):
            return self.recogniser
        if len(wishes.terms) > MOST_TERMS or any(
            len(term) > MOST_TERM_CHARACTERS for term in wishes.terms
        ):
            raise invalid(
                "keywords",
                f"Give up to {MOST_TERMS:,} terms, of up to {MOST_TERM_CHARACTERS} characters.",
            )
        if len(wishes.prompt) > MOST_PROMPT_CHARACTERS:
            raise invalid(
                "prompt", f"Give a prompt of up to {MOST_PROMPT_CHARACTERS:,} characters."
            )
        return await self.in_thread(self._decoder_for, wishes)

    async def in_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.wrap_future(self._threads.submit(function, *arguments))

    def refusal_for(self, error: Exception) -> Refusal:
        """Any error as a client is told it. A bug goes to the log."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, AudioError):
            return Refusal(
                400, "invalid_audio", f"The audio cannot be transcribed: {error}.", "file"
            )
        if isinstance(error, UserError):
            return invalid(None, error)
        note("".join(traceback.format_exception(error)))
        return Refusal(500, "internal_error", "The server failed. Its log has the cause.")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._batcher.close()

    def _build_decoder(self, wishes: Wishes) -> Recogniser:
        recogniser, terms, parameter = self.recogniser, wishes.terms, "language"
        with self._building:
            try:
                if wishes.language and (code := language_code(wishes.language)) != UNKNOWN:
                    recogniser = recogniser.in_language(code)
                parameter = "keywords"
                if wishes.skips_unusable_terms:
                    terms = tuple(recogniser.usable_terms(terms))
                recogniser = recogniser.favouring(terms) if terms else recogniser
            except UserError as error:
                raise invalid(parameter, error) from error
        return recogniser.prompted(wishes.prompt) if wishes.prompt else recogniser

    def _read(self, blocks: OpenBlocks, most_samples: int) -> tuple[Audio | None, int]:
        """A short clip and its length. A longer recording is only measured, and read again."""
        kept, samples = [np.zeros(0, np.float32)], 0
        for block in blocks():
            self.check_length(samples := samples + len(block))
            kept += [block] if samples <= most_samples else []
        return np.concatenate(kept) if samples <= most_samples else None, samples
