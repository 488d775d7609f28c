import io
import json
import os
import signal
import subprocess
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import encoded, pcm, saved, with_pauses
from support import EARSMITH, SMALL, WITHOUT_TORCH, build_network, rows_of, run_cli, shared

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.audio.live import LiveAudio, PcmDecoder
from earsmith.audio.probe import voice_like
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.logits.model import TorchBackend
from earsmith.families.logits.steps import ScoreStream, chunk_of
from earsmith.families.utterance_stream import UtteranceStream
from earsmith.models.chunking import Chunking, left_frames
from earsmith.models.masked_pass import masked_pass
from earsmith.store.reader import Store
from earsmith.text.vocabulary import Vocabulary

RATE = 16_000


def pieces_of(audio, seed, longest=9_000):
    lengths = np.random.default_rng(seed).integers(0, longest, 2 * len(audio) // longest + 9)
    return np.split(audio, np.cumsum(lengths).clip(max=len(audio)))


def results_of(stream, pieces, rate=RATE):
    return [*(stream.push(piece, rate) for piece in pieces), stream.finish()]


def utterances_of(stream, pieces, rate=RATE):
    return [one for result in results_of(stream, pieces, rate) for one in result["utterances"]]


@pytest.mark.parametrize(
    "options",
    [
        {"patch_channels": 4, "convolution_only": 1, "macaron": False},
        {"stride": 8, "kernel": 31},
        {"stride": 6, "kernel": 3, "convolution_only": 2},
    ],
)
def test_streamed_scores_are_those_of_one_masked_pass_however_the_audio_is_cut(options):
    torch.manual_seed(0)
    options = {"streaming": True, "width": 16, "heads": 2, "layers": 2} | options
    network = build_network("conformer", options, Vocabulary("characters", ("", *"abc"))).eval()
    for parameter in network.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    step = TorchBackend(network).open_step()
    for seed, (seconds, latency) in enumerate([(0, 0.64), (0.01, 1), (1.92, 0.01), (7.7, 0.64)]):
        audio = voice_like(8, seed)[: round(seconds * RATE)]
        audio *= np.geomspace(1, 0.01, len(audio), dtype="f4")
        stream = ScoreStream(step, network.frame_samples, latency)
        chunks = [one for piece in pieces_of(audio, seed) for one in stream.push(piece)]
        streamed = np.concatenate([*chunks, *stream.push(audio[:0], is_last=True)])
        clip, chunk = torch.from_numpy(audio), chunk_of(latency, network.frame_samples)
        np.testing.assert_allclose(
            streamed, masked := masked_pass(network, clip, *chunk), atol=1e-4
        )

    # Without looking ahead, that pass is the one that training makes.
    chunking = Chunking(7, left_frames(network.frame_samples))
    (top,) = network._encode(clip[None], torch.tensor([len(clip)]), None, [2], chunking)
    trained = network.head(network.norm(top[0])).log_softmax(1)
    torch.testing.assert_close(trained, masked_pass(network, clip, 7, 0), atol=1e-4, rtol=0)
    assert (trained - masked).abs().max() > 0.01


def test_steps_draw_chunks_of_many_lengths_and_sometimes_none():
    drawn = [Chunking.drawn(seed, 640) for seed in range(0, 10**9, 10**6)]
    assert 0.1 < drawn.count(None) / len(drawn) < 0.5
    assert {one.frames for one in drawn if one} >= set(range(4, 33))


@settings(max_examples=30)
@given(st.sampled_from([8_000, 16_000, 44_100]), st.integers(1, 3), st.integers(0, 99))
def test_live_audio_does_not_depend_on_its_pieces(rate, channels, seed):
    audio = np.random.default_rng(seed).integers(-9_000, 9_000, (3_000, channels), "i2")
    live, decoder = LiveAudio(), PcmDecoder(2, channels)
    cut = pieces_of(np.frombuffer(audio.tobytes(), "u1"), seed, 200)
    parts = [live.convert(decoder.decode(piece.tobytes()).mean(1), rate) for piece in cut]
    expected = soxr.resample((audio / 32768).astype("f4").mean(1), rate, RATE)
    np.testing.assert_allclose(np.concatenate([*parts, live.flush()]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("width", "data"), [(1, b"\x40"), (2, b"\0\xc0"), (3, b"\0\0\xc0"), (4, b"\0\0\0\xc0")]
)
def test_pcm_of_any_width_has_the_same_scale(width, data):
    assert PcmDecoder(width).decode(data).tolist() == [[-0.5]]


def test_a_piece_with_fewer_samples_than_channels_keeps_its_layout():
    live = LiveAudio()
    assert len(live.convert(np.zeros((50, 2)), RATE)) == 50
    assert len(live.convert(np.zeros((1, 2)), RATE)) == 1


def test_words_come_before_the_utterance_ends_and_a_pause_ends_it(streaming, spoken):
    model, audio = earsmith.load(streaming), with_pauses(spoken[:3])
    results = results_of(model.stream(latency=0.32), np.array_split(audio, 150))
    utterances = [one for result in results for one in result["utterances"]]
    first_end = next(at for at, result in enumerate(results) if result["utterances"])
    assert len({result["partial"] for result in results[:first_end]}) > 2
    assert results[first_end]["seconds"] < len(spoken[0]) / RATE + 1.5
    starts = np.cumsum([0, *(len(clip) / RATE + 2 for clip in spoken[:3])])
    assert [np.searchsorted(starts, one["end"]) for one in utterances] == [1, 2, 3]
    assert all(" ".join(w["word"] for w in one["words"]) == one["text"] for one in utterances)
    assert results[-1]["text"] == " ".join(one["text"] for one in utterances)
    assert (results[-1]["partial"], results[-1]["seconds"]) == ("", len(audio) / RATE)


@pytest.mark.parametrize("has_lm", [False, True])
def test_utterances_do_not_depend_on_the_pieces_or_their_type(streaming, spoken, arpa, has_lm):
    model = earsmith.load(streaming, **{"lm": arpa, "lm_weight": 1} if has_lm else {})
    audio = pcm(with_pauses(spoken[:2]))
    expected = utterances_of(model.stream(), [audio])
    assert len(expected) == 2
    assert utterances_of(model.stream(), pieces_of(audio, 0)) == expected
    as_bytes = [piece.tobytes() for piece in pieces_of(audio.view("u1"), 1)]
    assert utterances_of(model.stream(), as_bytes) == expected
    stereo = np.repeat(soxr.resample(audio / 32768, RATE, 48_000)[:, None], 2, 1)
    (first, _) = utterances_of(model.stream(), pieces_of(stereo, 2), 48_000)
    assert first["end"] == pytest.approx(expected[0]["end"], abs=0.2)


def test_evaluate_with_a_latency_scores_what_a_stream_hears(streaming, store, tmp_path):
    earsmith.evaluate(streaming, latency=0.48, split="dev", output=tmp_path / "clips.tsv")
    clips, model = Store(store).split("dev"), earsmith.load(streaming)
    streams = (model.stream(latency=0.48, pause=10) for _ in range(len(clips)))
    texts = [results_of(one, [clips.audio(at)])[-1]["text"] for at, one in enumerate(streams)]
    assert [row["heard"] for row in rows_of(tmp_path / "clips.tsv")] == texts


def test_speech_without_a_pause_is_ended_and_memory_stays_flat(streaming, spoken):
    stream, audio = earsmith.load(streaming).stream(pause=10), np.concatenate(spoken)
    tracemalloc.start()
    ends, held = [0], []
    while ends[-1] < 200:
        ends += [one["end"] for one in stream.push(audio)["utterances"]]
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(after - before for before, after in pairwise(ends)) < 30
    assert held[-1] - held[0] < 300_000


def test_digital_silence_and_no_audio_say_nothing(streaming):
    model = earsmith.load(streaming)
    assert model.stream().finish()["text"] == ""
    assert {r["text"] for r in results_of(model.stream(), np.zeros((20, 8_000)))} == {""}


@pytest.mark.parametrize(
    ("piece", "rate", "message"),
    [
        (np.array([np.nan]), RATE, "not between -1 and 1"),
        (np.array([20_000.0]), RATE, "not between -1 and 1"),
        (np.zeros(9), 16, "not one in hertz"),
        ("talk.wav", RATE, "not floats"),
        (np.zeros((40, 40)), RATE, "not samples"),
    ],
)
def test_a_bad_piece_is_refused_and_the_stream_goes_on(streaming, spoken, piece, rate, message):
    model = earsmith.load(streaming)
    (stream := model.stream()).push(spoken[0][:9_000])
    with pytest.raises(earsmith.UserError, match=message):
        stream.push(piece, rate)
    assert results_of(stream, [spoken[0][9_000:]])[-1] == results_of(model.stream(), spoken[:1])[-1]
    with pytest.raises(earsmith.UserError, match="is finished"):
        stream.push(spoken[0])


def test_what_cannot_apply_is_refused(trained, streaming, store, tmp_path):
    with pytest.raises(earsmith.UserError, match=r"model\.streaming=true"):
        earsmith.load(trained).stream(latency=0.64)
    with pytest.raises(earsmith.UserError, match="Give seconds"):
        earsmith.load(streaming).stream(latency=640)
    for key, message in (("by_bin", "no effect"), ("channels", "needs channels to be 0")):
        asked = SMALL | {"model.streaming": True, f"model.{key}": key == "by_bin" or 8}
        with pytest.raises(earsmith.UserError, match=message):
            earsmith.train(store, tmp_path / key, max_steps=1, settings=asked)


def test_a_model_that_cannot_stream_is_given_each_utterance_whole():
    files = sorted(shared("LibriSpeech/test-other").rglob("*.flac"), key=os.path.getsize)[:3]
    clips = list(map(read_audio, files))
    audio = with_pauses([np.zeros(RATE, "f4"), *clips])
    audio += np.random.default_rng(0).normal(0, 1e-4, len(audio))

    def open_stream():
        return UtteranceStream(lambda heard: [Hypothesis(str(len(heard[0])), 1.0)], pause=0.8)

    found = utterances_of(open_stream(), pieces_of(audio, 0))
    assert found == utterances_of(open_stream(), [audio])
    starts = np.cumsum([3, *(len(clip) / RATE + 2 for clip in clips[:-1])])
    for one, start, clip in zip(found, starts, clips, strict=True):
        loud = start + np.flatnonzero(np.abs(clip) > 0.2 * np.abs(clip).max()) / RATE
        assert start - 0.6 < one["start"] < loud[0]
        assert loud[-1] < one["end"] < start + len(clip) / RATE + 0.8


@pytest.mark.parametrize("kind", ["raw", "raw at 8 kHz", "wav", "ogg"])
def test_a_pipe_is_transcribed_while_it_is_open(streaming, spoken, kind):
    audio = with_pauses(spoken[:1], 4)
    data, flags = {
        "raw": (pcm(audio).tobytes(), []),
        "raw at 8 kHz": (pcm(soxr.resample(audio, RATE, 8_000)).tobytes(), ["--sample-rate=8000"]),
        "wav": (saved(np.pad(audio, (0, RATE)), RATE, format="WAV")[: -2 * RATE], []),
        "ogg": (encoded("ogg", "libopus", soxr.resample(audio, RATE, 48_000)), []),
    }[kind]
    command = [*EARSMITH, "transcribe", streaming, "-", "--stream", "--json", *flags]
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1) as process:
        process.stdin.write(data)
        process.stdin.flush()
        events = map(json.loads, process.stdout)
        utterance = next(event for event in events if event["type"] == "utterance")
        if kind in ("raw", "wav"):
            process.send_signal(signal.SIGINT)
        else:
            process.stdin.close()
        *_, done = events
        notes = process.stderr.read()
        assert (b"no header" in notes) == (kind == "raw") and b"Traceback" not in notes
    assert process.returncode == 0
    assert done["type"] == "done" and done["text"].startswith(utterance["text"])
    assert utterance["end"] == pytest.approx(len(spoken[0]) / RATE, abs=1)


def test_an_interrupt_within_a_chunk_ends_a_pipe_after_it(streaming, spoken):
    data, model = pcm(np.concatenate(spoken)).tobytes(), earsmith.load(streaming)
    pipe, interrupts = io.BytesIO(data), [signal.SIGINT]

    def interrupt_once(event):
        while interrupts:
            signal.raise_signal(interrupts.pop())

    (result,) = earsmith.transcribe(streaming, pipe, stream=True, on_event=interrupt_once)
    assert pipe.tell() < len(data)
    assert result["text"] == results_of(model.stream(), [data[: pipe.tell()]])[-1]["text"]
    with pytest.raises(earsmith.UserError, match="before any audio"):
        earsmith.transcribe(streaming, io.BytesIO(), stream=True)


def test_a_streamed_file_can_become_subtitles(streaming, spoken, tmp_path):
    path, events = tmp_path / "talk.wav", []
    path.write_bytes(saved(with_pauses(spoken[:2]), RATE, format="WAV"))
    (result,) = earsmith.transcribe(
        streaming, path, stream=True, output=tmp_path / "talk.srt", on_event=events.append
    )
    assert {event["type"] for event in events} == {"partial", "utterance", "done"}
    assert (tmp_path / "talk.srt").read_text().count("-->") >= 2
    assert result["text"] == events[-1]["text"]
    with pytest.raises(earsmith.UserError, match="one recording"):
        earsmith.transcribe(streaming, [path, path], stream=True)


@pytest.mark.slow
def test_an_int8_export_streams_with_its_language_model_without_pytorch(
    streaming, spoken, arpa, tmp_path
):
    result = earsmith.export(streaming, tmp_path / "onnx", int8=True, lm=arpa, max_loss=100)
    assert "stream.onnx" in result["files"]
    (path := tmp_path / "talk.wav").write_bytes(saved(with_pauses(spoken[:3]), RATE, format="WAV"))
    done = run_cli("transcribe", tmp_path / "onnx", path, "--stream", launcher=WITHOUT_TORCH)
    expected = earsmith.transcribe(streaming, path, stream=True, lm=arpa)[0]["text"]
    assert len(done.stdout.splitlines()) == 3 and done.stdout.split() == expected.split()
    (tmp_path / "onnx/stream.onnx").unlink()
    with pytest.raises(earsmith.UserError, match=r"stream\.onnx"):
        earsmith.load(tmp_path / "onnx")
