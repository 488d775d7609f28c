import json

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st
from support import index_of, run_cli, shared

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.scoring.rates import ErrorCounts, count_errors, headline_metric

WORDS = st.lists(st.text("abc", min_size=1, max_size=3), min_size=1, max_size=6).map(" ".join)


@given(st.lists(st.tuples(WORDS, WORDS | st.just("")), min_size=1, max_size=5))
def test_error_rates_equal_those_of_jiwer(pairs):
    counts = sum((count_errors(*pair) for pair in pairs), ErrorCounts())
    said, heard = map(list, zip(*pairs, strict=True))
    assert (counts.wer, counts.cer) == pytest.approx(
        (jiwer.wer(said, heard), jiwer.cer(said, heard))
    )


def test_cer_is_the_headline_where_words_have_no_spaces():
    counts = count_errors("今天天气好", "今天天汽好")
    assert (headline_metric(counts, "zh-CN"), counts.cer, counts.wer) == ("cer", 0.2, 1)
    assert headline_metric(count_errors("guten tag", "guten tag"), "de") == "wer"


def test_transcripts_do_not_depend_on_the_batch_or_on_the_store(trained, corpus, store):
    rows = [row for row in index_of(store) if row["split"] == "train"]
    alone = earsmith.transcribe(trained, [corpus / row["path"] for row in rows])
    cer = jiwer.cer([row["text"] for row in rows], [one["text"] for one in alone])
    assert cer < 0.5
    for data, seconds in ((store, 0.1), (store, 500), (corpus, 20)):
        result = earsmith.evaluate(trained / "model", data, split="train", batch_seconds=seconds)
        assert (result["clips"], result["cer"]) == (60, pytest.approx(cer))


def test_any_rate_and_channels_give_the_same_transcript(trained, corpus, tmp_path):
    clip = corpus / "audio/train-00000.wav"
    soundfile.write(
        tmp_path / "é 1.flac",
        np.stack([soxr.resample(read_audio(clip), 16e3, 44.1e3)] * 2, 1),
        44_100,
    )
    printed = run_cli("transcribe", trained, clip, tmp_path / "é 1.flac", "--json").stdout
    first, second = map(json.loads, printed.splitlines())
    assert first["text"]
    assert (second["path"], second["text"]) == (str(tmp_path / "é 1.flac"), first["text"])


def test_a_table_of_its_own_is_scored_whole(trained, corpus):
    assert earsmith.evaluate(trained, corpus / "dev.jsonl")["clips"] == 7


@pytest.mark.slow
def test_a_classifier_is_scored_by_class(tmp_path):
    corpus = shared("speech-commands-10")
    earsmith.train(corpus, tmp_path, max_steps=150, limit="30%", settings={"execution.threads": 1})
    result = earsmith.evaluate(tmp_path, corpus)
    matrix = np.array(result["confusion"])
    assert result["accuracy"] == matrix.trace() / 221 > 0.25
    assert result["by_class"]["yes"]["clips"] == matrix[result["labels"].index("yes")].sum() == 22
    assert earsmith.transcribe(tmp_path, next(corpus.glob("yes/*")))[0]["text"] in result["labels"]
    first_line = run_cli("evaluate", tmp_path, corpus).stdout.splitlines()[0]
    assert first_line == f"Accuracy {result['accuracy']:.2%} on 221 clips (test)"
