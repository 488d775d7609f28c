import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from recordings import encoded, saved
from servers import serving, wav
from small_whisper import small_whisper
from support import SMALL, run_cli, shared, wait_until, write_files

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.inference.transcript_formats import format_transcript

ROUTE = "/v1/audio/transcriptions"


def raw_request(server, audio, key="none"):
    request = server.http.build_request("POST", ROUTE, files={"file": wav(audio)})
    headers = {**request.headers, "authorization": f"Bearer {key}", "connection": "close"}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {ROUTE} HTTP/1.1\r\n{head}\r\n".encode() + request.read()


def test_each_format_has_the_words_of_transcribe(server, streaming, spoken):
    expected = earsmith.load(streaming).transcribe(spoken[0])
    assert expected["text"] and server.transcribe(spoken[0]).text == expected["text"]
    for kind in ("text", "srt", "vtt"):
        found = server.transcribe(spoken[0], response_format=kind)
        assert found == format_transcript({"path": "", **expected}, kind)
    verbose = server.transcribe(
        spoken[0], response_format="verbose_json", timestamp_granularities=["word", "segment"]
    )
    type(verbose).model_validate(verbose.model_dump())
    assert [word.model_dump() for word in verbose.words] == expected["words"]
    assert " ".join(segment.text for segment in verbose.segments) == expected["text"]
    assert (verbose.language, verbose.duration) == ("en", expected["seconds"])
    delta, done = server.transcribe(spoken[0], stream=True)
    assert delta.delta == done.text == expected["text"]


def test_a_long_recording_in_a_browsers_format_is_transcribed_whole(server, streaming, spoken):
    data = encoded("webm", "libopus", np.tile(np.concatenate(spoken), 4), rate=16_000)
    expected = earsmith.load(streaming).transcribe(data)
    assert expected["seconds"] > 40 and server.transcribe(("blob", data)).text == expected["text"]


def test_the_model_is_listed_without_its_path(server, streaming):
    (model,) = server.openai.models.list()
    assert model.id == server.openai.models.retrieve(model.id).id == streaming.name
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("another")
    assert server.http.get("/health").json() == {"status": "ok"}
    assert server.http.get(ROUTE).json()["error"]["code"] == "unknown_route"


def test_requests_that_come_together_share_batches_and_keep_their_words(server, streaming, spoken):
    clips = [np.tile(clip, 6) for clip in spoken] * 3
    alone = [one["text"] for one in earsmith.load(streaming).transcribe(iter(clips))]
    before = server.metric("earsmith_batch_clips_count")
    connections = [socket.create_connection(server.address) for _ in clips]
    requests = [raw_request(server, clip) for clip in clips]
    for part in (slice(-1), slice(-1, None)):
        for connection, request in zip(connections, requests, strict=True):
            connection.sendall(request[part])
    for connection, text in zip(connections, alone, strict=True):
        with connection, connection.makefile() as answer:
            assert f'{{"text":"{text}",' in answer.read()
    assert server.metric("earsmith_batch_clips_count") - before < len(clips)


def test_keywords_are_favoured_for_that_request_alone(server, streaming, spoken):
    plain = server.transcribe(clip := spoken[1]).text
    terms = [f"{word}e" for word in plain.split()]
    expected = earsmith.load(streaming, hotwords=terms).transcribe(clip)["text"]
    assert expected != plain
    assert server.transcribe(clip, keywords=terms).text == expected
    assert server.transcribe(clip, extra_body={"hotwords": ", ".join(terms)}).text == expected
    assert server.transcribe(clip, prompt="Nothing but Whisper takes one.").text == plain


@pytest.mark.parametrize(
    ("options", "parameter", "message"),
    [
        ({"response_format": "diarized_json"}, "response_format", "speakers apart"),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities", "verbose_json"),
        ({"language": "de"}, "language", "only the language en.*Leave out language"),
        ({"keywords": ["привет"]}, "keywords", "cannot be spelt"),
        ({"keywords": ["x"] * 1_001}, "keywords", "up to 1,000"),
    ],
)
def test_a_bad_field_is_named(server, spoken, options, parameter, message):
    with pytest.raises(openai.BadRequestError, match=message) as caught:
        server.transcribe(spoken[0], **options)
    assert caught.value.param == parameter


@pytest.mark.parametrize(
    "request_parts",
    [
        {},
        {"json": {"file": "clip.wav"}},
        {"data": {"file": "/etc/hostname"}},
        {"files": {"file": b""}},
        {"files": {"file": b"no audio at all"}},
        {"files": [("file", b"one"), ("file", b"two")]},
        {
            "content": b"--x\r\nbroken",
            "headers": {"content-type": "multipart/form-data; boundary=x"},
        },
    ],
)
def test_a_request_without_audio_is_refused(server, request_parts):
    response = server.http.post(ROUTE, **request_parts)
    assert response.status_code == 400
    assert response.json()["error"]["type"] == "invalid_request_error"


