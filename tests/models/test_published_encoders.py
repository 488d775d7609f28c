"""Parakeet, w2v-BERT and MMS as they are published, against Transformers."""

import json

import numpy as np
import pytest
import torch
import transformers
from small_encoders import small_mms, small_parakeet, small_w2v_bert
from support import IN_CI, run_cli, shared

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.audio.probe import voice_like

CLIPS = [voice_like(seconds, seed) for seed, seconds in enumerate((2.013, 0.7, 1.205, 0.04))]
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"


@torch.no_grad()
def stock_text(model, processor, clip):
    written = model.generate(**processor(clip, sampling_rate=16_000))
    ids = getattr(written, "sequences", written)
    return " ".join(processor.batch_decode(ids, skip_special_tokens=True)[0].split())


@torch.no_grad()
def assert_same_scores(loaded, model, extractor, blank_shift):
    for clip, scores in zip(CLIPS, loaded.scores(CLIPS), strict=True):
        logits = model(**extractor(clip, sampling_rate=16_000, return_tensors="pt")).logits[0]
        assert len(logits) - len(scores) in (0, 1)  # Its extractor may add a frame of padding.
        expected = logits[: len(scores)].log_softmax(1).roll(blank_shift, 1)
        np.testing.assert_allclose(scores, expected, atol=2e-3)


@pytest.mark.parametrize("head", ["ctc", "tdt"])
def test_parakeet_in_a_batch_writes_what_transformers_does_for_each_clip(tmp_path, head):
    model = small_parakeet(tmp_path, head)
    processor, loaded = (
        transformers.AutoProcessor.from_pretrained(tmp_path),
        earsmith.load(tmp_path),
    )
    texts = [hypothesis.text for hypothesis in loaded.recognise(CLIPS)]
    assert texts == [stock_text(model, processor, clip) for clip in CLIPS]
    assert len(set(texts[0])) > 3
    if head == "ctc":
        assert_same_scores(loaded, model, processor.feature_extractor, 1)
    for text in ("seven quick foxes", "the zero one"):
        ids = [row - 1 for row in loaded.info.tokenizer.encode(text)]
        assert ids == processor.tokenizer.encode(text, add_special_tokens=False)


def test_w2v_bert_in_a_batch_gives_the_scores_of_transformers_for_each_clip(tmp_path):
    model, extractor = small_w2v_bert(tmp_path, "abc"), transformers.SeamlessM4TFeatureExtractor()
    assert_same_scores(earsmith.load(tmp_path), model, extractor, 1)


@pytest.mark.parametrize("build", [small_parakeet, lambda folder: small_w2v_bert(folder, "abc")])
def test_silence_and_a_single_sample_give_a_result(tmp_path, build):
    build(tmp_path)
    for samples in (1, 16_000):
        assert 0 <= earsmith.load(tmp_path).transcribe(np.zeros(samples, "f4"))["confidence"] <= 1


def test_mms_takes_the_adapter_of_the_language(tmp_path):
    model = small_mms(tmp_path)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    assert_same_scores(earsmith.load(tmp_path), model, extractor, 0)
    for language, adapter in (("fa", "fas"), ("sr-Cyrl", "srp-script_cyrillic"), ("en", "eng")):
        model = transformers.AutoModelForCTC.from_pretrained(
            tmp_path, target_lang=adapter, ignore_mismatched_sizes=True
        )
        assert_same_scores(earsmith.load(tmp_path, language=language), model.eval(), extractor, 0)
    assert "پ" in earsmith.load(tmp_path, language="fas").vocabulary.tokens
    for language, message in (("sr", "as in sr-cyrillic"), ("de", "no adapter for de")):
        with pytest.raises(earsmith.UserError, match=message):
            earsmith.load(tmp_path, language=language)


def test_a_variant_that_earsmith_would_misread_is_refused(tmp_path):
    small_w2v_bert(tmp_path, "abc")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | {"position_embeddings_type": "rotary"})
    )
    with pytest.raises(earsmith.UserError, match="position_embeddings_type = rotary"):
        earsmith.load(tmp_path)


def test_files_that_share_a_batch_keep_their_order_and_their_faults(corpus, tmp_path):
    small_parakeet(tmp_path / "model")
    paths = sorted(corpus.rglob("*.flac"))[:4] or sorted(corpus.rglob("*.wav"))[:4]
    (broken := tmp_path / "broken.wav").write_text("no audio")
    results = earsmith.transcribe(tmp_path / "model", [*paths[:2], broken, *paths[2:]])
    assert "cannot be transcribed" in results.pop(2)["error"]
    alone = map(earsmith.load(tmp_path / "model").transcribe, paths)
    assert [(r["path"], r["text"], r["seconds"]) for r in results] == [
        (str(path), one["text"], one["seconds"]) for path, one in zip(paths, alone, strict=True)
    ]
    assert len(results) == 4


@pytest.mark.slow
def test_the_real_parakeet_gives_the_transcripts_of_transformers():
    paths = sorted(shared("LibriSpeech/test-other").rglob("*.flac"), key=lambda p: p.stat().st_size)
    try:
        processor = transformers.AutoProcessor.from_pretrained(PARAKEET)
        model = transformers.AutoModelForTDT.from_pretrained(PARAKEET)
    except OSError:
        (pytest.fail if IN_CI else pytest.skip)(f"needs {PARAKEET} from the Hugging Face Hub")
    theirs = [stock_text(model, processor, read_audio(path)) for path in paths[:24:4]]
    del model
    done = run_cli("transcribe", PARAKEET, *paths[:24:4], "--json", env={"HF_HUB_OFFLINE": "1"})
    assert [json.loads(line)["text"] for line in done.stdout.splitlines()] == theirs
