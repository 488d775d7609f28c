"""The family in `third_family.py` goes through every stage, which none was written for."""

import json

import numpy as np
import pytest
import soundfile
from safetensors.torch import load_file
from support import PauseAt, rows_of, run_cli, steps_of

import earsmith
from earsmith.audio.decode import read_audio

SPELLER = "third_family:Speller"
SENTENCES = ["Yes, please.", "No!", "Where is Oslo?", "Turn left.", "Stop it, Ann.", "Go on."]
WORDY = "This sentence has more characters than the model has slots to write them in."
SETTINGS = {
    "batch.seconds": 30,
    "augment.speed": 0,
    "optimizer.learning_rate": 1e-2,
    "schedule.warmup_steps": 5,
    "evaluation.every_steps": 40,
    "execution.precision": "fp32",
    "execution.threads": 1,
    "execution.tensorboard": False,
}
OPTIONS = {"model": SPELLER, "max_steps": 120, "settings": SETTINGS}


@pytest.fixture(scope="module")
def sentences(corpus, tmp_path_factory):
    """Dev and test are training's recordings at other levels, since this model only memorises."""
    folder = tmp_path_factory.mktemp("sentences")
    for split, level in (("train", 1.0), ("dev", 0.9), ("test", 0.8)):
        rows = []
        for number, text in enumerate(SENTENCES + [WORDY] * (split == "train")):
            audio = level * read_audio(corpus / f"audio/train-{number:05d}.wav")
            soundfile.write(folder / f"{split}-{number}.wav", audio, 16_000)
            rows.append(json.dumps({"path": f"{split}-{number}.wav", "text": text}))
        (folder / f"{split}.jsonl").write_text("\n".join(rows))
    earsmith.prepare(folder, folder / "store", language="en")
    return folder


@pytest.fixture(scope="module")
def run(sentences):
    earsmith.train(sentences / "store", sentences / "run", **OPTIONS)
    return sentences / "run"


def test_it_trains_by_its_own_loss_and_its_own_rule(run):
    first, *_, last = steps_of(run)
    assert first["correct"] < 0.2 < 0.99 < last["correct"]
    (left_out,) = rows_of(run / "left-out.tsv")
    assert list(left_out.values()) == ["train-6.wav", "too-wordy", "76 characters for 48 slots"]


def test_it_resumes_bit_for_bit(sentences, run, tmp_path):
    paused = earsmith.train(sentences / "store", tmp_path, **OPTIONS, callbacks=[PauseAt(50)])
    assert (paused["state"], paused["step"]) == ("paused", 50)
    result = earsmith.train(sentences / "store", tmp_path, **OPTIONS)
    assert (result["state"], result["dev_wer"]) == ("finished", 0)
    assert result["dev_loss"] < steps_of(run)[0]["loss"] / 20
    assert [line["loss"] for line in steps_of(tmp_path)] == [line["loss"] for line in steps_of(run)]
    resumed, unbroken = (load_file(one / "model/model.safetensors") for one in (tmp_path, run))
    assert all(resumed[name].equal(unbroken[name]) for name in unbroken)


def test_it_writes_its_targets_and_is_scored_against_the_references(sentences, run, tmp_path):
    files = [sentences / f"test-{number}.wav" for number in range(len(SENTENCES))]
    assert [one["text"] for one in earsmith.transcribe(run, files, network=SPELLER)] == SENTENCES
    result = earsmith.evaluate(run, sentences / "store", network=SPELLER, output=tmp_path / "t.tsv")
    assert (result["split"], result["words"], result["wer"]) == ("test", 13, 0)
    assert ("where is oslo",) * 2 in [(r["said"], r["heard"]) for r in rows_of(tmp_path / "t.tsv")]


def test_it_transcribes_a_long_recording_in_chunks(sentences, run):
    first, second = (read_audio(sentences / f"test-{number}.wav") for number in (2, 3))
    recording = np.concatenate([first, np.zeros(45 * 16_000, np.float32), second])
    text = earsmith.load(run, network=SPELLER).transcribe(recording)["text"]
    assert (text.startswith("Where is Oslo?"), "Turn left." in text) == (True, True)


@pytest.mark.slow
def test_its_own_joiner_makes_the_examples_on_two_ranks(sentences, tmp_path):
    """Joined in threes, the six clips are two examples of 48 slots each, and not six."""
    seen = {}
    for join in (0, 1):
        options = OPTIONS | {"max_steps": 2, "settings": SETTINGS | {"augment.join": join}}
        earsmith.train(sentences / "store", tmp_path / str(join), procs=2, **options)
        seen[join] = steps_of(tmp_path / str(join))[0]
    assert seen[0]["clips"] == seen[1]["clips"] == 6
    assert seen[0]["audio_seconds"] == pytest.approx(seen[1]["audio_seconds"])
    assert seen[0]["loss"] != seen[1]["loss"]
    assert round(seen[1]["correct"] * 96, 3).is_integer()


def test_it_is_reported_and_published_and_says_what_it_lacks(run, tmp_path):
    assert "dev WER" in earsmith.report(run).read_text()
    earsmith.publish(run, tmp_path / "published", network=SPELLER)
    assert "automatic-speech-recognition" in (tmp_path / "published/README.md").read_text()
    refusal = run_cli("export", run, "-o", tmp_path / "onnx", "--model", SPELLER, status=2)
    assert "A speller model has no onnx export" in refusal.stderr
    with pytest.raises(earsmith.UserError, match="takes no language model"):
        earsmith.load(run, network=SPELLER, beam_width=4)
