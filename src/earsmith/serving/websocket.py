"""The WebSocket at /v1/stream: PCM goes in, and partial results and utterances come out."""

import asyncio
import json
import time
from contextlib import suppress
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from earsmith.audio.arrays import check_rate
from earsmith.audio.blocks import SAMPLE_RATE
from earsmith.audio.live import PcmDecoder
from earsmith.audio.pipes import FILE_HEADER
from earsmith.families.stream import PAUSE_SECONDS, StreamResult
from earsmith.inference.stream_events import StreamEvents
from earsmith.serving import limits
from earsmith.serving.access import check_access
from earsmith.serving.limits import Refusal, invalid
from earsmith.serving.service import Service, Wishes

# These are the close codes of RFC 6455.
_NORMAL, _GOING_AWAY, _POLICY, _INTERNAL, _TRY_AGAIN = 1000, 1001, 1008, 1011, 1013
_CLOSE_CODES = {429: _TRY_AGAIN, 500: _INTERNAL, 503: _TRY_AGAIN}
# Once the server is stopping, a stream may wait this long for more messages, and wins back this
# share of the audio that comes. So what has been sent already is transcribed, and a live microphone
# is soon ended.
_LAST_WAIT_SECONDS, _WON_SHARE = 0.5, 0.2


class _Start(BaseModel):
    model_config = ConfigDict(extra="forbid")

    type: Literal["start", "finish"] = "start"
    sample_rate: int = SAMPLE_RATE
    channels: int = 1
    language: str = ""
    hotwords: list[str] = []
    latency: float | None = None
    pause: float = PAUSE_SECONDS
    api_key: str | None = None


class _Finish(BaseModel):
    type: Literal["finish"]


class StreamConnection:
    def __init__(self, service: Service, socket: WebSocket) -> None:
        self._service, self._socket = service, socket
        self._events, self._seconds = StreamEvents(), 0.0
        self._wait_left = _LAST_WAIT_SECONDS

    async def run(self) -> None:
        await self._socket.accept()
        status = 499
        with suppress(WebSocketDisconnect, asyncio.CancelledError):
            try:
                await self._transcribe()
                status, code = 200, _GOING_AWAY if self._service.stopping.is_set() else _NORMAL
            except WebSocketDisconnect:
                raise
            except Exception as error:
                refusal = self._service.refusal_for(error)
                status, code = refusal.status, _CLOSE_CODES.get(refusal.status, _POLICY)
                await self._send({"type": "error", "code": refusal.code, "message": str(refusal)})
            if self._socket.client_state == WebSocketState.CONNECTED:
                await self._socket.close(code)
        self._service.metrics.requests.labels("websocket", status).inc()

    async def _transcribe(self) -> None:
        service, message = self._service, await self._receive()
        start = _parsed(_Start, message) if isinstance(message, str) else _Start()
        check_access(service, self._socket.headers, start.api_key)
        check_rate(start.sample_rate)
        pcm = PcmDecoder(channels=start.channels)
        with service.stream_slot():
            wishes = Wishes(start.language, tuple(filter(str.strip, start.hotwords)))
            stream = await service.open_stream(wishes, start.latency, start.pause)
            if isinstance(message, str) and start.type == "start":
                await self._send({"type": "ready"})
                message = await self._receive()
            if isinstance(message, bytes) and FILE_HEADER.match(message):
                cause = "This is a file. Send raw PCM, or POST it to /v1/audio/transcriptions."
                raise invalid(None, cause)
            while isinstance(message, bytes):
                audio = pcm.decode(message).mean(1)
                await self._report(await service.in_thread(stream.push, audio, start.sample_rate))
                message = await self._receive()
            if message is not None:
                _parsed(_Finish, message)
            await self._report(await service.in_thread(stream.finish), is_last=True)

    async def _receive(self) -> bytes | str | None:
        """None if the server is stopping, and waits no longer."""
        arriving = asyncio.ensure_future(self._socket.receive())
        stopping = asyncio.ensure_future(self._service.stopping.wait())
        both: list[asyncio.Future[Any]] = [arriving, stopping]
        await asyncio.wait(both, timeout=limits.IDLE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if self._service.stopping.is_set() and not arriving.done():
            began = time.monotonic()
            await asyncio.wait([arriving], timeout=max(self._wait_left, 0))
            self._wait_left -= time.monotonic() - began
        if arriving.cancel():
            if self._service.stopping.is_set():
                return None
            raise limits.idle()
        if (message := arriving.result())["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return message["bytes"] if message.get("text") is None else str(message["text"])

    async def _report(self, result: StreamResult, *, is_last: bool = False) -> None:
        added, self._seconds = result["seconds"] - self._seconds, result["seconds"]
        self._service.metrics.audio.inc(added)
        self._wait_left = min(self._wait_left + _WON_SHARE * added, _LAST_WAIT_SECONDS)
        for event in self._events.of(result, is_last=is_last):
            await self._send(event)

    async def _send(self, event: dict[str, Any]) -> None:
        try:
            await asyncio.wait_for(self._socket.send_text(json.dumps(event)), limits.IDLE_SECONDS)
        except (TimeoutError, RuntimeError) as error:  # It has stopped reading, or has gone.
            raise WebSocketDisconnect from error


def _parsed(kind: type[BaseModel], text: str) -> Any:
    try:
        return kind.model_validate_json(text)
    except ValidationError as error:
        raise _refusal_of(error) from None


def _refusal_of(error: ValidationError) -> Refusal:
    """It quotes no value, since one may be the API key."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))[:80] or "The message"
    return invalid(
        place,
        f'{place}: {first["msg"]}. Send {{"type": "start"}} with any settings, then 16-bit PCM '
        'in binary messages, and then {"type": "finish"}.',
    )
