import json
import re
import shutil

import numpy as np
import pytest
import soundfile
from support import contents_of, index_of, rows_of, run_cli, write_files
from transcripts import srt
from typer.testing import CliRunner

import earsmith
from earsmith import UserError
from earsmith.audio.decode import read_audio
from earsmith.cli import _build_app

UNREAD = "=Quizzical <b>badgers</b> & wombats seldom juggle heavy marmalade by the quayside."


@pytest.fixture(scope="module")
def talk(corpus, tmp_path_factory):
    """A recording of clips that the model was trained on, and each one's start, end and text."""
    parts, cues, pause = [], [], np.zeros(12_000, "f4")
    for line in (corpus / "train.jsonl").read_text().splitlines()[:14]:
        row = json.loads(line)
        start = sum(map(len, parts)) / 16_000
        parts += [audio := read_audio(corpus / row["audio_filepath"]), pause]
        cues.append((start, start + len(audio) / 16_000, f"{row['text'].capitalize()}."))
    path = tmp_path_factory.mktemp("talk") / "talk.flac"
    soundfile.write(path, np.concatenate(parts), 16_000)
    return path.read_bytes(), cues


@pytest.fixture
def source(talk, tmp_path):
    audio, cues = talk
    lines = [f"{'Ann' if n < 7 else 'Bo'}: {text}" for n, (_, _, text) in enumerate(cues)]
    files = {"talk.flac": audio, "talk.txt": "\n".join([*lines, UNREAD])}
    return write_files(tmp_path / "source", files)


def clips_in(folder):
    return list(map(json.loads, (folder / "train.jsonl").read_text().splitlines()))


def test_the_corpus_has_the_users_text_and_speakers_and_prepare_takes_it(
    trained, source, talk, tmp_path, capsys
):
    summary = earsmith.align(trained, source, out := tmp_path / "out", language="en")
    clips = clips_in(out)
    assert summary["clips"] == len(clips)
    assert {clip["speaker"] for clip in clips} == {"Ann", "Bo"}
    assert 0.3 < summary["placed_words"] / summary["words"] < 1
    for clip in clips:
        start, end = clip["offset"], clip["offset"] + clip["duration"]
        spoken = [text for first, last, text in talk[1] if start < last and first < end]
        assert clip["text"] in " ".join(spoken)
        assert clip["audio_filepath"] == str(source / "talk.flac")
    [unread] = [row for row in rows_of(summary["left_out"]) if row["place"] == "line 15"]
    assert unread["text"].startswith("'=Quizzical badgers")
    words = [line.split()[4] for line in (out / "words/talk.ctm").read_text().splitlines()]
    assert words == " ".join(clip["text"] for clip in clips).split()

    capsys.readouterr()
    assert earsmith.prepare(out, tmp_path / "store")["language"] == "en"
    assert len(index_of(tmp_path / "store")) == len(clips)
    assert not re.search("is not (read|used)", capsys.readouterr().err)


def test_a_speaker_who_is_named_only_once_is_not_taken_for_another_voice(trained, talk, tmp_path):
    cues = [(a, b, "ANN: " * (n == 3) + text) for n, (a, b, text) in enumerate(talk[1])]
    write_files(tmp_path, {"talk.flac": talk[0], "talk.srt": srt(cues)})
    earsmith.align(trained, tmp_path, tmp_path / "out")
    clips = clips_in(tmp_path / "out")
    assert any(clip["text"] in talk[1][3][2] for clip in clips)
    assert not any("speaker" in clip for clip in clips)


def test_the_page_holds_its_sound_and_shows_markup_as_text(trained, talk, tmp_path):
    files = {"<img src=x>.flac": talk[0], "<img src=x>.srt": srt(talk[1])}
    summary = earsmith.align(trained, write_files(tmp_path, files), tmp_path / "out")
    page = (tmp_path / "out/review/listen.html").read_text()
    assert page.count('src="data:audio/mpeg;base64,') == summary["clips"]
    assert "&lt;img src=x&gt;" in page
    assert "<img" not in page


def test_only_what_has_changed_is_aligned_again(trained, source, tmp_path):
    def is_skipped(**options):
        return earsmith.align(trained, source, out, **options)["recordings"][0]["skipped"]

    out = tmp_path / "out"
    assert not is_skipped()
    before = contents_of(out / "words"), clips_in(out)
    assert is_skipped()
    assert (contents_of(out / "words"), clips_in(out)) == before
    assert "data:audio" in (out / "review/listen.html").read_text()
    [saved] = (out / ".earsmith-aligned").glob("*.json")
    saved.write_text(saved.read_text().replace("Ann", "Anm"))
    assert not is_skipped()
    assert not is_skipped(max_seconds=4)
    assert max(clip["duration"] for clip in clips_in(out)) <= 4
    (source / "talk.txt").write_text((source / "talk.txt").read_text().replace("Bo:", "Cy:"))
    assert not is_skipped()
    assert not list(out.rglob("*.bak"))


