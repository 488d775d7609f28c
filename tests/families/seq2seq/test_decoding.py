import itertools
import json

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from small_whisper import small_whisper
from support import shared, tone

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.audio.speech import Stretch
from earsmith.families.building import load_published_model
from earsmith.families.seq2seq.backend import Alignment, Generated
from earsmith.families.seq2seq.loops import cut_loop
from earsmith.families.seq2seq.torch_backend import monotonic_path
from earsmith.families.seq2seq.words import joined, segments_of, words_of
from earsmith.models.pretrained.whisper_checkpoint import read_tokenizer


@pytest.fixture(scope="module")
def tokenizer(base):
    return read_tokenizer(str(base))


@pytest.fixture(scope="module")
def speech():
    return read_audio(min(shared("LibriSpeech/test-other").rglob("*.flac")))


def test_greedy_tokens_are_transformers_in_any_batch(tmp_path):
    oracle, extractor = small_whisper(tmp_path, 14), transformers.WhisperFeatureExtractor()
    model = load_published_model(str(tmp_path))[0]
    tokenizer, clips = model.tokenizer, [tone(9.0), tone(0.5, 3_000), tone(25.0, 100)]
    prompts = [tokenizer.prompt(code) for code in ("en", "de", "fa")]
    written = model.backend.generate(model.backend.encode(clips), prompts, [30] * 3, 1)
    assert len({tuple(one.ids) for one in written}) > 1
    for clip, prompt, ours in zip(clips, prompts, written, strict=True):
        features = extractor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        theirs = transformers.GenerationMixin.generate(
            oracle, features, decoder_input_ids=torch.tensor([prompt]), max_length=14
        )
        assert ours.ids == [row for row in theirs[0, 4:].tolist() if row != tokenizer.end]


def test_a_wide_beam_finds_the_likeliest_of_all_sequences(tmp_path):
    small_whisper(tmp_path, 8)
    settings = json.loads((path := tmp_path / "generation_config.json").read_text())
    end, letters = settings["eos_token_id"], [70, 71]
    settings["suppress_tokens"] = [row for row in range(1_773) if row not in (*letters, end)]
    path.write_text(json.dumps(settings))
    model, clips = load_published_model(str(tmp_path))[0], [tone(3.0), tone(20.0, 2_000)]
    prompt = model.tokenizer.prompt("en")
    found = model.backend.generate(model.backend.encode(clips), [prompt] * 2, [30] * 2, 32)
    oracle, extractor = small_whisper(tmp_path, 8), transformers.WhisperFeatureExtractor()

    def score(clip, ids):
        features = extractor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        logits = oracle(features, decoder_input_ids=torch.tensor([prompt + ids])).logits[0, 3:]
        logits = logits.detach()[:, [*letters, end]]
        logits[0, 2] = -torch.inf
        places = [*map(letters.index, ids), 2]
        return float(logits.log_softmax(1)[range(len(places)), places].mean())

    every = [list(ids) for n in (1, 2, 3) for ids in itertools.product(letters, repeat=n)]
    for clip, ours in zip(clips, found, strict=True):
        best = max(every, key=lambda ids: score(clip, ids))
        assert (ours.ids, ours.log_probability) == (
            best,
            pytest.approx(score(clip, best), abs=1e-4),
        )


@given(st.integers(1, 4), st.integers(1, 6), st.integers(0, 999))
def test_time_warping_finds_the_heaviest_path(tokens, frames, seed):
    weights = np.random.default_rng(seed).standard_normal((tokens, frames))

    def paths(row, frame):
        """Each path from here, as its weight and the frames at which it enters the later rows."""
        if (row, frame) == (tokens - 1, frames - 1):
            yield weights[row, frame], []
        for down, right in ((0, 1), (1, 0), (1, 1)):
            if row + down < tokens and frame + right < frames:
                for weight, entries in paths(row + down, frame + right):
                    yield weights[row, frame] + weight, [frame + right] * down + entries

    assert monotonic_path(weights).tolist() == [0, *max(paths(0, 0))[1]]


@pytest.mark.parametrize(
    ("text", "has_ended", "seconds", "kept"),
    [
        ("So we go" + " on and" * 40, False, 3, "So we go on and"),
        ("So we go" + " on and" * 40, True, 3, "So we go on and"),
        ("Ha" + "ha" * 200, False, 30, "Hah"),
        ("No, no, no, no, no, no, no", True, 3, None),
        ("The same sentence again. " * 9, True, 30, None),
        (" ".join(map(str, range(150))), False, 30, None),
    ],
)
def test_a_loop_is_cut_and_true_repeats_are_kept(tokenizer, text, has_ended, seconds, kept):
    ids = cut_loop(tokenizer.encode(text.strip()), has_ended, seconds, tokenizer)
    assert (ids and tokenizer.decode(ids)) == kept


