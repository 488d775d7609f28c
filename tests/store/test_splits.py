"""The splits of segments of long recordings, of model-labelled rows, and of several corpora."""

import csv
import json
import shutil
import tracemalloc
import zlib

import numpy as np
import pytest
import soundfile
from support import index_of, rows_of

import earsmith
from earsmith.errors import UserError
from earsmith.store import examine
from earsmith.store.combined import CombinedStore
from earsmith.store.datasets import open_split
from earsmith.store.leaks import find_leaks
from earsmith.store.reader import Clips, Store
from earsmith.text.normalise import Normaliser

MARK = {"labelled_by_model": "teacher"}


def segments(path, count, seconds=0.5, **cells):
    """Rows that cut a new recording of noise from end to end. Each has a text of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32(path.name.encode())).uniform
    soundfile.write(path, noise(-0.1, 0.1, round(count * seconds * 16_000)), 16_000)
    return [
        {"audio_filepath": str(path), "offset": n * seconds, "duration": seconds}
        | {"text": f"{path.stem} {n}", "confidence": 0.9, **cells}
        for n in range(count)
    ]


def manifest(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def corpus_of(folder, **splits):
    for split, rows in splits.items():
        manifest(folder / f"{split}.jsonl", rows)
    return folder


def texts_in(store, *splits, source=None):
    rows = (row for row in index_of(store) if source in (None, row["source"]))
    return {row["raw_text"] for row in rows if row["split"] in splits}


def texts(rows):
    return {row["text"] for row in rows}


def details(store):
    return sorted(row["detail"] for row in rows_of(store / "rejected.tsv"))


@pytest.mark.parametrize("count", [1, 2])
def test_one_or_two_recordings_are_split_within_with_a_remark(tmp_path, count, capsys):
    rows = [row for n in range(count) for row in segments(tmp_path / f"r{n}.wav", 20)]
    summary = earsmith.prepare(corpus_of(tmp_path / "c", train=rows), tmp_path / "s")
    assert [split["clips"] / count for split in summary["splits"].values()] == [16, 2, 2]
    assert f"With only {count} recording(s)" in capsys.readouterr().err
    assert any("both in train and in dev or test" in note for note in summary["notes"])
    assert summary["unused"] == []


def test_enough_recordings_are_held_out_whole(tmp_path, capsys):
    rows = [row for n in range(4) for row in segments(tmp_path / f"r{n}.wav", 3)]
    summary = earsmith.prepare(corpus_of(tmp_path / "c", train=rows), tmp_path / "s")
    assert len({(row["path"], row["split"]) for row in index_of(tmp_path / "s")}) == 4
    assert "That leaves 50% of them for training" in capsys.readouterr().err
    assert summary["findings"]["shared_recordings"] == 0


def test_a_recording_is_decoded_once_and_never_held_whole(tmp_path, monkeypatch):
    corpus = corpus_of(tmp_path / "c", train=segments(tmp_path / "long.wav", 300, seconds=4))
    decoded, decode_stream = [], examine.decode_stream
    monkeypatch.setattr(
        examine, "decode_stream", lambda *given: decoded.append(1) or decode_stream(*given)
    )
    monkeypatch.setattr("earsmith.store.decode_pool._HELD_BYTES", 500_000)
    tracemalloc.start()
    try:
        earsmith.prepare(corpus, tmp_path / "s", storage="wav")
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(decoded) == 1
    assert peak_bytes < (tmp_path / "long.wav").stat().st_size / 2
    store, (sound, _) = Store(tmp_path / "s"), soundfile.read(tmp_path / "long.wav", dtype="f4")
    assert np.array_equal(np.concatenate(list(map(store.audio, range(300)))), sound)


@pytest.mark.parametrize("limit", [None, 8])
@pytest.mark.parametrize("place", ["train.jsonl", "dev.jsonl", "test.jsonl", "column", "unsplit"])
def test_model_labelled_rows_are_only_ever_in_train(tmp_path, place, limit):
    true, marked = segments(tmp_path / "a.wav", 10), segments(tmp_path / "b.wav", 30, **MARK)
    if place in ("column", "unsplit"):
        for number, row in enumerate(marked if place == "column" else ()):
            row["split"] = ("dev", "test")[number % 2]
        corpus = manifest(tmp_path / "c/all.jsonl", true + marked).parent
    elif place == "train.jsonl":
        corpus = corpus_of(tmp_path / "c", train=true + marked)
    else:
        corpus = corpus_of(tmp_path / "c", train=true, **{place.partition(".")[0]: marked})
    summary = earsmith.prepare(corpus, store := tmp_path / "s", limit=limit)
    assert all(split["clips"] for split in summary["splits"].values())
    assert texts_in(store, "dev", "test") <= texts(true)
    if not limit:
        assert texts(marked) <= texts_in(store, "train")
        assert summary["model_labelled"] == [{"model": "teacher", "clips": 30, "hours": 15 / 3600}]


def test_the_mark_survives_a_spreadsheet_whatever_stands_for_an_empty_cell(tmp_path):
    cells = ["", "NA", "False", "nan", "0", "TRUE", "org/model"]
    rows = segments(tmp_path / "a.wav", len(cells))
    with (tmp_path / "t.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*rows[0], "Labeled by model"])
        writer.writerows([*row.values(), cell] for row, cell in zip(rows, cells, strict=True))
    earsmith.prepare(tmp_path / "t.csv", tmp_path / "s")
    marks = [row["labelled_by_model"] for row in index_of(tmp_path / "s")]
    assert marks == [""] * 5 + ["an unnamed model", "org/model"]


def test_only_a_store_with_marks_has_the_newer_format_and_a_lost_mark_is_a_change(tmp_path):
    rows = segments(tmp_path / "a.wav", 5)
    splits = {"dev": rows[:1], "test": rows[1:2]}
    for name, cells in (("marked", MARK), ("plain", {})):
        corpus = corpus_of(tmp_path / "c", train=[row | cells for row in rows[2:]], **splits)
        earsmith.prepare(corpus, tmp_path / name)
    assert [Store(tmp_path / name).header["version"] for name in ("plain", "marked")] == [1, 2]
    assert Store(tmp_path / "plain").column("labelled_by_model").to_pylist() == [""] * 5
    with pytest.raises(UserError, match="before it changed"):
        earsmith.prepare(corpus, tmp_path / "marked")


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_model_labelled_row_that_shares_anything_with_test_is_rejected(tmp_path, is_apart):
    true = segments(tmp_path / "a.wav", 8, seconds=1)
    copy = str(shutil.copy(tmp_path / "a.wav", tmp_path / "renamed.wav"))
    same_size = segments(tmp_path / "b.wav", 8, seconds=1)
    marked = [
        true[2] | {"offset": 1.5, "text": "overlaps"},
        true[2] | {"offset": 2.5, "text": "overlaps a copy", "audio_filepath": copy},
        {"audio_filepath": copy, "text": "the whole recording"},
        same_size[0] | {"text": true[2]["text"].upper()},
        same_size[1] | {"speaker": "ann"},
        same_size[2] | {"text": "another recording"},
        true[2] | {"offset": 3.0, "text": "only touches"},
    ]
    marked = [row | MARK for row in marked]
    splits = {"dev": true[7:], "test": [true[2] | {"speaker": "ann"}]}
    corpora = [corpus_of(tmp_path / "c", train=true[:1] + marked * (not is_apart), **splits)]
    corpora += [corpus_of(tmp_path / "labelled", train=marked)] * is_apart
    earsmith.prepare(corpora, store := tmp_path / "s")
    assert texts_in(store, "train") == {"a 0", "another recording", "only touches"}
    assert earsmith.lm(store if is_apart else corpora, tmp_path / "lm.arpa")["sentences"] == 3
    assert [detail.split()[1] for detail in details(store)] == [
        *["audio"] * 3,
        *("sentence", "speaker"),
    ]


def test_model_labelled_clips_are_never_scored(tmp_path, capsys):
    true, marked = segments(tmp_path / "a.wav", 3), segments(tmp_path / "b.wav", 4, **MARK)
    only, store = manifest(tmp_path / "only/test.jsonl", marked), tmp_path / "s"
    assert earsmith.prepare(only, store)["splits"]["train"]["clips"] == 4
    assert "warning" not in capsys.readouterr().err
    for data in (only, only.parent, store):
        for split in (None, "train", "all"):
            with pytest.raises(UserError, match="all model-labelled"):
                earsmith.score(only, data, split=split)
    by_id = manifest(tmp_path / "ids.jsonl", [row | {"audio_filepath": "b"} for row in marked])
    with pytest.raises(UserError, match="all model-labelled"):
        earsmith.score(by_id, by_id)
    mixed = manifest(tmp_path / "mixed.jsonl", true + marked)
    earsmith.prepare(mixed, tmp_path / "both")
    for data in (mixed, tmp_path / "both"):
        with open_split(data, "all", Normaliser()) as (clips, _):
            assert set(clips.column("raw_text").to_pylist()) == texts(true)
        assert "4 model-labelled clip(s) are not scored" in capsys.readouterr().err


@pytest.mark.parametrize("second", ["b", "b/train.jsonl", "b/clips.jsonl"])
def test_a_second_corpus_gets_the_dev_and_test_that_it_would_get_alone(tmp_path, second):
    a, b = segments(tmp_path / "a.wav", 6), segments(tmp_path / "b.wav", 20)
    first = corpus_of(tmp_path / "a", train=a[:4], dev=a[4:5], test=a[5:])
    manifest(tmp_path / (second if "/" in second else "b/train.jsonl"), b)
    earsmith.prepare(tmp_path / second, alone := tmp_path / "alone")
    earsmith.prepare([first, tmp_path / second], both := tmp_path / "both")
    for split, own in (("dev", a[4:5]), ("test", a[5:])):
        assert len(texts_in(alone, split)) == 2
        assert texts_in(both, split) == texts(own) | texts_in(alone, split)


def test_one_corpus_never_trains_on_what_another_holds_out(tmp_path):
    a, b = segments(tmp_path / "a.wav", 6), segments(tmp_path / "b.wav", 6)
    a[5]["speaker"] = a[0]["speaker"] = b[0]["speaker"] = "ann"
    a[1]["text"] = b[4]["text"]
    a[4]["speaker"] = "bo"
    b[1] |= {"audio_filepath": a[4]["audio_filepath"], "offset": 1.75}
    corpora = [
        corpus_of(tmp_path / name, train=rows[:4], dev=rows[4:5], test=rows[5:])
        for name, rows in (("a", a), ("b", b))
    ]
    earsmith.prepare(corpora, store := tmp_path / "s")
    # A corpus's own splits are its own affair, so `a` still trains on its test's speaker.
    assert texts_in(store, "train") == {"a 0", "a 2", "a 3", "b 2", "b 3"}
    assert [detail.split()[1] for detail in details(store)] == ["audio", "sentence", "speaker"]


def test_corpora_of_one_reader_share_as_much_when_merged_as_when_mixed(tmp_path):
    def commands(name, *words):
        rows = segments(tmp_path / f"{name}.wav", len(words), speaker="ann")
        rows = [row | {"text": word} for row, word in zip(rows, words, strict=True)]
        return corpus_of(tmp_path / name, train=rows[:-3], dev=rows[-3:-2], test=rows[-2:])

    corpora = [
        commands("a", "go", "stop", "go", "stop", "left"),
        commands("b", "go", "stop", "left", "go", "go", "stop"),
    ]
    earsmith.prepare(corpora, merged := tmp_path / "merged")
    assert texts_in(merged, "train", source=1) == {"go", "stop"}
    assert details(merged) == ["its sentence is in dev or test"]
    for corpus in corpora:
        earsmith.prepare(corpus, corpus.with_suffix(".store"))
    mixed = CombinedStore(tmp_path, [Store(c.with_suffix(".store")) for c in corpora], "ab")
    (leak,) = find_leaks(mixed)
    assert Clips(mixed, leak.rows).column("text").to_pylist() == ["left"]


@pytest.mark.parametrize(
    "names",
    [
        ("train-clean.jsonl", "train-other.jsonl", "dev-clean.jsonl", "test.jsonl"),
        ("train/one.jsonl", "train/two.jsonl", "dev/one.jsonl", "test/one.jsonl"),
    ],
)
def test_splits_that_are_named_one_by_one_are_one_corpus(tmp_path, names):
    rows = segments(tmp_path / "a.wav", 16, speaker="ann")
    tables = [manifest(tmp_path / "c" / name, rows[n::4]) for n, name in enumerate(names)]
    summary = earsmith.prepare(tables, tmp_path / "s")
    assert [split["clips"] for split in summary["splits"].values()] == [8, 4, 4]


def test_a_corpus_of_nothing_but_test_is_the_test_of_one_that_has_none(tmp_path):
    a, b = segments(tmp_path / "a.wav", 10), segments(tmp_path / "b.wav", 3)
    tables = [manifest(tmp_path / "a/data.jsonl", a), manifest(tmp_path / "b/test.jsonl", b)]
    earsmith.prepare(tables, store := tmp_path / "s")
    assert texts_in(store, "test") == texts(b)
    assert texts_in(store, "dev", source=0)
