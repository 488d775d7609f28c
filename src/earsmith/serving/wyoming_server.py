"""The Wyoming protocol, in which Home Assistant sends one spoken command at a time.

The client has found the command's end already, so any model hears it whole.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, cast

from pydantic import TypeAdapter, ValidationError
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Describe, Info
from wyoming.ping import Ping, Pong

from earsmith.audio.blocks import SAMPLE_RATE, Block, checked_rate
from earsmith.audio.decode import resampled
from earsmith.audio.live import PcmDecoder
from earsmith.families.recogniser import Audio
from earsmith.serving import limits
from earsmith.serving.limits import Refusal, invalid
from earsmith.serving.service import Service, Wishes
from earsmith.text.languages import UNKNOWN

# A command is held in memory. At a higher rate than this, it must be shorter in proportion.
MOST_SECONDS, _MOST_RATE = 300, 48_000
_FORMAT, _WISHES = TypeAdapter(tuple[int, int, int]), TypeAdapter(tuple[str, list[str], list[str]])


class _BoundedReader:
    """An event says how long it is, and `async_read_event` would wait for any length."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader, self.readline = reader, reader.readline

    async def readexactly(self, count: int) -> bytes:
        if count > limits.MESSAGE_BYTES:
            message = f"An event may have {limits.MESSAGE_BYTES:,} bytes. Send smaller chunks."
            raise Refusal(413, "message_too_large", message)
        return await self._reader.readexactly(count)


class WyomingConnection:
    def __init__(
        self, service: Service, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._reader, self._writer = service, reader, writer

    async def run(self) -> None:
        """A connection may bring any number of commands. The first refusal ends it."""
        with suppress(ConnectionError, TimeoutError, asyncio.IncompleteReadError):
            try:
                await self._serve()
            except (ConnectionError, TimeoutError, asyncio.IncompleteReadError):
                raise
            except Exception as error:
                refusal = self._service.refusal_for(error)
                self._service.metrics.requests.labels("wyoming", refusal.status).inc()
                await self._send(Error(str(refusal), refusal.code))
                await self._discard_rest()
        self._writer.close()

    async def _serve(self) -> None:
        wishes = Wishes()
        while event := await self._next_event():
            if Describe.is_type(event.type):
                await self._send(_info(self._service))
            elif Transcribe.is_type(event.type):
                wishes = _wishes_of(event)
            elif any(kind.is_type(event.type) for kind in (AudioStart, AudioChunk, AudioStop)):
                with self._service.stream_slot():
                    await self._transcribe(await self._read_command(event), wishes)
                wishes = Wishes()

    async def _read_command(self, event: Event | None) -> list[Block]:
        """At their own rates, since resampling is no work for the event loop."""
        blocks, seconds, pcm = list[Block](), 0.0, PcmDecoder()
        deadline = time.monotonic() + MOST_SECONDS + limits.IDLE_SECONDS
        while event and not AudioStop.is_type(event.type):
            if AudioChunk.is_type(event.type):
                rate, *layout = _checked(_FORMAT, event, rate=None, width=None, channels=None)
                pcm = pcm if layout == [pcm.width, pcm.channels] else PcmDecoder(*layout)
                if len(samples := pcm.decode(event.payload or b"").mean(1)):
                    blocks.append(Block(samples[None], checked_rate(rate)))
                    seconds += len(samples) / min(rate, _MOST_RATE)
                self._service.check_length(round(seconds * SAMPLE_RATE), MOST_SECONDS)
            if time.monotonic() > deadline:
                message = f"The command has not ended in {MOST_SECONDS} s. Send audio-stop."
                raise Refusal(408, "timeout", message)
            event = await self._next_event()
        if not event:
            raise ConnectionResetError
        return blocks

    async def _transcribe(self, blocks: list[Block], wishes: Wishes) -> None:
        def audio() -> Iterator[Audio]:
            return resampled(blocks) if blocks else iter(())

        result = await self._service.transcribe(audio, wishes, needs_times=False)
        language = None if result.language == UNKNOWN else result.language
        await self._send(Transcript(result.hypothesis.text, language=language))
        self._service.metrics.requests.labels("wyoming", 200).inc()

    async def _next_event(self) -> Event | None:
        """A ping is answered whenever it comes."""
        if (event := await self._receive()) and Ping.is_type(event.type):
            await self._send(Pong(event.data.get("text")))
        return event

    async def _receive(self) -> Event | None:
        """None once the client has closed the connection."""
        reading = async_read_event(cast(asyncio.StreamReader, _BoundedReader(self._reader)))
        try:
            event = await asyncio.wait_for(reading, limits.IDLE_SECONDS)
        except TimeoutError:
            raise limits.idle() from None
        except (AttributeError, KeyError, TypeError, RecursionError):
            event = None
        if event and isinstance(event.type, str) and isinstance(event.data, dict | None):
            return Event(event.type, event.data or {}, event.payload)
        if self._reader.at_eof():
            return None
        raise invalid(None, "This is no event of the Wyoming protocol.")

    async def _send(self, message: Eventable) -> None:
        sending = async_write_event(message.event(), self._writer)
        await asyncio.wait_for(sending, limits.IDLE_SECONDS)

    async def _discard_rest(self) -> None:
        """A client reads only once it has sent its audio. Closing sooner would lose the error."""
        self._writer.write_eof()
        async with asyncio.timeout(limits.IDLE_SECONDS):
            while await self._reader.read(limits.MESSAGE_BYTES):
                pass


def _checked(kinds: TypeAdapter[Any], event: Event, **defaults: object) -> Any:
    try:
        return kinds.validate_python([event.data.get(k) or v for k, v in defaults.items()])
    except ValidationError:
        raise invalid(None, f"The event {event.type} needs {', '.join(defaults)}.") from None


def _wishes_of(event: Event) -> Wishes:
    """Home Assistant sends every name that it has, so what the model cannot take is left out."""
    language, names, terms = _checked(
        _WISHES, event, language="", transcript_names=[], transcript_terms=[]
    )
    short = [term for term in names + terms if len(term) <= limits.MOST_TERM_CHARACTERS]
    return Wishes(language, tuple(short[: limits.MOST_TERMS]), skips_unusable_terms=True)


def _info(service: Service) -> Info:
    common: dict[str, Any] = {"attribution": Attribution("earsmith", ""), "installed": True}
    model = AsrModel(
        name=service.name,
        description=service.recogniser.info.family.title,
        version=None,
        languages=service.recogniser.languages,
        **common,
    )
    program = AsrProgram(
        name="earsmith",
        description=f"earsmith: {service.name}",
        version=import_module("earsmith").__version__,
        models=[model],
        **common,
    )
    return Info(asr=[program])
