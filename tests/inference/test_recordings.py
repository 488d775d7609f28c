import io
import os
import sys
import threading
import tracemalloc
from array import array

import numpy as np
import pytest
from recordings import encoded, saved
from support import run_cli

import earsmith
from earsmith.audio.decode import read_audio, stream_audio


@pytest.fixture(scope="module")
def clip(corpus):
    return corpus / "audio/train-00001.wav"


@pytest.fixture(scope="module")
def recogniser(trained):
    return earsmith.load(trained)


def piped(data):
    reader, writer = os.pipe()

    def write():
        with os.fdopen(writer, "wb") as file:
            file.write(data)

    threading.Thread(target=write).start()
    os.set_blocking(reader, False)
    return os.fdopen(reader, "rb")


def test_bytes_file_objects_and_arrays_give_what_the_file_gives(trained, recogniser, clip):
    data, expected = clip.read_bytes(), recogniser.transcribe(clip)
    with clip.open("rb") as file, piped(data) as pipe:
        sources = [data, bytearray(data), io.BytesIO(data), file, pipe, read_audio(clip), str(clip)]
        assert recogniser.transcribe(sources) == [expected] * len(sources)
        assert not file.closed
    results = earsmith.transcribe(trained, [data, read_audio(clip), b"junk", clip])
    assert [result.get("text") for result in results] == [
        *[expected["text"]] * 2,
        None,
        expected["text"],
    ]
    assert results[2]["error"].startswith("recording-3 cannot be transcribed")
    assert earsmith.transcribe(trained, data) == results[:1]


def test_a_list_of_samples_or_of_channels_is_still_one_recording(trained, recogniser, clip, capsys):
    samples = read_audio(clip)
    expected, frames = recogniser.transcribe(samples), np.stack([samples, samples], 1).tolist()
    for one in (samples.tolist(), array("f", samples), [samples], frames, [samples, samples]):
        assert recogniser.transcribe(one) == expected
    assert capsys.readouterr().err.count("pass iter(arrays)") == 1
    assert recogniser.transcribe(iter([samples, samples])) == [expected] * 2
    assert recogniser.transcribe([samples, samples[:-1]])[0] == expected
    assert len(earsmith.transcribe(trained, samples.tolist())) == 1
    assert len(earsmith.transcribe(trained, [samples, samples])) == 2


def test_a_file_object_that_gives_no_audio_is_named_with_the_cause(recogniser, clip):
    with clip.open() as text, clip.open("rb") as spent:
        spent.read()
        for source, cause in ((text, "open as text"), (spent, "read to its end")):
            with pytest.raises(earsmith.UserError, match=f"{clip.name}.*{cause}"):
                recogniser.transcribe(source)
    with pytest.raises(earsmith.UserError, match="closed file"):
        recogniser.transcribe(spent)


@pytest.mark.parametrize("kind", ["ffmpeg", "sox", "mp3", "m4a"])
def test_standard_input_takes_any_format(trained, clip, monkeypatch, capsys, kind):
    samples = read_audio(clip)
    if kind in ("mp3", "m4a"):
        codecs = ("mp3", "mp3") if kind == "mp3" else ("ipod", "aac")
        data = encoded(*codecs, samples, rate=16_000)
    else:
        wav = saved(samples, 16_000, format="WAV")
        size = b"\xff\xff\xff\xff" if kind == "ffmpeg" else b"\x00\xf0\xff\x7f"
        data = wav[:4] + size + wav[8:40] + size + wav[44:]
    with io.TextIOWrapper(piped(data)) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        (result,) = earsmith.transcribe(trained, "-")
    assert result["path"] == "-"
    assert result["text"]
    assert result["seconds"] == pytest.approx(len(samples) / 16_000, abs=0.2)
    assert not capsys.readouterr().err


def test_a_pipe_is_not_held_in_memory():
    data = saved(np.zeros(20_000_000, np.int16), 16_000, format="WAV")
    with piped(data) as pipe:
        tracemalloc.start()
        samples = sum(map(len, stream_audio(pipe)))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert samples == 20_000_000
    assert peak < len(data) / 2


@pytest.mark.slow
def test_the_command_turns_a_pipe_into_the_subtitle_file_that_it_is_given(trained, clip, tmp_path):
    output = tmp_path / os.fsdecode(b"caf\xe9.vtt")
    with clip.open("rb") as stdin:
        done = run_cli("transcribe", trained, "-", "-o", output, stdin=stdin)
    assert done.stdout.startswith("Wrote")
    assert output.read_text().startswith("WEBVTT\n\n00:00:0")
