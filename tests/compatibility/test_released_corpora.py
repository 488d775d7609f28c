"""A store of the release keeps its text and its splits when the same command is given again."""

import json

import pytest
from compatibility.programs import prepare_until_the_index
from support import index_of, write_files

import earsmith
from earsmith.settings.data import DataSettings
from earsmith.store.building import build_store
from earsmith.store.datasets import open_split
from earsmith.store.reader import Store


@pytest.fixture(scope="module")
def made(release, tmp_path_factory):
    """A corpus whose text and splits the release gives otherwise than today, and its store."""
    folder = tmp_path_factory.mktemp("released-corpus")
    speakers = [*range(20), *["y", "z"] * 40]
    rows = [f"{n}.wav,<noise> in 18{n:02},{speaker}" for n, speaker in enumerate(speakers)]
    files = {"t.csv": "\n".join(["path,text,speaker", *rows])}
    corpus = write_files(folder / "c", files | {f"{n}.wav": None for n in range(len(rows))})
    release.prepare(corpus, folder / "s", language="en")
    return corpus, folder / "s"


def index_without_checksums(store):
    return [{key: row[key] for key in row if key != "checksum"} for row in index_of(store)]


def test_the_same_command_finds_it_up_to_date(made, tmp_path):
    corpus, store = made
    earsmith.prepare(corpus, store, language="en")
    earsmith.prepare(corpus, tmp_path, language="en")
    old, new = index_of(store), index_of(tmp_path)
    assert old[11]["text"] == "noise in one thousand eight hundred eleven"
    assert new[11]["text"] == "in eighteen eleven"
    assert [row["split"] for row in old] != [row["split"] for row in new]


def test_a_lost_store_is_made_again_as_it_was(made, tmp_path):
    corpus, store = made
    build_store([corpus], tmp_path, DataSettings(language="en"), Store(store).fingerprint)
    assert index_without_checksums(tmp_path) == index_of(store)


def test_an_unfinished_store_is_finished_as_it_was_begun(made, release, tmp_path):
    corpus, store = made
    release.call(prepare_until_the_index, corpus, tmp_path)
    assert "normaliser" not in json.loads((tmp_path / "preparing.json").read_text())
    earsmith.prepare(corpus, tmp_path, language="en")
    assert index_without_checksums(tmp_path) == index_of(store)


def test_its_models_are_scored_on_the_clips_that_it_held_out(made):
    corpus, store = made
    with open_split(corpus, "test", Store(store).normaliser) as (clips, _):
        paths = set(clips.column("path").to_pylist())
        assert all(text.startswith("in eighteen") for text in clips.column("text").to_pylist())
    assert paths == {row["path"] for row in index_of(store) if row["split"] == "test"}
