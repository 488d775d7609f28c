"""A damaged store gives the undamaged result, or an error that names the file."""

import json
import random
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import SMALL, index_of, write_clip, write_files

import earsmith
from earsmith.checksums import Verification
from earsmith.runs.folder import Run
from earsmith.store import shards
from earsmith.store.of_run import store_of_run
from earsmith.store.reader import Store
from earsmith.store.staging import staged
from earsmith.store.verifying import verify_store

SHARD, JOURNAL = "audio-00000.tar", "journal.jsonl"


def write_corpus(folder, suffix="wav", rate=16_000):
    for number in range(10):
        write_clip(folder / f"{number}.{suffix}", 0.5, rate)
    return write_files(folder, {f"{number}.txt": "yes" for number in range(10)})


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def flip_bit(path, offset, bit=0):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 1 << bit]))


def faults_of(store):
    verify_store(store, found := Verification())
    return found.faults


def read_all(path):
    store = Store(path)
    audio = [*map(store.audio, range(len(store.all))), *store.noises()]
    return earsmith.inspect(path), [samples.tobytes() for samples in audio]


def without_checksums(store):
    """As an earlier release wrote it."""
    header = json.loads((store / "store.json").read_text())
    old = {key: header[key] for key in header if not key.startswith(("checksum", "corpus_stamp"))}
    (store / "store.json").write_text(json.dumps(old))
    index = pq.read_table(store / "index.parquet").drop_columns("checksum")
    pq.write_table(index, store / "index.parquet")
    return store


@pytest.fixture
def own_store(store, tmp_path):
    return shutil.copytree(store, tmp_path / "store")


@pytest.mark.parametrize(
    "name", [SHARD, "index.parquet", "store.json", "rejected.tsv", "noise-000.flac"]
)
def test_any_damage_is_harmless_or_named(tmp_path, name):
    clips = [f"{word}/{number}.wav" for word in ("no", "yes") for number in range(3)]
    corpus = write_files(tmp_path / "c", dict.fromkeys([*clips, "_background_noise_/hum.wav"]))
    earsmith.prepare(corpus, store := tmp_path / "s", storage="wav")
    expected, whole, chance = read_all(store), (store / name).read_bytes(), random.Random(0)
    assert faults_of(store) == []
    for damage in ["flip"] * 10 + ["zero", "cut", "delete"]:
        (path := store / name).write_bytes(whole)
        offset = chance.randrange(len(whole) - 1)
        if damage == "flip":
            flip_bit(path, offset, chance.randrange(8))
        elif damage == "zero":
            overwrite(path, offset, bytes(4096))
        elif damage == "cut":
            path.write_bytes(whole[:offset])
        else:
            path.unlink()
        try:
            outcome = read_all(store)
        except earsmith.UserError as error:
            outcome = str(error)
        assert outcome == expected or str(path) in outcome
        (fault,) = faults_of(store)
        assert str(path) in fault
        with pytest.raises(earsmith.UserError, match=name):
            earsmith.prepare(corpus, store, storage="wav")


def test_evaluate_and_train_stop_at_a_zeroed_block(own_store, trained, tmp_path):
    for split in ("test", "train"):
        row = next(row for row in index_of(own_store) if row["split"] == split)
        overwrite(own_store / SHARD, row["offset"] + 1000, bytes(4096))
    with pytest.raises(earsmith.UserError, match=f"{SHARD} is damaged: the clip audio/test-00000"):
        earsmith.evaluate(trained, own_store)
    with pytest.raises(earsmith.UserError, match=f"{SHARD} is damaged: the clip audio/train-0000"):
        earsmith.train(own_store, tmp_path / "run", epochs=1, settings=SMALL)
    (fault,) = faults_of(own_store)
    assert "2 clip(s), first audio/test-00000" in fault


def test_verify_names_every_damaged_file(own_store):
    for name in (SHARD, "index.parquet", "rejected.tsv"):
        flip_bit(own_store / name, 10)
    assert len(faults_of(own_store)) == 3


def test_a_runs_damaged_store_is_not_taken_for_a_moved_one(own_run, own_store):
    run = Run(own_run)
    run.record("finished", "", store_places=[str(own_store)])
    (own_store / SHARD).write_bytes(b"")
    with pytest.raises(earsmith.UserError, match=f"{SHARD} is missing or cut short"):
        store_of_run(run)


