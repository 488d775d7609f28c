import json
import shutil

import numpy as np
import pytest
import soundfile
from support import IN_CI, SMALL, rows_of, run_cli, shared, write_files

import earsmith
from earsmith.audio.decode import read_audio
from earsmith.labelling import sections, transcribing
from earsmith.labelling.finishing import finish
from earsmith.labelling.request import LabelRequest
from earsmith.labelling.teacher import Teacher
from earsmith.labelling.transcribing import transcribe_share
from earsmith.scoring.rates import count_errors
from earsmith.text.normalise import Normaliser


@pytest.fixture
def audio(corpus, tmp_path):
    """Four clips that the model was trained on."""
    (folder := tmp_path / "audio").mkdir()
    for path in sorted(corpus.rglob("train-*.wav"))[:4]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def heard(monkeypatch):
    """The length of each clip that a model is given."""
    lengths, recognise = [], Teacher._recognise

    def counting(self, clips):
        lengths.extend(map(len, clips))
        return recognise(self, clips)

    monkeypatch.setattr(Teacher, "_recognise", counting)
    return lengths


def manifest_of(folder):
    return list(map(json.loads, (folder / "train.jsonl").read_text().splitlines()))


def test_defaults_give_a_marked_corpus_that_prepare_takes(trained, corpus, audio, tmp_path, capsys):
    result = earsmith.label(trained, audio, tmp_path / "out", min_confidence=0)
    rows = manifest_of(tmp_path / "out")
    assert [row["audio_filepath"] for row in rows] == sorted(map(str, audio.iterdir()))
    assert {(row["labelled_by_model"], row["language"]) for row in rows} == {(trained.name, "en")}
    assert result["kept"]["clips"] == 4
    summary = earsmith.prepare([corpus, tmp_path / "out"], tmp_path / "store")
    assert "dropped" not in json.dumps(summary) + capsys.readouterr().err

    by_default = earsmith.label(trained, audio, tmp_path / "out")
    assert (by_default["threshold"]["source"], by_default["dev"]["clips"]) == ("dev", 7)
    assert by_default["dev"]["cer"] == pytest.approx(earsmith.evaluate(trained, split="dev")["cer"])
    least = by_default["threshold"]["confidence"]
    assert manifest_of(tmp_path / "out") == [row for row in rows if row["confidence"] >= least]


def test_only_new_or_changed_audio_is_transcribed(trained, audio, tmp_path, heard):
    out, (first, second, *others) = tmp_path / "out", sorted(audio.iterdir())
    earsmith.label(trained, [first, second, first], out, min_confidence=0)
    assert len(heard) == 2
    first.touch()
    result = earsmith.label(trained, audio, out, min_confidence=1)
    assert (len(heard), result["dropped"]["low-confidence"]["clips"]) == (4, 4)
    assert [row["reason"] for row in rows_of(result["dropped_table"])] == ["low-confidence"] * 4
    soundfile.write(first, np.pad(read_audio(others[0]), (5 * 16_000, 0)), 16_000)
    earsmith.label(trained, audio, out, min_confidence=0)
    assert len(heard) == 5
    assert 4.4 < manifest_of(out)[0]["offset"] < 5


def test_another_model_transcribes_anew_and_can_veto(trained, store, audio, tmp_path, heard):
    out, untrained = tmp_path / "out", tmp_path / "untrained"
    earsmith.train(store, untrained, max_steps=1, settings=SMALL)
    agreed = earsmith.label(trained, audio, out, min_confidence=0, second_model=trained / "model")
    assert agreed["kept"]["clips"] == 4
    heard.clear()
    vetoed = earsmith.label(trained, audio, out, min_confidence=0, second_model=untrained)
    assert (len(heard), vetoed["dropped"]["disagreement"]["clips"]) == (4, 4)
    alone = earsmith.label(untrained, audio, out)
    assert (alone["kept"]["clips"], len(heard)) == (0, 4 + 7)


def test_a_long_recording_continues_on_other_workers(trained, corpus, tmp_path, heard, monkeypatch):
    monkeypatch.setattr(sections, "SECTION_SAMPLES", 10 * 16_000)
    monkeypatch.setattr(sections, "_SEARCH_SAMPLES", 2 * 16_000)
    monkeypatch.setattr(transcribing, "GROUP_SECONDS", 1)
    clips = [np.pad(read_audio(path), 4_000) for path in sorted(corpus.rglob("train-*.wav"))]
    soundfile.write(talk := tmp_path / "talk.wav", np.concatenate(clips)[: 50 * 16_000], 16_000)
    earsmith.label(trained, talk, tmp_path / "whole", min_confidence=0)
    needed = sorted(heard)
    heard.clear()

    request = LabelRequest(str(trained), (str(talk),), str(tmp_path / "out"), min_confidence=0)
    assert not transcribe_share(request, 0, 1, None, lambda: len(heard) >= 2)
    with (request.work_folder / "worker-0.journal").open("a") as journal:
        journal.write('\n{"kind": "section", "mod')
    assert all(transcribe_share(request, rank, 2, None, lambda: False) for rank in (1, 0))
    assert finish(request)["audio_seconds"] == 50
    assert sorted(heard) == needed
    assert len(needed) >= 5
    assert manifest_of(request.folder) == manifest_of(tmp_path / "whole")


