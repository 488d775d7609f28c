"""whisper-tiny on real speech, against Transformers and faster-whisper."""

import json
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import transformers
from faster_whisper import WhisperModel
from support import IN_CI, WITHOUT_TORCH, rows_of, run_cli, shared, write_files

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.models.pretrained.whisper import ARCHITECTURE
from earsmith.models.pretrained.whisper_checkpoint import read_tokenizer
from earsmith.models.pretrained.whisper_network import WhisperOptions
from earsmith.scoring.rates import count_errors
from earsmith.text.normalise import Normaliser

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("whisper")]
TINY = "openai/whisper-tiny"


@pytest.fixture(scope="module")
def stock():
    """whisper-tiny and its processor, in Transformers. Without them a test skips, outside CI."""
    try:
        model = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
        return model, transformers.WhisperProcessor.from_pretrained(TINY)
    except OSError:
        (pytest.fail if IN_CI else pytest.skip)(f"needs {TINY} from the Hub")


@pytest.fixture(scope="module")
def english():
    """Four clips of over 40 s in all, and their transcripts."""
    table = min(shared("LibriSpeech/train-clean-5").rglob("*.trans.txt"))
    rows = [line.split(" ", 1) for line in table.read_text().splitlines()[:4]]
    return [read_audio(table.with_name(f"{name}.flac")) for name, _ in rows], [t for _, t in rows]


def first_clips(corpus, count, folder):
    """A corpus of so many clips from each split."""
    splits = {file.name: file.read_text().splitlines(True) for file in corpus.glob("*.jsonl")}
    write_files(folder, {name: "".join(lines[:count]) for name, lines in splits.items()})
    (folder / "audio").symlink_to(corpus / "audio")
    return folder


def wer(reference, hypothesis):
    return count_errors(*map(Normaliser("en"), (reference, hypothesis))).wer


def test_transcripts_are_transformers_greedy_ones_alone_and_in_a_batch(stock, english):
    (model, processor), recogniser = stock, earsmith.load(TINY, device="cpu")
    others = [min(shared(f"common-voice/{code}/clips").iterdir()) for code in ("de", "es", "fa")]
    clips, expected = [english[0][0], *map(read_audio, others)], []
    for clip in clips:
        features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
        ids = model.generate(features, task="transcribe")
        expected.append(processor.batch_decode(ids, skip_special_tokens=True)[0].strip())
    assert [one.text for one in recogniser.recognise(clips)] == expected
    assert [recogniser.transcribe(clip)["text"] for clip in clips] == expected
    for text in expected:
        assert recogniser.tokenizer.encode(text) == processor.tokenizer.encode(
            f" {text}", add_special_tokens=False
        )


def test_a_long_recording_has_its_words_where_they_are_spoken(stock, english):
    clips, texts = english
    noise = read_audio(min(shared("speech-commands-10/_background_noise_").glob("*.flac")))
    first, gap = np.concatenate(clips[:3]), noise[: 40 * 16_000] / 4
    result = earsmith.load(TINY, beam_width=3).transcribe(np.concatenate([first, gap, clips[3]]))
    assert wer(" ".join(texts), result["text"]) < 0.15
    start, end = len(first) / 16_000, (len(first) + len(gap)) / 16_000
    before = [word["word"] for word in result["words"] if word["end"] <= start]
    after = [word["word"] for word in result["words"] if word["start"] >= end - 0.2]
    assert " ".join(before + after) == result["text"]
    assert wer(texts[3], " ".join(after)) < 0.25
    assert " ".join(one["text"] for one in result["segments"]) == result["text"]
    assert 0.6 < result["confidence"] < 1


def test_the_embeddings_learn_only_a_language_that_is_spelt_from_few_tokens(stock):
    def chosen(texts):
        workload = SimpleNamespace(targets=pa.chunked_array([texts]))
        return ARCHITECTURE.fit(workload, WhisperOptions(), read_tokenizer(TINY))

    persian = [row["sentence"] for row in rows_of(shared("common-voice/fa/train.tsv"))]
    assert chosen(persian)["embedding_rate"] > 0
    assert chosen(persian[:20]) == {}
    assert chosen(shared("text/de.txt").read_text().splitlines()) == {}
    assert chosen([f"Go {a} {b}." for a in ("up", "down") for b in ("now", "later")]) == {}


def test_a_tuned_model_works_in_the_stock_runtimes(stock, english, tmp_path):
    (clips, texts), run = english, tmp_path / "run"
    corpus = first_clips(shared("speechocean"), 12, tmp_path / "corpus")
    earsmith.train(corpus, run, model=TINY, max_steps=2)
    ours = earsmith.load(run).transcribe(clips[0])
    assert wer(texts[0], ours["text"]) < 0.2
    joined, reference = np.concatenate(clips), " ".join(texts)

    earsmith.export(run, tmp_path / "hf", format="transformers")
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tmp_path / "hf"))
    assert pipeline(clips[0], generate_kwargs={"num_beams": 1})["text"].strip() == ours["text"]
    timed = pipeline(joined, return_timestamps=True, generate_kwargs={"num_beams": 1})
    assert (wer(reference, timed["text"]) < 0.2, len(timed["chunks"]) > 2) == (True, True)

    flags = ["--format", "ctranslate2", "--int8", "--max-loss", 20]
    run_cli("export", run, "-o", tmp_path / "ct2", *flags)
    assert (tmp_path / "ct2/model.bin").stat().st_size < 50e6
    segments, info = WhisperModel(str(tmp_path / "ct2")).transcribe(joined, beam_size=1)
    assert (wer(reference, " ".join(one.text for one in segments)) < 0.2, info.language) == (
        True,
        "en",
    )
    soundfile.write(path := tmp_path / "clip.wav", clips[0], 16_000)
    done = run_cli("transcribe", tmp_path / "ct2", path, "--json", launcher=WITHOUT_TORCH)
    exported = json.loads(done.stdout)
    assert wer(ours["text"], exported["text"]) < 0.1
    assert exported["words"][-1]["end"] == pytest.approx(ours["words"][-1]["end"], abs=0.2)


def test_hot_words_and_a_prompt_steer_the_spelling(stock, english):
    model, clip = earsmith.load(TINY, language="en"), english[0][3]
    assert "seemed" in model.transcribe(clip)["text"]
    prompt = " ".join(map(str, range(300))) + ". The second row is seamed, and so is the fourth."
    for steered in (model.favouring(["seamed"]), model.prompted(prompt)):
        words = [word["word"].strip(".,").lower() for word in steered.transcribe(clip)["words"]]
        assert "seamed" in words and words[-1] == "together"
    assert 50 < len(model.usable_terms(["seamed"] * 500)) < 108