def test_a_staged_copy_that_is_damaged_is_not_used(own_store, tmp_path):
    with staged(own_store, str(tmp_path)) as copy:
        assert copy != own_store
    flip_bit(own_store / SHARD, 1000)
    with staged(own_store, str(tmp_path)) as copy:
        assert copy == own_store


@pytest.mark.parametrize(
    ("suffix", "rate", "storage", "is_found"),
    [
        ("wav", 16_000, "wav", True),
        ("wav", 44_100, "flac", True),
        ("mp3", 44_100, "compact", True),
        ("wav", 44_100, "wav", False),  # Its digests are of samples that the store does not hold.
    ],
)
def test_a_store_without_checksums_is_checked_as_far_as_its_digests_allow(
    tmp_path, capsys, suffix, rate, storage, is_found
):
    corpus, store = write_corpus(tmp_path / "c", suffix, rate), tmp_path / "s"
    earsmith.prepare(corpus, store, storage=storage)
    expected, found = read_all(store), Verification()
    verify_store(without_checksums(store), found)
    assert (found.faults, found.checked, len(found.unchecked)) == ([], [], 4)
    assert read_all(store) == expected
    row = index_of(store)[3]
    overwrite(store / SHARD, row["offset"] + row["size"] // 2, bytes(600))
    assert [f"1 clip(s), first {row['path']}" in f for f in faults_of(store)] == [True] * is_found
    try:
        read_all(store)
        message = capsys.readouterr().err
    except earsmith.UserError as error:
        message = str(error)
    assert (SHARD in message) == is_found


def test_a_flipped_bit_in_flac_without_checksums_is_refused(own_store):
    row = index_of(without_checksums(own_store))[0]
    for offset in np.linspace(200, row["size"] - 1000, 8, dtype=int) + row["offset"]:
        flip_bit(own_store / SHARD, offset)
        with pytest.raises(earsmith.UserError, match=f"{SHARD} is damaged"):
            Store(own_store).audio(0)
        flip_bit(own_store / SHARD, offset)


def interrupt_prepare(corpus, store, monkeypatch):
    add = shards.ShardWriter.add

    def add_eight(writer, clip):
        if writer.done.sum() == 8:
            raise KeyboardInterrupt
        add(writer, clip)
        writer.commit()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shards.ShardWriter, "add", add_eight)
        earsmith.prepare(corpus, store, storage="wav")


@pytest.mark.parametrize("has_checksums", [True, False], ids=["today's", "an earlier release's"])
@pytest.mark.parametrize("name", [SHARD, "audio-00001.tar", JOURNAL, "preparing.json", "corpus"])
def test_an_interrupted_prepare_keeps_nothing_that_is_damaged_or_stale(
    tmp_path, monkeypatch, name, has_checksums
):
    monkeypatch.setattr(shards, "SHARD_BYTES", 90_000)
    corpus, chance = write_corpus(tmp_path / "c"), random.Random(name)
    interrupt_prepare(corpus, begun := tmp_path / "begun", monkeypatch)
    if not has_checksums:
        lines = map(json.loads, (begun / JOURNAL).read_text().splitlines())
        old = [{key: line[key] for key in ("shard", "end", "rows")} for line in lines]
        (begun / JOURNAL).write_text("".join(json.dumps(line) + "\n" for line in old))
    if name == "corpus":
        (corpus / "1.wav").replace(tmp_path / "1.wav")
        (corpus / "2.wav").replace(corpus / "1.wav")
        (tmp_path / "1.wav").replace(corpus / "2.wav")
    earsmith.prepare(corpus, whole := tmp_path / "whole", storage="wav")
    for trial in range(1 if name == "corpus" else 4):
        store = shutil.copytree(begun, tmp_path / str(trial))
        if name != "corpus":
            offset = chance.randrange((store / name).stat().st_size)
            flip_bit(store / name, offset, chance.randrange(4))
        earsmith.prepare(corpus, store, storage="wav")
        assert (store / "store.json").read_text() == (whole / "store.json").read_text()
        assert faults_of(store) == []
