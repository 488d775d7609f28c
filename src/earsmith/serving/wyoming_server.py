"""The Wyoming protocol, in which Home Assistant sends one spoken command at a time.

The client has found the command's end already, so any model hears it whole.
"""

import asyncio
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

from earsmith.audio.live import LiveAudio, PcmDecoder
from earsmith.families.recogniser import Audio
from earsmith.serving import limits
from earsmith.serving.limits import Refusal, invalid
from earsmith.serving.service import Service, Wishes
from earsmith.text.languages import UNKNOWN

# A command is held in memory.
MOST_SECONDS = 300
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
        while event := await self._receive():
            if Describe.is_type(event.type):
                await self._send(_info(self._service))
            elif Ping.is_type(event.type):
                await self._send(Pong(event.data.get("text")))
            elif Transcribe.is_type(event.type):
                wishes = _wishes_of(event)
            elif any(kind.is_type(event.type) for kind in (AudioStart, AudioChunk, AudioStop)):
                with self._service.stream_slot():
                    await self._transcribe(await self._read_command(event), wishes)
                wishes = Wishes()

    async def _read_command(self, event: Event | None) -> list[Audio]:
        live, blocks, samples, pcm = LiveAudio(), list[Audio](), 0, PcmDecoder()
        while event and not AudioStop.is_type(event.type):
            if AudioChunk.is_type(event.type):
                rate, width, channels = _checked(
                    _FORMAT, event, rate=None, width=None, channels=None
                )
                if (width, channels) != (pcm.width, pcm.channels):
                    pcm = PcmDecoder(width, channels)
                if len(block := live.convert(pcm.decode(event.payload or b"").mean(1), rate)):
                    blocks.append(block)
                self._service.check_length(samples := samples + len(block), MOST_SECONDS)
            event = await self._receive()
        if not event:
            raise ConnectionResetError
        return [*blocks, live.flush()]

    async def _transcribe(self, blocks: list[Audio], wishes: Wishes) -> None:
        result = await self._service.transcribe(lambda: iter(blocks), wishes, needs_times=False)
        language = None if result.language == UNKNOWN else result.language
        await self._send(Transcript(result.hypothesis.text, language=language))
        self._service.metrics.requests.labels("wyoming", 200).inc()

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
