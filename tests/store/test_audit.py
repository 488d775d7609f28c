import shutil
import tarfile

import numpy as np
import pytest
from support import index_of, rows_of, shared, write_clip, write_files

import earsmith
from earsmith.store.reader import Store


@pytest.mark.parametrize("packed", [False, True])
def test_messy_common_voice_gives_exactly_the_expected_verdicts(tmp_path, packed):
    folder = shared("messy-common-voice")
    corpus = (
        shutil.make_archive(tmp_path / "de", "gztar", folder, "de") if packed else folder / "de"
    )
    earsmith.prepare(corpus, store := tmp_path / "store")
    found = [(row["path"], row["split"], "keep", row["text"]) for row in index_of(store)]
    found += [(r["path"], r["split"], r["reason"], "") for r in rows_of(store / "rejected.tsv")]
    expected = [tuple(row.values())[:4] for row in rows_of(folder / "expected.tsv")]
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize("storage", ["compact", "flac", "wav"])
def test_shards_are_plain_tars_with_one_member_per_clip(tmp_path, storage):
    corpus = shared("messy-common-voice/de")
    earsmith.prepare(corpus, tmp_path, storage=storage)
    rows, store = index_of(tmp_path), Store(tmp_path)
    with tarfile.open(tmp_path / "audio-00000.tar") as shard:
        members = {member.offset_data: shard.extractfile(member).read() for member in shard}
    assert members.keys() == {row["offset"] for row in rows}
    plain, wav = (
        members[r["offset"]] for r in rows if r["path"] in ("plain.mp3", "really_wav.mp3")
    )
    assert (plain == (corpus / "clips/plain.mp3").read_bytes()) == (storage == "compact")
    assert wav[:4] == (b"RIFF" if storage == "wav" else b"fLaC")
    assert all(np.abs(store.audio(row)).max() > 0.01 for row in range(len(rows)))


def test_one_clip_is_a_corpus(tmp_path):
    corpus = write_files(tmp_path / "c", {"a.wav": None, "a.txt": "Größe"})
    assert earsmith.prepare(corpus, tmp_path / "s")["splits"]["train"]["alphabet"] == "egrßö"


def test_length_drops_no_held_out_clip_and_repeats_and_shared_speakers_are_reported(tmp_path):
    long = "word " * 30
    files = {
        "train.csv": f"path,text,speaker\na.wav,x,ann\na.wav,y,bo\nb.wav,{long},bo\n",
        "dev.csv": f"path,text,speaker\nc.wav,{long},ann\n",
        "test.csv": "path,text,speaker\nd.wav,x,cy\n",
    }
    corpus = write_files(
        tmp_path / "c", files | dict.fromkeys(["a.wav", "b.wav", "c.wav", "d.wav"])
    )
    summary = earsmith.prepare(corpus, tmp_path / "s")
    assert [split["clips"] for split in summary["splits"].values()] == [2, 1, 1]
    assert summary["findings"]["repeated_audio_in_train"] == 1
    assert summary["findings"]["shared_speakers"] == {"train and dev": 1}
    assert summary["findings"]["shared_sentences"] == {"train and test": 1}


def test_more_than_50_characters_per_second_is_not_speech(tmp_path):
    # Repeated letters count once each, although CTC would need a blank between them.
    files = {
        "train.csv": f"path,text\na.wav,{'ä' * 50}\nb.wav,{'ä' * 51}\n",
        "dev.csv": "path,text\nc.wav,x\n",
        "test.csv": "path,text\nd.wav,y\n",
    }
    corpus = write_files(tmp_path / "c", files | {f"{name}.wav": None for name in "abcd"})
    earsmith.prepare(corpus, tmp_path / "s")
    assert [(row["path"], row["reason"]) for row in rows_of(tmp_path / "s/rejected.tsv")] == [
        ("b.wav", "text-too-long")
    ]


def test_no_rule_for_transcripts_applies_to_labels(tmp_path):
    labels = ["Café & 7", "x" * 60]
    files = {
        f"{split}/{label}/a.wav": None for split in ("train", "dev", "test") for label in labels
    }
    summary = earsmith.prepare(write_files(tmp_path / "c", files), tmp_path / "s")
    assert summary["splits"]["train"]["labels"] == labels
    assert (summary["rejected"], summary["notes"]) == (0, [])


def test_all_validated_adds_clips_but_nothing_that_is_held_out(tmp_path):
    rows = ["a\t0\tzero", "d\t1\tdev", "t\t2\ttest", "a\t3\tmore", "d\t4\tother", "b\t5\tTest!"]
    parts = {"train": rows[:1], "dev": rows[1:2], "test": rows[2:3], "validated": rows}
    files = {
        f"{name}.tsv": "\n".join(["client_id\tpath\tsentence", *some])
        for name, some in parts.items()
    }
    corpus = write_files(tmp_path / "c", files | {f"clips/{n}.mp3": None for n in range(6)})
    for option, texts in ((False, ["zero"]), (True, ["zero", "more"])):
        earsmith.prepare(corpus, store := tmp_path / str(option), all_validated=option)
        assert [row["text"] for row in index_of(store) if row["split"] == "train"] == texts


def test_a_fixed_alphabet_folds_what_it_can_and_rejects_the_rest(tmp_path):
    files = {"t.csv": "path,text\na.wav,bé & a\nb.wav,жa\n", "a.wav": None, "b.wav": None}
    settings = {"data.alphabet": "ABE", "data.replacements": {"&": "e"}}
    earsmith.prepare(write_files(tmp_path / "c", files), tmp_path / "s", settings=settings)
    assert [(row["text"], row["raw_text"]) for row in index_of(tmp_path / "s")] == [
        ("be e a", "bé & a")
    ]
    assert rows_of(tmp_path / "s/rejected.tsv")[0]["reason"] == "foreign-letters"


def test_a_blocklist_names_clips_by_any_end_of_their_path(corpus, tmp_path, capsys):
    entries = (
        "# bad\r\ntrain-00001.wav\r\nD:\\c\\audio\\train-00002.wav\r\nother/train-00003.wav\r\n"
    )
    (tmp_path / "bad.txt").write_bytes(entries.encode("utf-16"))
    earsmith.prepare(corpus, tmp_path / "s", exclude=tmp_path / "bad.txt")
    assert [row["path"][-5] for row in rows_of(tmp_path / "s/rejected.tsv")] == ["1", "2"]
    assert "name no clip" in capsys.readouterr().err


def test_a_path_is_never_a_formula(tmp_path):
    corpus = write_files(tmp_path / "c", {"t.csv": "path,text\n=1+1,x\na.wav,y\n", "a.wav": None})
    earsmith.prepare(corpus, tmp_path / "s")
    assert rows_of(tmp_path / "s/rejected.tsv")[0]["path"] == "'=1+1"


@pytest.mark.parametrize(
    ("content", "reason"), [({}, "missing-audio"), ({"a.wav": "<p>"}, "unreadable-audio")]
)
def test_no_usable_row_names_the_commonest_reason_and_can_be_mended(tmp_path, content, reason):
    corpus = write_files(tmp_path / "c", {"t.csv": "path,text\na.wav,x\n", **content})
    with pytest.raises(earsmith.UserError, match=f"commonest reason is {reason}"):
        earsmith.prepare(corpus, tmp_path / "s")
    write_clip(corpus / "a.wav")
    assert earsmith.prepare(corpus, tmp_path / "s")["clips"] == 1
