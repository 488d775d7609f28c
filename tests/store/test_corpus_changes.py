"""`prepare` tells a corpus that has changed from one that was only copied."""

import os
import shutil

import pytest
import soundfile
from support import contents_of, tone, write_clip, write_files

import earsmith
from earsmith.store import corpus_changes, stamps

TABLE = "path,text,split,speaker,age,gender,accent\n" + "".join(
    f"{number}.wav,yes,{split},speaker{number},twenties,female,welsh\n"
    for number, split in enumerate(["train", "train", "dev", "test"])
)


@pytest.fixture
def corpus(tmp_path):
    files = {"clips.csv": TABLE} | dict.fromkeys(f"{number}.wav" for number in range(4))
    return write_files(tmp_path / "c", files)


def swap(one, other):
    """By renaming, which keeps their dates."""
    spare = one.rename(one.with_name("spare"))
    other.rename(one)
    spare.rename(other)


def test_two_swapped_clips_of_equal_size_are_noticed(corpus, tmp_path):
    earsmith.prepare(corpus, store := tmp_path / "s")
    swap(corpus / "0.wav", corpus / "1.wav")
    with pytest.raises(earsmith.UserError, match=r"changed: 0\.wav has other audio"):
        earsmith.prepare(corpus, store)
    swap(corpus / "0.wav", corpus / "1.wav")
    assert earsmith.prepare(corpus, store)["clips"] == 4


def test_an_archive_that_keeps_its_size_and_date_is_still_seen_to_change(corpus, tmp_path):
    archive = shutil.make_archive(corpus, "tar", corpus)
    os.utime(archive, (1e9, 1e9))
    earsmith.prepare(archive, tmp_path / "s")
    swap(corpus / "0.wav", corpus / "1.wav")
    os.utime(shutil.make_archive(corpus, "tar", corpus), (1e9, 1e9))
    with pytest.raises(earsmith.UserError, match="has other audio"):
        earsmith.prepare(archive, tmp_path / "s")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("speaker0", "speaker9"),
        ("train", "test"),
        ("twenties", "thirties"),
        ("female", "male"),
        ("welsh", "irish"),
    ],
)
def test_any_edited_cell_is_noticed(corpus, tmp_path, old, new):
    earsmith.prepare(corpus, tmp_path / "s")
    (corpus / "clips.csv").write_text(TABLE.replace(old, new, 1))
    with pytest.raises(earsmith.UserError, match="before it changed"):
        earsmith.prepare(corpus, tmp_path / "s")


def test_a_rejected_clip_that_is_mended_is_noticed(corpus, tmp_path):
    soundfile.write(corpus / "0.wav", 0 * tone(), 16_000)
    earsmith.prepare(corpus, tmp_path / "s")
    earsmith.prepare(shutil.copytree(corpus, tmp_path / "copy"), tmp_path / "s")
    write_clip(corpus / "0.wav")
    with pytest.raises(earsmith.UserError, match=r"0\.wav has other audio"):
        earsmith.prepare(corpus, tmp_path / "s")


def test_other_background_noise_is_noticed(tmp_path):
    names = ["no/1.wav", "no/2.wav", "yes/1.wav", "yes/2.wav", "_background_noise_/hum.wav"]
    corpus = write_files(tmp_path / "c", dict.fromkeys(names))
    earsmith.prepare(corpus, tmp_path / "s")
    write_clip(tmp_path / "other.wav").replace(corpus / names[-1])
    with pytest.raises(earsmith.UserError, match="background noise"):
        earsmith.prepare(corpus, tmp_path / "s")


def test_segments_of_one_name_are_each_compared_with_their_own(tmp_path):
    table = "path,text,split,start,end\n" + "".join(
        f"a.wav,yes,train,0,{end}\n" for end in (0.5, 0.001, 0.9)
    )
    table += "a.wav,no,train,0.1,0.5\na.wav,no,train,0.1,0.9\n"
    corpus = write_files(tmp_path / "c", {"clips.csv": table, "a.wav": None})
    earsmith.prepare(corpus, tmp_path / "s")
    assert earsmith.prepare(shutil.copytree(corpus, tmp_path / "d"), tmp_path / "s")["clips"] == 4


def test_audio_is_compared_only_for_a_copy_and_only_once(corpus, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "_REMEMBERED_CLIPS", 0)
    compared, examine = [], corpus_changes.examine_rows
    monkeypatch.setattr(
        corpus_changes, "examine_rows", lambda *a: compared.append(1) or examine(*a)
    )
    earsmith.prepare(corpus, store := tmp_path / "s")
    before, copy = contents_of(store), shutil.copytree(corpus, tmp_path / "copy")
    for place, comparisons in ((corpus, 0), (copy, 1), (copy, 1)):
        earsmith.prepare(place, store)
        assert len(compared) == comparisons
    assert contents_of(store) == before
