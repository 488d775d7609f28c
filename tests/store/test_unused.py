"""What `prepare` leaves out of a corpus, how it says so, and the splits that it makes."""

import json

import pytest
import soundfile
from support import index_of, rows_of, run_cli, write_files

import earsmith


def common_voice(folder, **tables):
    """Each table is a list of speakers, one for each of its clips."""
    files = {}
    for name, speakers in tables.items():
        rows = [f"{s}\t{name}{n}.wav\t{name} says {n}\t2" for n, s in enumerate(speakers)]
        files[f"{name}.tsv"] = "\n".join(["client_id\tpath\tsentence\tup_votes", *rows])
        files |= {f"clips/{name}{n}.wav": None for n in range(len(speakers))}
    return write_files(folder, files)


def test_spontaneous_speech_is_read_without_its_marks_and_unassigned_rows(tmp_path):
    splits = ["train", "dev", "test", "unassigned", ""]
    rows = [f"c{n}\t{n}.mp3\tWhy?\t[disfluency] so {'o' * n}h\t{s}" for n, s in enumerate(splits)]
    table = "\n".join(["client_id\taudio_file\tprompt\ttranscription\tsplit", *rows])
    files = {"ss-corpus-en.tsv": table} | {f"audios/{n}.mp3": None for n in range(5)}
    corpus = write_files(tmp_path / "c", files)
    unused = " ".join(earsmith.prepare(corpus, tmp_path / "s")["unused"])
    assert [(row["split"], row["text"]) for row in index_of(tmp_path / "s")] == [
        ("train", "so h"),
        ("dev", "so oh"),
        ("test", "so ooh"),
    ]
    assert "--include unassigned" in unused
    assert "Columns not used: prompt." in unused
    assert earsmith.prepare(corpus, tmp_path / "t", include="unassigned")["clips"] == 5


def test_a_split_column_of_folds_leaves_nothing_out(tmp_path):
    files = {"t.csv": "path,text,set\na.wav,x,fold1\nb.wav,y,fold2\n", "a.wav": None, "b.wav": None}
    assert earsmith.prepare(write_files(tmp_path / "c", files), tmp_path / "s")["clips"] == 2


def test_a_delta_says_what_is_unused_and_the_option_takes_it(tmp_path):
    corpus = common_voice(tmp_path / "c", validated=range(10), other=["z"] * 12, invalidated=[])
    done = run_cli("prepare", corpus, "-o", tmp_path / "s")
    assert "other.tsv (12 rows) is not used. --include other trains on it." in done.stdout
    assert "12 audio file(s) of c are not used" in done.stdout
    assert "invalidated" not in done.stdout
    assert "warning: The dev split has only 1 clip" in done.stderr
    more = earsmith.prepare(corpus, tmp_path / "t", include=["other"])
    assert [split["clips"] for split in more["splits"].values()] == [20, 1, 1]
    assert not [sentence for sentence in more["unused"] if "is not used" in sentence]


@pytest.mark.parametrize("limit", [None, "8"])
def test_a_mistyped_part_is_refused_beside_a_right_one(tmp_path, monkeypatch, limit):
    monkeypatch.setattr("earsmith.store.survey.LARGE_CORPUS_ROWS", 4)
    splits = ["train"] * 8 + ["dev", "test", "other", "other", ""]
    rows = [f"{n}.wav,{'o' * n}h,{split}" for n, split in enumerate(splits)]
    files = {f"{n}.wav": None for n in range(len(splits))}
    corpus = write_files(tmp_path / "c", files | {"t.csv": "\n".join(["path,text,split", *rows])})
    with pytest.raises(earsmith.UserError, match="--include unasigned would have no effect"):
        earsmith.prepare(corpus, tmp_path / "s", include=["other", "unasigned"], limit=limit)
    with pytest.raises(earsmith.UserError, match="--all-validated would have no effect"):
        earsmith.prepare(corpus, tmp_path / "s", include="other", all_validated=True, limit=limit)
    store = earsmith.prepare(corpus, tmp_path / "s", include=["Other", "unassigned"], limit=limit)
    assert store["clips"] == int(limit or 13)


def test_train_keeps_most_speakers_though_two_have_most_clips(tmp_path):
    corpus = common_voice(tmp_path / "c", validated=range(40), other=["y", "z"] * 80)
    tables = [corpus / "validated.tsv", corpus / "other.tsv"]
    splits = earsmith.prepare(tables, tmp_path / "s")["splits"]
    assert [split["speakers"] for split in splits.values()] == [26, 8, 8]


def test_train_takes_every_option_of_prepare(tmp_path):
    options = [
        {word for word in run_cli(command, "--help").stdout.split() if word.startswith("--")}
        for command in ("prepare", "train")
    ]
    assert "--all-validated" in options[0] <= options[1]
    corpus = common_voice(tmp_path / "c", train="ab", dev="c", test="d", other="ef")
    earsmith.train(corpus, tmp_path / "run", include="other", storage="wav", max_steps=1)
    assert earsmith.inspect(tmp_path / "run/data")["splits"]["train"]["clips"] == 4


@pytest.mark.parametrize(("row", "is_kept"), [({"text": ""}, True), ({"text": None}, False)])
def test_an_empty_reference_is_kept_but_a_missing_one_is_not(tmp_path, row, is_kept):
    def lines(split):
        rows = [{"path": f"{split}1.wav", "text": "yes"}, {"path": f"{split}2.wav"} | row]
        return "\n".join(map(json.dumps, rows))

    files = {f"{split}.jsonl": lines(split) for split in ("train", "test")}
    files |= {f"{split}{n}.wav": None for split in ("train", "test") for n in (1, 2)}
    soundfile.write(write_files(tmp_path / "c", files) / "test2.wav", [0.0] * 8000, 16_000)
    earsmith.prepare(tmp_path / "c", tmp_path / "s")
    rejected = [row["path"] for row in rows_of(tmp_path / "s/rejected.tsv")]
    assert rejected == ["train2.wav", *["test2.wav"] * (not is_kept)]
