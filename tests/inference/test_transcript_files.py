import json
import os
import shutil

import pytest
from support import SMALL, contents_of

import earsmith
from earsmith.inference import transcript_files
from earsmith.inference.transcript_files import JOURNAL

NAMES = ["a", "b", os.fsdecode(b"caf\xe9")]


@pytest.fixture
def folder(corpus, tmp_path):
    (tmp_path / "in").mkdir()
    for number, name in enumerate(NAMES):
        shutil.copy(corpus / f"audio/train-0000{number}.wav", tmp_path / f"in/{name}.wav")
    return tmp_path / "in"


@pytest.fixture
def redone(trained, folder, tmp_path):
    """Transcribes the folder into `out`, and gives the positions of those that were not skipped."""

    def call(model=trained, **options):
        results = earsmith.transcribe(model, folder, output=tmp_path / "out", **options)
        assert len(results) == len(NAMES)
        return [at for at, result in enumerate(results) if "skipped" not in result]

    return call


def test_the_suffix_gives_the_format_unless_one_is_asked_for(trained, folder, tmp_path):
    clip = folder / "a.wav"
    for name, start in (("x.srt", "1\n00:"), ("new/x.VTT", "WEBVTT"), ("x.json", '{"path"')):
        earsmith.transcribe(trained, clip, output=tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)
    (result,) = earsmith.transcribe(trained, clip, output=tmp_path / "y.srt", format="text")
    assert (tmp_path / "y.srt").read_text() == result["text"] + "\n"
    (tmp_path / "old.srt").mkdir()
    for output in (tmp_path / "old.srt", f"{tmp_path}/new.srt/"):
        earsmith.transcribe(trained, clip, output=output)
        assert "a.txt" in os.listdir(output)  # noqa: PTH208


def test_several_recordings_share_a_file_unless_it_is_subtitles(trained, folder, tmp_path):
    for _ in range(2):
        results = earsmith.transcribe(trained, folder, output=tmp_path / "all.json")
        earsmith.transcribe(trained, folder, output=tmp_path / "all.txt")
    assert json.loads((tmp_path / "all.json").read_text()) == results
    lines = (tmp_path / "all.txt").read_text().splitlines()
    assert [line.split("\t")[1] for line in lines] == [result["text"] for result in results]
    assert not list(tmp_path.glob("*.bak"))
    with pytest.raises(earsmith.UserError, match="-o FOLDER --format srt"):
        earsmith.transcribe(trained, folder, output=tmp_path / "all.srt")


def test_what_is_not_this_transcript_is_never_overwritten(trained, folder, tmp_path):
    shutil.copy(folder / "a.wav", tmp_path / "sound.txt")
    shutil.copy(trained / "model/model.json", tmp_path)
    (tmp_path / "notes.txt").write_text("Shopping\n\nmilk\n")
    (folder / "b.txt").write_text("the true words\n")
    before = contents_of(tmp_path)
    for output in ("sound.txt", "model.json", "notes.txt", "in/a.wav", "in"):
        with pytest.raises(earsmith.UserError, match="exists"):
            earsmith.transcribe(trained, folder, output=tmp_path / output)
    assert contents_of(tmp_path) == before


@pytest.mark.parametrize("format", ["text", "json", "srt", "vtt"])
def test_an_interrupted_folder_continues(trained, folder, tmp_path, capsys, format):
    def interrupt(result):
        if result["path"].endswith("b.wav"):
            raise KeyboardInterrupt

    options = {"output": tmp_path / "out", "format": format}
    with pytest.raises(KeyboardInterrupt):
        earsmith.transcribe(trained, folder, on_result=interrupt, **options)
    results = earsmith.transcribe(trained, folder, **options)
    assert "Skipping 2 of 3" in capsys.readouterr().err
    assert [result.pop("skipped", False) for result in results] == [True, True, False]
    for result, whole in zip(results, earsmith.transcribe(trained, folder), strict=True):
        assert result == whole or (format != "json" and result | {"words": whole["words"]} == whole)
    assert len(list((tmp_path / "out").glob("[!.]*"))) == 3


def test_whatever_a_transcript_depends_on_has_it_done_again(redone, folder, own_run, store, arpa):
    assert (redone(own_run), redone(own_run)) == ([0, 1, 2], [])
    shutil.copy(folder / "a.wav", folder / "b.wav")
    assert redone(own_run) == [1]
    shutil.rmtree(own_run)
    earsmith.train(store, own_run, max_steps=1, settings=SMALL)
    assert redone(own_run) == [0, 1, 2]
    for options in ({"hotwords": ["one"]}, {"lm": arpa, "lm_weight": 1}, {"format": "srt"}):
        assert (redone(own_run, **options), redone(own_run, **options)) == ([0, 1, 2], [])
    assert not list(folder.parent.glob("out/*.bak"))
    assert (folder.parent / "out" / JOURNAL).read_text().count("\n") == 6


def test_a_changed_output_is_done_again_and_an_edit_is_kept(redone, tmp_path, capsys):
    redone()
    out = tmp_path / "out"
    whole = {path: path.read_text() for path in out.glob("*.txt")}
    (out / "a.txt").write_text((out / "a.txt").read_text()[:2])
    for edit in ("first correction\n", "second correction\n"):
        (out / "b.txt").write_text(edit)
        assert 1 in redone()
    assert "b.txt.2.bak" in capsys.readouterr().err
    for name, edit in (("b.txt.bak", "first"), ("b.txt.2.bak", "second")):
        assert (out / name).read_text() == f"{edit} correction\n"
        (out / name).unlink()
    assert {path: path.read_text() for path in out.glob("[!.]*")} == whole


def test_a_damaged_or_lost_journal_costs_only_time(redone, tmp_path):
    redone()
    journal, whole = tmp_path / "out" / JOURNAL, contents_of(tmp_path / "out")
    journal.write_bytes(journal.read_bytes().replace(b'"seconds":', b'"seconds":1', 1)[:-9])
    assert redone() == [0, 2]
    journal.unlink()
    assert (redone(), redone()) == ([0, 1, 2], [])
    assert contents_of(tmp_path / "out").keys() == whole.keys()


def test_a_kill_between_the_journal_and_the_file_leaves_nothing_stale(redone, folder, monkeypatch):
    def killed(path, _):
        path.with_name(f".{path.name}.1.partial").touch()
        raise KeyboardInterrupt

    redone()
    shutil.copy(folder / "a.wav", folder / "b.wav")
    with monkeypatch.context() as patch:
        patch.setattr(transcript_files, "write_text", killed)
        with pytest.raises(KeyboardInterrupt):
            redone()
    assert redone() == [1]
    out = folder.parent / "out"
    assert (out / "b.txt").read_text() == (out / "a.txt").read_text()
    assert len(list(out.iterdir())) == 4


def test_another_recording_of_the_same_name_does_not_take_its_place(redone, trained, folder):
    redone()
    other = shutil.copy(folder / "b.wav", folder.parent / "a.wav")
    with pytest.raises(earsmith.UserError, match=r"a\.txt exists"):
        earsmith.transcribe(trained, other, output=folder.parent / "out")
