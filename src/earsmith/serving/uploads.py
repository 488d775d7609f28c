"""POST /v1/audio/transcriptions: receiving a form within the limits, and answering it."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Iterator
from typing import BinaryIO

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message

from earsmith.audio.blocks import DecodeOptions, DecodeReport
from earsmith.audio.decode import decode_stream
from earsmith.families.recogniser import Audio
from earsmith.serving import limits
from earsmith.serving.access import check_access
from earsmith.serving.limits import Refusal, invalid
from earsmith.serving.responses import (
    TIMED_FORMATS,
    UNTIMED_FORMATS,
    event_response,
    refusal_response,
    transcript_response,
)
from earsmith.serving.service import Service, Wishes

# A form's other fields and its framing may add this much to the file.
_FORM_BYTES = 1 << 16
_CLIENT_LEFT = 499  # As nginx logs it.

# The client is told what is wrong with its form. The server's log need not be.
logging.getLogger("python_multipart").addHandler(logging.NullHandler())


class Uploads:
    def __init__(self, service: Service) -> None:
        self._service, self._held_bytes = service, 0
        self._most_bytes = round(service.limits.max_upload_mb * 1e6)

    async def respond(self, request: Request) -> Response:
        try:
            response = await self._receive_and_answer(request)
        except ClientDisconnect:
            response = Response(status_code=_CLIENT_LEFT)
        except asyncio.CancelledError:  # The server was told to stop at once.
            response = refusal_response(limits.shutting_down())
        except Exception as error:
            response = refusal_response(self._service.refusal_for(error))
        self._service.metrics.requests.labels("http", response.status_code).inc()
        return response

    async def _receive_and_answer(self, request: Request) -> Response:
        """An upload joins the queue only once it is whole, so a slow one delays no other."""
        check_access(self._service, request.headers)
        self._service.check_running()
        self._service.check_queue()
        self._check_size(int(request.headers.get("content-length", 0)) - _FORM_BYTES)
        received = 0

        async def receive() -> Message:
            nonlocal received
            try:
                message = await asyncio.wait_for(request.receive(), limits.IDLE_SECONDS)
            except TimeoutError:
                raise limits.idle() from None
            count = len(message.get("body", b""))
            received, self._held_bytes = received + count, self._held_bytes + count
            self._check_size(received - _FORM_BYTES)
            if self._held_bytes > limits.HELD_UPLOADS * self._most_bytes and received > 1e6:
                raise Refusal(429, "queue_full", "Too many large uploads wait. Try again later.")
            return message

        try:
            form = Request(request.scope, receive).form(
                max_files=1, max_fields=2 * limits.MOST_TERMS
            )
            async with form as fields:
                return await _while_connected(request, self._answer(fields))
        except HTTPException as error:
            raise invalid(None, f"The form cannot be read. {error.detail}") from error
        finally:
            self._held_bytes -= received

    async def _answer(self, form: FormData) -> Response:
        """`model` is ignored, since clients often have one name built in."""
        if not isinstance(upload := form.get("file"), UploadFile):
            raise invalid("file", "Send the audio as the file `file` of a multipart form.")
        self._check_size(upload.size or 0)
        kind, granularities = _format_of(form)
        terms = [*_values(form, "keywords"), *re.split("[,\n]", _value(form, "hotwords"))]
        wishes = Wishes(
            language=_value(form, "language"),
            terms=tuple(filter(None, map(str.strip, terms))),
            prompt=_value(form, "prompt"),
        )
        result = await self._service.transcribe(
            lambda: _decoded(upload.file, upload.filename or ""), wishes, kind in TIMED_FORMATS
        )
        if _value(form, "stream").lower() == "true":
            return event_response(result)
        if kind in TIMED_FORMATS:  # Hours of words take a while to divide into cues.
            return await self._service.in_thread(transcript_response, result, kind, granularities)
        return transcript_response(result, kind, granularities)

    def _check_size(self, file_bytes: int) -> None:
        if file_bytes > self._most_bytes:
            limit = f"{self._service.limits.max_upload_mb:g} MB"
            message = f"The file is over the limit of {limit}. Compress it, or send it in parts."
            raise Refusal(413, "file_too_large", message, "file")


def _decoded(file: BinaryIO, name: str) -> Iterator[Audio]:
    """The name is never opened. Its suffix tells a telephone format that has no header."""
    file.seek(0)
    return decode_stream(file, DecodeOptions(name=name, skips_damage=True), DecodeReport())


def _format_of(form: FormData) -> tuple[str, list[str]]:
    kind, known = _value(form, "response_format") or "json", UNTIMED_FORMATS + TIMED_FORMATS
    if kind not in known:
        cause = "No model here tells speakers apart. " * (kind == "diarized_json")
        raise invalid("response_format", f"{cause}Give a response_format of {', '.join(known)}.")
    granularities = _values(form, name := "timestamp_granularities")
    if not set(granularities) <= {"word", "segment"}:
        raise invalid(name, f"Give {name} of word, segment or both.")
    if granularities and kind != "verbose_json":
        raise invalid(name, f"{name} needs a response_format of verbose_json.")
    return kind, granularities


def _values(form: FormData, name: str) -> list[str]:
    """OpenAI's clients add brackets to the name of a list."""
    return [one for one in form.getlist(name) + form.getlist(f"{name}[]") if isinstance(one, str)]


def _value(form: FormData, name: str) -> str:
    return "\n".join(_values(form, name)).strip()


async def _while_connected(request: Request, answer: Awaitable[Response]) -> Response:
    """Once the body has been read, the only message that can come says that the client has left."""
    work, leaving = asyncio.ensure_future(answer), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise ClientDisconnect
        return work.result()
    finally:
        work.cancel()
        leaving.cancel()