def test_in_the_source_folder_its_own_files_are_no_input_and_edits_are_kept(trained, source):
    earsmith.align(trained, source, source)
    textgrid, clips = source / "words/talk.TextGrid", clips_in(source)
    textgrid.write_text(edited := textgrid.read_text().replace('"words"', '"checked"'))
    (source / "train.jsonl").write_text("shortened")
    assert earsmith.align(trained, source, source)["unused"] == []
    assert (textgrid.read_text(), clips_in(source)) == (edited, clips)
    assert (source / "train.jsonl.bak").read_text() == "shortened"
    earsmith.align(trained, source, source, max_seconds=4)
    assert (source / "words/talk.TextGrid.bak").read_text() == edited


@pytest.mark.parametrize("name", ["train.jsonl", "words/talk.TextGrid", "review/listen.html"])
def test_a_users_own_file_is_refused_before_the_model_is_looked_for(source, name):
    before = contents_of(write_files(source, {name: "mine"}))
    with pytest.raises(UserError, match=f"{name} exists, and align did not write it"):
        earsmith.align("no-such-model", source, source)
    assert contents_of(source) == before


def test_a_recording_that_leaves_the_corpus_is_named(trained, source, tmp_path, capsys):
    other = shutil.copytree(source, tmp_path / "other")
    earsmith.align(trained, source, tmp_path / "out")
    earsmith.align(trained, other, tmp_path / "out")
    assert f"no longer has 1 recording(s) of an earlier call, such as {source}" in (
        capsys.readouterr().err
    )


def test_text_of_which_nothing_is_spoken_gives_no_corpus(trained, source, tmp_path):
    (source / "talk.txt").write_text(UNREAD)
    with pytest.raises(UserError, match=r"None of the text could be placed.*left-out\.tsv"):
        earsmith.align(trained, source, tmp_path / "out")
    assert not (tmp_path / "out/train.jsonl").exists()
    assert {row["kind"] for row in rows_of(tmp_path / "out/review/left-out.tsv")} == {
        "text",
        "speech",
    }


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.wav": None, "b.txt": "Words."}, {}, "No recording with a transcript.*earsmith label"),
        ({"a.wav": None, "a.eaf": "<"}, {}, "No transcript can be used"),
        ({}, {"min_confidence": 50}, "--min-confidence is 50. Give 0 to 1"),
        ({}, {"max_seconds": 0}, "--max-seconds is 0"),
    ],
)
def test_faults_are_named_before_the_model_is_looked_for(tmp_path, files, options, message):
    with pytest.raises(UserError, match=message):
        earsmith.align("no-such-model", write_files(tmp_path, files), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_command_keeps_the_good_recordings_and_reports_the_rest(trained, source, tmp_path):
    others = {"broken.wav": "no sound", "broken.txt": "Words.", "alone.wav": None, "b.srt": ""}
    out = tmp_path / "out"
    done = run_cli("align", trained, write_files(source, others), "-o", out, status=2)
    assert "broken.wav cannot be aligned" in done.stderr
    assert "1 of the 2 recordings are not aligned" in done.stderr
    assert f"Cut {len(clips_in(out))} clip(s)" in done.stdout
    assert f"Next: earsmith train {out} " in done.stdout
    files = [row["file"] for row in rows_of(out / "review/left-out.tsv") if row["kind"] == "file"]
    assert files == [str(source / name) for name in ("broken.wav", "alone.wav", "b.srt")]

    (source / "broken.wav").unlink()
    words = ["align", str(trained), str(source), "-o", str(out), "--json"]
    summary = json.loads(CliRunner().invoke(_build_app("align"), words).stdout)
    assert (summary["clips"], summary["failed"]) == (len(clips_in(out)), [])


def test_an_edited_text_needs_no_second_pass_of_the_model(trained, source, tmp_path):
    def aligned(ending):
        with next(source.rglob("*.txt")).open("a") as file:
            file.write(ending)
        earsmith.align(trained, source, tmp_path / "out")
        (saved,) = (tmp_path / "out").glob(".*/*.npz")
        return saved, saved.stat().st_ino, clips_in(tmp_path / "out")

    saved, inode, clips = aligned("")
    assert aligned("\nNobody read this.\n") == (saved, inode, clips)
    assert "data:audio" in (tmp_path / "out/review/listen.html").read_text()
    damaged = bytearray(whole := saved.read_bytes())
    damaged[len(damaged) // 3] ^= 1
    saved.write_bytes(damaged)
    assert aligned("Nor this.\n")[2] == clips
    assert saved.stat().st_ino != inode and saved.stat().st_size == len(whole)
