"""A transcript, or a refusal, in the forms of OpenAI's interface."""

import json
import math
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Collection
from operator import itemgetter
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from earsmith.families.hypothesis import Segment, Word
from earsmith.inference.cues import cues_of, is_tight
from earsmith.inference.subtitles import subtitles
from earsmith.serving.limits import Refusal
from earsmith.serving.service import Transcribed

UNTIMED_FORMATS, TIMED_FORMATS = ("json", "text"), ("verbose_json", "srt", "vtt")
_LEAST_CONFIDENCE = 1e-4
_start, _end = itemgetter("start"), itemgetter("end")


def transcript_response(result: Transcribed, kind: str, granularities: Collection[str]) -> Response:
    text = result.hypothesis.text
    if kind == "text":
        return PlainTextResponse(text + "\n")
    if kind in ("srt", "vtt"):
        content = subtitles(_words(result), result.seconds, kind, text)
        return Response(content, media_type="text/vtt" if kind == "vtt" else "text/plain")
    body = {"text": text, "usage": {"type": "duration", "seconds": math.ceil(result.seconds)}}
    if kind == "verbose_json":
        body |= _details(result, granularities)
    return JSONResponse(body)


def event_response(result: Transcribed) -> Response:
    """For `stream=true`. The whole text is the one delta."""
    text = result.hypothesis.text
    events = (
        {"type": "transcript.text.delta", "delta": text},
        {"type": "transcript.text.done", "text": text},
    )
    content = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return Response(content, media_type="text/event-stream")


def refusal_response(refusal: Refusal) -> Response:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    usual = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {
        "message": str(refusal),
        "type": kinds.get(refusal.status, usual),
        "param": refusal.parameter,
        "code": refusal.code,
    }
    headers = {"Retry-After": "1"} if refusal.status in (429, 503) else {}
    headers |= {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    return Response(json.dumps({"error": error}), refusal.status, headers, "application/json")


def _details(result: Transcribed, granularities: Collection[str]) -> dict[str, Any]:
    words = _words(result)
    details = {
        "task": "transcribe",
        "language": result.language,
        "duration": result.seconds,
        "segments": [_described(at, one, words) for at, one in enumerate(_segments(result, words))],
    }
    return details | ({"words": words} if "word" in granularities else {})


def _words(result: Transcribed) -> list[Word]:
    """A classifier's label spans the whole clip."""
    found = result.hypothesis
    if found.words is not None or not found.text:
        return found.words or []
    return [Word(word=found.text, start=0.0, end=result.seconds, confidence=found.confidence)]


def _segments(result: Transcribed, words: list[Word]) -> list[Segment]:
    """Whisper's sentences. For any other model, what would be the cues of its subtitles."""
    if result.hypothesis.segments is not None:
        return result.hypothesis.segments
    return [
        Segment(
            start=cue.start,
            end=cue.end,
            text=("" if is_tight(cue.lines[0], cue.lines[-1]) else " ").join(cue.lines),
            looped=False,
        )
        for cue in cues_of(words, result.hypothesis.text)
    ]


def _described(number: int, segment: Segment, words: list[Word]) -> dict[str, Any]:
    """Clients require the last four keys, which describe a decoder of OpenAI's own."""
    start, end, text = segment["start"], segment["end"], segment["text"]
    own = words[bisect_left(words, start, key=_start) : bisect_right(words, end, key=_end)]
    logs = [math.log(max(word["confidence"], _LEAST_CONFIDENCE)) for word in own]
    return {
        "id": number,
        "start": start,
        "end": end,
        "text": text,
        "avg_logprob": round(sum(logs) / max(len(logs), 1), 4),
        "compression_ratio": round(len(text.encode()) / len(zlib.compress(text.encode())), 3),
        "seek": 0,
        "tokens": [],
        "temperature": 0.0,
        "no_speech_prob": 0.0,
    }
