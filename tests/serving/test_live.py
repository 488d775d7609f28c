import asyncio
import json
import signal
import socket
from contextlib import suppress

import numpy as np
import pytest
import soxr
from recordings import pcm, with_pauses
from servers import serving, wav
from support import wait_until
from websockets.exceptions import ConnectionClosed
from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.client import AsyncClient
from wyoming.error import Error
from wyoming.event import read_event, write_event
from wyoming.info import Describe, Info

import earsmith

FINISH = json.dumps({"type": "finish"})


def events_until_closed(connection):
    events = []
    with suppress(ConnectionClosed):
        while True:
            events.append(json.loads(connection.recv(60)))
    return events


def converse(server, *messages, **options):
    """What the server sends, and its close code."""
    with server.socket(**options) as connection:
        with suppress(ConnectionClosed):
            for message in messages:
                connection.send(json.dumps(message) if isinstance(message, dict) else message)
        return events_until_closed(connection), connection.close_code


def command(audio, rate=16_000, channels=1):
    data = np.repeat(pcm(audio), channels).tobytes()
    chunks = [AudioChunk(rate, 2, channels, data[at:][:2_047]) for at in range(0, len(data), 2_047)]
    return [AudioStart(rate, 2, channels), *chunks, AudioStop()]


def ask_wyoming(server, *exchanges):
    """The one answer to each list of events, all on one connection."""

    async def ask():
        answers = []
        async with AsyncClient.from_uri(server.wyoming) as client:
            for events in exchanges:
                for event in events:
                    await client.write_event(event.event())
                answers.append(await client.read_event())
        return answers

    return asyncio.run(ask())


def wyoming_address(server):
    return "127.0.0.1", int(server.wyoming.rpartition(":")[2])


def test_the_websocket_gives_what_a_stream_gives(server, streaming, spoken):
    audio = with_pauses(spoken[:2])
    stereo = np.repeat(pcm(soxr.resample(audio, 16_000, 48_000))[:, None], 2, 1)
    stream = earsmith.load(streaming).stream(latency=0.32)
    expected = stream.push(stereo, 48_000)["utterances"] + stream.finish()["utterances"]
    data, start = stereo.tobytes(), {"sample_rate": 48_000, "channels": 2, "latency": 0.32}
    pieces = [data[at : at + 9_999] for at in range(0, len(data), 9_999)]
    events, code = converse(server, start, *pieces, FINISH)
    kinds = [event.pop("type") for event in events]
    assert (kinds[:2], kinds[-1], code) == (["ready", "partial"], "done", 1000)
    assert [e for e, kind in zip(events, kinds, strict=True) if kind == "utterance"] == expected
    assert len(expected) == 2 and events[-1]["text"] == stream.finish()["text"]


def test_a_model_that_cannot_stream_gives_utterances_on_the_websocket(strict, trained, spoken):
    audio = pcm(with_pauses(spoken[:2]))
    expected = earsmith.load(trained).stream().push(audio)["utterances"]
    headers = {"Authorization": f"Bearer {strict.key}"}
    (*events, _), _ = converse(strict, audio.tobytes(), FINISH, additional_headers=headers)
    assert len(expected) == 2 and events == [{"type": "utterance", **one} for one in expected]


@pytest.mark.parametrize(
    ("messages", "message"),
    [
        (["not JSON"], "Invalid JSON"),
        ([{"rate": 8_000}], "rate: Extra inputs"),
        ([{"sample_rate": 16}], "not one in hertz"),
        ([{"channels": 0}], "0 channel"),
        ([{"latency": 640}], "Give seconds"),
        ([{"hotwords": ["привет"]}], "cannot be spelt"),
        ([wav(np.zeros(9))], "This is a file"),
        ([b"\0\0", {"type": "start"}], "finish"),
    ],
)
def test_a_bad_message_ends_the_stream_with_its_cause(server, messages, message):
    (*_, error), code = converse(server, *messages)
    assert (error["type"], code) == ("error", 1008) and message in error["message"]