@pytest.mark.parametrize(
    ("text", "words", "sentences"),
    [
        ("Grüß dich. Wie?", ["Grüß", "dich.", "Wie?"], ["Grüß dich.", "Wie?"]),
        ("你好。再见", ["你", "好。", "再", "见"], ["你好。", "再见"]),
    ],
)
def test_words_and_segments_cover_the_text_in_order(tokenizer, text, words, sentences):
    ids = tokenizer.encode(text)
    alignment = Alignment(5 * np.arange(len(ids) + 1), np.full(len(ids), 0.5))
    stretch = Stretch(160_000, tone(2.0), np.ones(63, np.float32))
    found = words_of(ids, alignment, stretch, tokenizer)
    times = [time for word in found for time in (word["start"], word["end"])]
    assert ([word["word"] for word in found], times[0] // 1) == (words, 10)
    assert (times, {word["confidence"] for word in found}) == (sorted(times), {0.5})
    assert [one["text"] for one in segments_of(found, text, has_looped=False)] == sentences
    assert joined(sentences) == text


def scripted(base, monkeypatch, write):
    """The small model, with `write(seconds)` in place of its search."""
    recogniser = earsmith.load(base, device="cpu", language="en")

    def generate(encoded, prompts, seconds, beam_width):
        return [
            Generated(recogniser.tokenizer.encode(text), has_ended, -0.1, 0.0)
            for text, has_ended in map(write, seconds)
        ]

    monkeypatch.setattr(recogniser.backend, "generate", generate)
    return recogniser


def test_a_loop_is_flagged_in_the_result_and_to_the_user(base, speech, monkeypatch, capsys):
    recogniser = scripted(base, monkeypatch, lambda _: ("Yes. And" + " so on" * 60, False))
    result = recogniser.transcribe(speech[:48_000])
    assert result["text"] == "Yes. And so on"
    assert [one["looped"] for one in result["segments"]] == [False, True]
    assert "stuck in a loop" in capsys.readouterr().err


def test_text_that_outgrows_the_decoder_is_read_in_halves(base, speech, monkeypatch):
    recogniser = scripted(base, monkeypatch, lambda s: ("Cut", False) if s > 20 else ("All.", True))
    result = recogniser.transcribe(np.resize(speech, 25 * 16_000))
    assert (result["text"], any(one["looped"] for one in result["segments"])) == (
        "All. All.",
        False,
    )


def test_silence_and_noise_give_no_words_at_any_length(base):
    recogniser = earsmith.load(base, device="cpu")
    noise = np.random.default_rng(0).normal(0, 0.05, 70 * 16_000)
    for audio in (np.zeros(1), np.zeros(80_000), noise[:80_000], noise, tone(35.0)):
        result = recogniser.transcribe(audio)
        assert (result["text"], result["words"], result["segments"]) == ("", [], [])


def test_the_language_is_the_flags_or_the_stores_or_the_models_own(store, tmp_path, monkeypatch):
    small_whisper(tmp_path, 8, language="persian")
    asked, backend = set(), type(earsmith.load(tmp_path, device="cpu").backend)
    generate = backend.generate

    def spy(self, encoded, prompts, *more):
        asked.update(self._tokenizer.tokens[row] for prompt in prompts for row in prompt[1:3])
        return generate(self, encoded, prompts, *more)

    monkeypatch.setattr(backend, "generate", spy)
    clip = min(shared("LibriSpeech/test-other").rglob("*.flac"))
    for call, expected in (
        (lambda: earsmith.transcribe(tmp_path, clip), "fa"),
        (lambda: earsmith.transcribe(tmp_path, clip, language="jv"), "jw"),
        (lambda: earsmith.evaluate(tmp_path, store), "en"),
        (lambda: earsmith.evaluate(tmp_path, store, language="German"), "de"),
    ):
        asked.clear()
        call()
        assert asked == {f"<|{expected}|>", "<|transcribe|>"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"language": "rw"}, "no token for the language rw.*de, en, fa, jw"),
        ({"hotwords": ["x"], "hotword_bonus": 3}, "no language model or bonus"),
        ({"hotwords": ["x"] * 300}, "has room for 216"),
        ({"beam_width": 65}, "1 to 64"),
    ],
)
def test_what_whisper_cannot_do_is_refused(base, options, message):
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.load(base, **options)


def test_a_checkpoint_without_its_tokenizer_is_refused(tmp_path):
    small_whisper(tmp_path)
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(earsmith.UserError, match=r"Copy tokenizer\.json"):
        earsmith.load(tmp_path)
