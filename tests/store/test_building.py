import json
import os
import resource
import shutil
from types import SimpleNamespace

import pytest
from support import (
    contents_of,
    edit_header,
    index_of,
    run_cli,
    start_cli,
    wait_until,
    write_clip,
    write_files,
)

import earsmith
from earsmith.store import shards
from earsmith.store.reader import Store


def test_the_same_corpus_gives_the_same_store_anywhere(corpus, store, tmp_path):
    shutil.copytree(corpus, tmp_path / "moved")
    earsmith.prepare(tmp_path / "moved", tmp_path / "again", language="en")
    for name in ("index.parquet", "audio-00000.tar"):
        assert (tmp_path / "again" / name).read_bytes() == (store / name).read_bytes()


def test_an_unchanged_corpus_is_left_alone_and_a_changed_one_is_refused(corpus, tmp_path):
    corpus = shutil.copytree(corpus, tmp_path / "corpus")
    clip = write_clip(corpus / "audio/train-00000.wav", 2)
    earsmith.prepare(corpus, store := tmp_path / "store")
    before = contents_of(store)
    os.utime(clip, (2e9, 2e9))
    earsmith.prepare(corpus, store)
    with pytest.raises(earsmith.UserError, match=r"data\.storage was 'compact'"):
        earsmith.prepare(corpus, store, storage="wav")
    write_clip(tmp_path / "same-size.wav", 2).replace(clip)
    os.utime(clip, (2e9, 2e9))
    with pytest.raises(earsmith.UserError, match="before it changed"):
        earsmith.prepare(corpus, store)
    assert contents_of(store) == before


@pytest.mark.parametrize(
    ("limit", "least", "most"), [("20%", 15, 15), (10, 10, 10), ("30s", 14, 24)]
)
def test_a_limit_takes_a_part_of_every_split(corpus, store, tmp_path, limit, least, most):
    summary = earsmith.prepare(corpus, tmp_path, limit=limit, language="en")
    assert least <= summary["clips"] <= most
    assert all(split["clips"] for split in summary["splits"].values())
    whole = {(row["path"], row["split"]) for row in index_of(store)}
    assert {(row["path"], row["split"]) for row in index_of(tmp_path)} < whole


def test_a_limit_chooses_clips_by_name_and_not_by_their_order(corpus, tmp_path):
    reordered = shutil.copytree(corpus, tmp_path / "reordered")
    lines = (corpus / "train.jsonl").read_text().splitlines()
    (reordered / "train.jsonl").write_text("\n".join(reversed(lines)))
    earsmith.prepare(corpus, tmp_path / "a", limit=10)
    earsmith.prepare(reordered, tmp_path / "b", limit=10)
    first, second = ({row["path"] for row in index_of(tmp_path / name)} for name in "ab")
    assert first == second


def test_a_changed_archive_is_refused(tmp_path):
    def packed(text):
        folder = write_files(tmp_path / "c", {"a.wav": None, "a.txt": text})
        return shutil.make_archive(tmp_path / "c", "zip", folder)

    earsmith.prepare(packed("one"), tmp_path / "s")
    with pytest.raises(earsmith.UserError, match="before it changed"):
        earsmith.prepare(packed("another text"), tmp_path / "s")


def test_it_says_what_it_needs_and_stops_without_it(corpus, store, tmp_path, monkeypatch):
    size = (store / "audio-00000.tar").stat().st_size
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0.9 * size))
    with pytest.raises(earsmith.UserError, match="needs about"):
        earsmith.prepare(corpus, tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1.3 * size))
    assert earsmith.prepare(corpus, tmp_path)["clips"] == 75