def test_an_unreadable_file_loses_no_other(trained, audio, tmp_path):
    write_files(audio, {"broken.wav": b"RIFF, and no more"})
    result = earsmith.label(trained, audio, tmp_path / "out", min_confidence=0)
    assert result["kept"]["clips"] == 4
    assert [one["path"] for one in result["unreadable"]] == [str(audio / "broken.wav")]
    assert "1 recording(s) cannot be read" in earsmith.status(tmp_path / "out")["reason"]
    with pytest.raises(earsmith.UserError, match=r"broken\.wav cannot be labelled"):
        earsmith.label(trained, audio / "broken.wav", tmp_path / "out", min_confidence=0)
    assert len(manifest_of(tmp_path / "out")) == 4


def test_a_manifest_that_the_user_wrote_or_corrected_is_kept(trained, audio, tmp_path):
    earsmith.label(trained, audio, tmp_path / "edited", min_confidence=0)
    for folder in (tmp_path / "edited", tmp_path / "own"):
        write_files(folder, {"train.jsonl": "mine"})
        with pytest.raises(earsmith.UserError, match="not written by label"):
            earsmith.label(trained, audio, folder)
        assert (folder / "train.jsonl").read_text() == "mine"


def test_dev_needs_true_texts_and_no_splits(trained, corpus, audio, tmp_path):
    out, rows = tmp_path / "out", manifest_of(corpus)[:5]
    lines = (row | {"audio_filepath": str(corpus / row["audio_filepath"])} for row in rows)
    write_files(tmp_path, {"checked/clips.jsonl": "\n".join(map(json.dumps, lines))})
    result = earsmith.label(trained, audio, out, dev=tmp_path / "checked", min_confidence=0)
    assert result["dev"]["clips"] == 5
    with pytest.raises(earsmith.UserError, match="model-labelled"):
        earsmith.label(trained, audio, tmp_path / "other", dev=out)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("gone.wav", {}, "neither a file nor a folder"), (".", {"min_confidence": 80}, "0 to 1")],
)
def test_bad_arguments_are_refused_before_anything_is_made(tmp_path, name, options, message):
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.label("no-model", tmp_path / name, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_classifier_is_refused(audio, tmp_path):
    earsmith.train(shared("speech-commands-10"), tmp_path / "run", max_steps=1, limit=60)
    with pytest.raises(earsmith.UserError, match="writes no transcripts"):
        earsmith.label(tmp_path / "run", audio, tmp_path / "out")


@pytest.mark.slow
@pytest.mark.xdist_group("whisper")
def test_whisper_shares_a_window_among_clips_and_gives_each_its_own_words(tmp_path, heard):
    try:
        whisper = earsmith.load("openai/whisper-tiny")
    except earsmith.UserError:
        (pytest.fail if IN_CI else pytest.skip)("needs openai/whisper-tiny from the Hub")
    table = min(shared("LibriSpeech/train-clean-5").rglob("*.trans.txt"))
    lines = sorted(table.read_text().splitlines())[5:7]
    names, texts = zip(*(line.split(" ", 1) for line in lines), strict=True)
    clips = [read_audio(table.parent / f"{name}.flac") for name in names]
    soundfile.write(talk := tmp_path / "talk.wav", np.concatenate(clips), 16_000)
    earsmith.label("openai/whisper-tiny", talk, tmp_path / "out", language="en")
    rows, english = manifest_of(tmp_path / "out"), Normaliser("en")
    assert (len(heard), len(rows)) == (1, 2)
    assert rows[0]["labelled_by_model"] == "openai/whisper-tiny"
    for row in rows:
        clip = read_audio(talk)[round(row["offset"] * 16_000) :][: round(row["duration"] * 16_000)]
        alone = whisper.transcribe(clip)["text"]
        assert count_errors(english(alone), english(row["text"])).cer < 0.06
    written = " ".join(row["text"] for row in rows)
    assert count_errors(english(" ".join(texts)), english(written)).cer < 0.1


@pytest.mark.slow
def test_the_command_prints_what_it_dropped_and_could_not_read(trained, audio, tmp_path):
    write_files(audio, {"broken.wav": b"RIFF, and no more"})
    done = run_cli("label", trained, audio, "-o", tmp_path / "out", "--min-confidence", 1, status=2)
    assert "  low-confidence: 4 clip(s)" in done.stdout
    assert "train.jsonl: 0 clip(s)" in done.stdout
    assert "1 of the 5 recordings are not labelled" in done.stderr
