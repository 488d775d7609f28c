"""What Whisper is taught, and the mistakes that fine-tuning recipes are known to make."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from small_whisper import small_whisper
from support import tone
from torch.nn import functional

from earsmith.families.building import load_published_model
from earsmith.families.model import Batch, ClipTarget, pad_clips
from earsmith.families.seq2seq.targets import window_sequence
from earsmith.features.whisper_mel import whisper_features
from earsmith.models.pretrained.whisper_checkpoint import read_tokenizer
from earsmith.models.pretrained.whisper_network import KeysValues, attend_by_products


@pytest.fixture(scope="module")
def tokenizer(base):
    return replace(read_tokenizer(str(base)), language="en")


def spelt(tokenizer, ids):
    return "".join(tokenizer.tokens[row] for row in ids).replace("Ġ", " ")


def clip(tokenizer, text, seconds):
    return ClipTarget(tokenizer.encode(text), round(seconds * 16_000))


def batch_of(clips, targets):
    audio = pad_clips(clips, torch.device("cpu"))
    return Batch(audio, torch.tensor(list(map(len, clips))), targets, None)


def test_a_window_has_one_start_token_one_end_token_and_each_clips_times(tokenizer):
    clips = [clip(tokenizer, "Hi.", 1.5), clip(tokenizer, "Go on!", 28.5)]
    plain = window_sequence(tokenizer, clips, [], times=False, most_tokens=448)
    assert spelt(tokenizer, plain) == (
        "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> Hi. Go on!<|endoftext|>"
    )
    timed = window_sequence(tokenizer, clips, clips[:1], times=True, most_tokens=448)
    assert spelt(tokenizer, timed) == (
        "<|startofprev|><|0.00|> Hi.<|1.50|><|startoftranscript|><|en|><|transcribe|>"
        "<|0.00|> Hi.<|1.50|><|1.50|> Go on!<|30.00|><|endoftext|>"
    )


@given(st.integers(1, 441), st.lists(st.integers(1, 300), max_size=12), st.booleans())
def test_earlier_text_never_pushes_out_a_windows_own(tokenizer, own, earlier, times):
    context = [ClipTarget([8] * count, 100_000) for count in earlier]
    ids = window_sequence(
        tokenizer, [ClipTarget([7] * own, 480_000)], context, times=times, most_tokens=448
    )
    assert (ids.count(7), ids[-1], len(ids) <= 448) == (own, tokenizer.end, True)
    assert ids.index(tokenizer.ids["<|startoftranscript|>"]) <= 224
    assert max(ids) < len(tokenizer)


@given(st.text())
def test_any_text_stays_text(tokenizer, text):
    text = " ".join(f"<|endoftext|> {text} <|1.00|>".split())
    ids = tokenizer.encode(text)
    assert (max(ids) < tokenizer.end, tokenizer.decode(ids)) == (True, text)


def test_the_loss_is_transformers_with_the_end_token_and_without_padding(
    model, tokenizer, tmp_path
):
    oracle, extractor = small_whisper(tmp_path), transformers.WhisperFeatureExtractor()
    clips, texts = [tone(2.0), tone(0.7, 900)], ["The longer of the two.", "No"]
    sequences = [[*tokenizer.prompt("en"), *tokenizer.encode(t), tokenizer.end] for t in texts]
    loss = model.loss(batch_of(clips, sequences))
    assert loss.weight == sum(len(ids) - 1 for ids in sequences)
    for audio, ids, ours in zip(clips, sequences, loss.per_example.tolist(), strict=True):
        features = extractor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        # Transformers puts the start token before the labels.
        mean = oracle(features, labels=torch.tensor([ids[1:]])).loss.item()
        assert ours == pytest.approx(mean * (len(ids) - 1), rel=1e-4)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention_by_products_is_pytorchs(is_causal):
    torch.manual_seed(0)
    queries, keys, values = torch.randn(3, 3, 5, 7, 8)
    torch.testing.assert_close(
        attend_by_products(queries, KeysValues(keys, values), is_causal),
        functional.scaled_dot_product_attention(queries, keys, values, is_causal=is_causal),
    )


def test_bf16_gives_the_gradient_of_fp32(model, tokenizer):
    batch = batch_of([tone()], [[*tokenizer.prompt("en"), *range(5, 50), tokenizer.end]])
    trained, gradients = [p for p in model.parameters() if p.requires_grad], []
    for is_bf16 in (False, True):
        with torch.autocast("cpu", enabled=is_bf16):
            loss = model.loss(batch).per_example.sum()
        gradients.append(torch.cat([g.flatten() for g in torch.autograd.grad(loss, trained)]))
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.05 * gradients[0].norm()


def test_bf16_on_a_cpu_sees_few_shapes(model, tokenizer, monkeypatch):
    logits, rows = model.network.logits, set()
    monkeypatch.setattr(model.network, "logits", lambda x: rows.add(len(x)) or logits(x))
    for count in (1, 20, 35, 50):
        ids = [*tokenizer.prompt("en"), *range(5, 5 + count), tokenizer.end]
        with torch.autocast("cpu"):
            assert model.loss(batch_of([tone()], [ids])).weight == len(ids) - 1
    assert rows == {32, 64}


def test_earlier_text_is_read_and_not_scored(model, tokenizer):
    own, earlier = [clip(tokenizer, "Hi.", 1)], [clip(tokenizer, "Long before.", 2)]
    alone, prompted = (
        model.loss(
            batch_of([tone()], [window_sequence(tokenizer, own, c, times=False, most_tokens=448)])
        )
        for c in ([], earlier)
    )
    assert alone.weight == prompted.weight
    assert alone.per_example != prompted.per_example


@pytest.mark.parametrize("bins", [80, 128])
@pytest.mark.parametrize("seconds", [0.01, 2.0, 30.0])
def test_the_audio_is_padded_and_not_the_features(model, bins, seconds):
    audio = tone(seconds) + np.random.default_rng(0).normal(0, 0.01, len(tone(seconds))).astype(
        "f4"
    )
    extractor = transformers.WhisperFeatureExtractor(bins)
    expected = extractor(audio, sampling_rate=16_000).input_features[0]
    np.testing.assert_allclose(whisper_features(audio, bins), expected, atol=1e-3)
    if bins == 80:
        features = model.network.features(torch.from_numpy(audio)[None])[0]
        np.testing.assert_allclose(features, expected, atol=1e-3)


def test_a_clip_fits_up_to_30_seconds_and_448_tokens_exactly(model):
    texts = pa.chunked_array([["a", "a", "x" * 440, "x" * 441]])
    learnable = model.can_learn(np.array([480_000, 480_001, 9_000, 9_000]), texts)
    assert learnable.fits.tolist() == [True, False, True, False]
    full = [ClipTarget(model.tokenizer.encode("x" * 440), 9_000)]
    tokenizer = replace(model.tokenizer, language="en")
    for times in (True, False):
        assert len(window_sequence(tokenizer, full, full, times=times, most_tokens=448)) <= 448


def test_the_loss_never_waits_for_the_device(base, tokenizer, monkeypatch):
    """The meta device has no values, so it refuses what would make the host wait for a GPU."""
    autocast = torch.autocast
    monkeypatch.setattr(torch, "autocast", lambda _, **options: autocast("cpu", **options))
    model = load_published_model(str(base))[0].to("meta")
    sequences = [[*tokenizer.prompt("en"), *[5] * count, tokenizer.end] for count in (3, 9)]
    audio = torch.zeros(2, 20_000, device="meta")
    model.loss(
        Batch(audio, torch.tensor([20_000] * 2), sequences, None)
    ).per_example.sum().backward()
    assert all(one.grad is not None for one in model.parameters() if one.requires_grad)