def test_a_stream_needs_the_key_and_a_free_place_and_must_not_idle(strict):
    assert converse(strict, {"api_key": "wrong"})[0][0]["code"] == "invalid_api_key"
    assert converse(strict, bytes(2**20 + 1))[1] == 1009
    start = json.dumps({"api_key": strict.key})
    with strict.socket() as first, strict.socket() as second, strict.socket() as third:
        for connection in (first, second):
            connection.send(start)
            assert json.loads(connection.recv())["type"] == "ready"
        third.send(start)
        assert events_until_closed(third)[0]["code"] == "too_many_streams"
        assert events_until_closed(first)[0]["code"] == "timeout"
    wait_until(lambda: not strict.metric("earsmith_open_streams"))


def test_wyoming_describes_the_model_and_transcribes_commands(server, streaming, spoken):
    model, clip = earsmith.load(streaming), spoken[1]
    plain = model.transcribe(pcm(clip))["text"]
    terms = [f"{word}e" for word in plain.split()]
    asked = Transcribe(language="en-US", transcript_names=["привет", *terms])
    fast = soxr.resample(clip, 16_000, 44_100)
    info, *answers = ask_wyoming(
        server, [Describe()], [asked, *command(clip)], command(clip), command(fast, 44_100, 2)
    )
    assert Info.from_event(info).asr[0].models[0].languages == ["en"]
    assert [Transcript.from_event(answer).text for answer in answers] == [
        earsmith.load(streaming, hotwords=terms).transcribe(pcm(clip))["text"],
        plain,
        model.transcribe(pcm(fast), 44_100)["text"],
    ]
    assert Transcript.from_event(ask_wyoming(server, command(clip[:0]))[0]).text == ""


def test_wyoming_refuses_a_command_that_is_too_long_even_while_it_is_sent(strict):
    (answer,) = ask_wyoming(strict, command(np.zeros(60 * 16_000)))
    assert Error.from_event(answer).code == "audio_too_long"


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "invalid_value"),
        (b"[1]\n", "invalid_value"),
        (b'{"type": "audio-chunk", "data": {"rate": "fast"}}\n', "invalid_value"),
        (b'{"type": "audio-chunk", "payload_length": 99999999999}\n', "message_too_large"),
        (b'{"type": "audio-start"}\n', "timeout"),
    ],
)
def test_wyoming_answers_a_bad_event_with_an_error(strict, data, code):
    with socket.create_connection(wyoming_address(strict)) as connection:
        connection.sendall(data)
        assert Error.from_event(read_event(connection.makefile("rb"))).code == code


def test_sigterm_finishes_what_has_begun_and_takes_nothing_new(streaming, spoken):
    model, clip = earsmith.load(streaming), pcm(spoken[0])
    with (
        serving(streaming) as server,
        server.socket() as live,
        socket.create_connection(wyoming_address(server)) as assistant,
        socket.create_connection(wyoming_address(server)),
    ):
        live.send(clip.tobytes())
        live.recv()
        (*begun, stop), file = command(spoken[0]), assistant.makefile("rwb")
        for event in begun:
            write_event(event.event(), file)
        wait_until(lambda: server.metric("earsmith_open_streams") == 2)
        form = server.http.build_request("POST", "/", files={"file": wav(clip / 32768)})

        def body():
            yield form.read()[:100]
            assert server.http.get("/health").status_code == 200
            for _ in range(100):
                live.send(clip[:8_000].tobytes())
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: server.http.get("/health").status_code == 503)
            assert server.http.post("/v1/audio/transcriptions").status_code == 503
            write_event(stop.event(), file)
            yield form.read()[100:]

        response = server.http.post(
            "/v1/audio/transcriptions", content=body(), headers=form.headers
        )
        expected = model.transcribe(clip)["text"]
        assert response.json()["text"] == Transcript.from_event(read_event(file)).text == expected
        *_, done = events_until_closed(live)
        assert (done["seconds"], live.close_code) == (pytest.approx(50 + len(clip) / 16_000), 1001)
        assert server.process.wait(20) == 0