def test_an_upload_cannot_make_the_decoder_open_a_file_or_a_url(server, spoken, tmp_path):
    (other := tmp_path / "other.mp3").write_bytes(saved(spoken[0], 16_000, format="MP3"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for target in (other, f"http://127.0.0.1:{listener.getsockname()[1]}/other.mp3"):
            playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{target}\n#EXT-X-ENDLIST\n"
            script = f"ffconcat version 1.0\nfile '{target}'\n"
            for file in (("a.m3u8", playlist), ("a.ffconcat", script), (str(target), "x")):
                with pytest.raises(openai.BadRequestError, match="not in a known audio format"):
                    server.transcribe((file[0], file[1].encode()))
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_page_of_another_site_is_refused_where_there_is_no_key(server, spoken):
    files, rebound = {"file": wav(spoken[0])}, {"Host": "a.example", "Origin": "http://a.example"}
    assert server.http.post(ROUTE, files=files, headers=rebound).status_code == 403
    for origin, status in (("https://example.org", 403), (server.url, 200)):
        assert (
            server.http.post(ROUTE, files=files, headers={"Origin": origin}).status_code == status
        )


def test_the_key_guards_the_model_and_not_the_probes(strict, spoken):
    assert strict.transcribe(spoken[0]).text
    with pytest.raises(openai.AuthenticationError):
        strict.openai.with_options(api_key="sk-wrong").models.list()
    assert strict.http.post(ROUTE, files={"file": wav(spoken[0])}).status_code == 401
    assert [strict.http.get(path).status_code for path in ("/", "/health")] == [200, 200]
    assert strict.metric("earsmith_requests_total", protocol="http", status="401") >= 1


def test_what_is_past_a_limit_is_refused(strict, spoken):
    silence = saved(np.zeros(13 * 16_000), 16_000, format="FLAC")
    for data, code in ((bytes(1_000_001), "file_too_large"), (silence, "audio_too_long")):
        with pytest.raises(openai.APIStatusError) as caught:
            strict.transcribe(("clip", data))
        assert (caught.value.status_code, caught.value.code) == (413, code)
    with socket.create_connection(strict.address) as connection:
        connection.sendall(raw_request(strict, np.zeros(10**6), strict.key)[:1_000])
        assert b" 413 " in connection.recv(99)
    start = b'--x\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
    headers = {"content-type": "multipart/form-data; boundary=x"}
    headers["authorization"] = f"Bearer {strict.key}"
    without_length = iter([start, *[bytes(100_000)] * 12])
    assert strict.http.post(ROUTE, content=without_length, headers=headers).status_code == 413


def test_stalled_uploads_take_no_place_and_are_dropped(strict, spoken):
    stalled = [socket.create_connection(strict.address) for _ in range(70)]
    for connection in stalled:
        connection.sendall(raw_request(strict, spoken[0], strict.key)[:2_000])
    assert strict.transcribe(spoken[0]).text
    for connection in stalled:
        with connection:
            assert b" 408 " in connection.recv(99)


def test_a_full_queue_refuses_and_empties_when_its_client_leaves(trained, spoken):
    hours = saved(np.tile(spoken[0], 300), 16_000, format="WAV")
    with serving(trained, "--max-queue=1", "--beam-width=4096") as server:
        with ThreadPoolExecutor() as pool:
            long = pool.submit(server.transcribe, ("long.wav", hours))
            wait_until(lambda: server.metric("earsmith_queued_requests"))
            with pytest.raises(openai.RateLimitError, match="queue is full"):
                server.transcribe(spoken[0])
            assert long.result().text
        with socket.create_connection(server.address) as connection:
            connection.sendall(raw_request(server, np.tile(spoken[0], 300)))
            wait_until(lambda: server.metric("earsmith_queued_requests"))
        wait_until(lambda: server.metric("earsmith_requests_total", protocol="http", status="499"))
        assert server.transcribe(spoken[0]).text


def test_what_cannot_start_is_named_before_the_model_loads(server):
    port = server.address[1]
    assert f"Port {port}" in run_cli("serve", "absent", "--port", port, status=2).stderr
    for options, message in (({"max_queue": 0}, "--max-queue is 0"), ({"api_key": ""}, "empty")):
        with pytest.raises(earsmith.UserError, match=message):
            earsmith.serve("absent", port=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["classifier", "seq2seq", "transducer"])
def test_every_family_is_served_in_every_format(family, tmp_path):
    from small_encoders import small_parakeet

    clip, model = (
        read_audio(min(shared("LibriSpeech").rglob("*.flac")))[:48_000],
        tmp_path / "model",
    )
    if family == "classifier":
        names = [f"{word}/{who}_nohash_0.wav" for word in ("go", "stop") for who in "abcdefgh"]
        settings = {key: value for key, value in SMALL.items() if "model" not in key}
        corpus = write_files(tmp_path / "words", dict.fromkeys(names))
        earsmith.train(corpus, model, max_steps=2, settings=settings)
    else:
        (small_whisper if family == "seq2seq" else small_parakeet)(model)
    expected = earsmith.load(model).transcribe(clip)
    with serving(model) as server:
        assert server.transcribe(clip).text == expected["text"] != ""
        for kind in ("text", "srt", "vtt"):
            found = server.transcribe(clip, response_format=kind)
            assert found == format_transcript({"path": "", **expected}, kind)
        verbose = server.transcribe(
            clip, response_format="verbose_json", timestamp_granularities=["word"]
        )
        assert len(verbose.words) == len(expected.get("words", "1")) and verbose.segments