def test_it_continues_across_shards_after_an_interruption(
    corpus, store, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(shards, "SHARD_BYTES", 300_000)
    add = shards.ShardWriter.add

    def add_some(writer, clip):
        if writer.done.sum() == 40:
            raise KeyboardInterrupt
        add(writer, clip)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shards.ShardWriter, "add", add_some)
        earsmith.prepare(corpus, tmp_path)
    with (tmp_path / "journal.jsonl").open("a") as journal:
        journal.write('{"shard": 9, "en')
    with pytest.raises(earsmith.UserError, match="not finished"):
        earsmith.inspect(tmp_path)
    with pytest.raises(earsmith.UserError, match="unfinished store of another"):
        earsmith.prepare(corpus, tmp_path, storage="wav")
    earsmith.prepare(corpus, tmp_path)
    assert "Continuing" in capsys.readouterr().err
    assert all((Store(tmp_path).audio(row) == Store(store).audio(row)).all() for row in range(75))


@pytest.fixture(scope="module")
def large(corpus, tmp_path_factory):
    """A few seconds of work, and its store."""
    folder = tmp_path_factory.mktemp("large")
    lines = (corpus / "train.jsonl").read_text().replace("audio/", "{}/")
    for copy in range(80):
        (folder / str(copy)).symlink_to(corpus / "audio")
    (folder / "train.jsonl").write_text(
        "".join(lines.replace("{}", str(copy)) for copy in range(80))
    )
    earsmith.prepare(folder / "train.jsonl", folder / "store")
    return folder / "train.jsonl", folder / "store"


def assert_same_store(one, other):
    for name in ("index.parquet", "audio-00000.tar", "rejected.tsv"):
        assert (one / name).read_bytes() == (other / name).read_bytes()


def test_killed_and_then_out_of_disk_it_ends_with_the_same_store(large, tmp_path):
    process, journal = start_cli("prepare", large[0], "-o", tmp_path), tmp_path / "journal.jsonl"
    wait_until(lambda: journal.exists() and journal.stat().st_size, process)
    process.kill()
    process.communicate()
    room = (large[1] / "audio-00000.tar").stat().st_size - 100_000
    limited = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: E731
    run_cli("prepare", large[0], "-o", tmp_path, status=2, preexec_fn=limited)
    assert "Continuing" in run_cli("prepare", large[0], "-o", tmp_path).stderr
    assert_same_store(tmp_path, large[1])


def test_two_at_once_make_one_store(large, tmp_path):
    for process in [start_cli("prepare", large[0], "-o", tmp_path / "s") for _ in range(2)]:
        output = process.communicate()[0]
        assert process.returncode == 0, output
    assert_same_store(tmp_path / "s", large[1])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "does not exist"),
        ({}, "is empty"),
        ({"notes.txt": "hello", "a.wav": None}, "not in a known layout"),
        ({"train.csv": "path,text\n"}, "lists no clips"),
    ],
)
def test_a_bad_corpus_gets_one_message_and_makes_no_store(tmp_path, files, message):
    if files is not None:
        write_files(tmp_path / "c", files).mkdir(exist_ok=True)
    assert message in run_cli("prepare", tmp_path / "c", "-o", tmp_path / "s", status=2).stderr
    assert not (tmp_path / "s").exists()


def test_foreign_newer_and_cut_stores_are_refused(corpus, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    os.truncate(copy / "audio-00000.tar", 1000)
    header = json.loads((copy / "store.json").read_text())
    for changed, message in (
        (header, "cut short"),
        (header | {"version": 99}, "Upgrade"),
        ([], "not part of"),
    ):
        (copy / "store.json").write_text(json.dumps(changed))
        with pytest.raises(earsmith.UserError, match=message):
            earsmith.inspect(copy)
    with pytest.raises(earsmith.UserError, match="holds other files"):
        earsmith.prepare(corpus, write_files(tmp_path / "mine", {"thesis.tex": "x"}))


def test_a_header_that_lacks_an_optional_field_gets_its_default(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "copy")
    edit_header(copy, noise=None)
    assert Store(copy).noises() == []


def test_a_store_inside_its_corpus_is_no_part_of_it(tmp_path):
    write_files(tmp_path, {"a.wav": None, "a.txt": "one"})
    assert [earsmith.prepare(tmp_path, tmp_path / "store")["clips"] for _ in range(2)] == [1, 1]
