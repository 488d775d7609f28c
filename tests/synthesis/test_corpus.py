import json
import shutil
from pathlib import Path

import espeakng_loader
import numpy as np
import pytest
import soundfile

from earsmith.errors import UserError
from earsmith.synthesis.corpus import SPLITS, VOICES, synthesise_corpus

INSTALLED = Path(espeakng_loader.__file__).parent


def rows(corpus, split):
    return [json.loads(line) for line in (corpus / f"{split}.jsonl").read_text().splitlines()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def install_at(folder, monkeypatch, *, data):
    library = Path(espeakng_loader.get_library_path())
    folder.mkdir(parents=True)
    shutil.copy(library, folder)
    if data:
        (folder / "espeak-ng-data").symlink_to(INSTALLED / "espeak-ng-data")
    monkeypatch.setattr(espeakng_loader, "get_library_path", lambda: str(folder / library.name))
    return folder / library.name


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return synthesise_corpus(tmp_path_factory.mktemp("spoken"), train=150, dev=20, test=25)


def test_every_clip_is_short_audible_speech_of_the_stated_length(corpus):
    assert [len(rows(corpus, split)) for split in SPLITS] == [150, 20, 25]
    for row in (row for split in SPLITS for row in rows(corpus, split)):
        audio, rate = soundfile.read(corpus / row["audio_filepath"])
        assert len(audio) / rate == pytest.approx(row["duration"], abs=0.001)
        assert 0.6 < row["duration"] < 3
        assert np.abs(audio).max() > 0.02, row


@pytest.mark.parametrize("key", ["speaker", "text"])
def test_no_voice_or_sentence_is_in_two_splits(corpus, key):
    seen = [{row[key] for row in rows(corpus, split)} for split in SPLITS]
    assert len(set.union(*seen)) == sum(map(len, seen))
    assert len(seen[0]) > 30


def test_training_holds_every_word_of_dev_and_test(corpus):
    train, dev, test = ({w for r in rows(corpus, s) for w in r["text"].split()} for s in SPLITS)
    assert dev | test <= train


def test_every_voice_exists():
    # espeak-ng takes an unknown variant for the plain voice, without a word.
    variants = {path.name for path in (INSTALLED / "espeak-ng-data/voices/!v").iterdir()}
    assert set(VOICES.split("|")) <= variants


def test_the_seed_decides_every_byte(tmp_path):
    first, again, other = (
        contents(synthesise_corpus(tmp_path / name, train=30, dev=2, test=0, seed=seed))
        for name, seed in (("first", 1), ("again", 1), ("other", 2))
    )
    assert first == again != other
    assert Path("test.jsonl") not in first


def test_a_long_install_path_works(tmp_path, monkeypatch):
    install_at(tmp_path / ("long ü " * 25) / ("x" * 200), monkeypatch, data=True)
    corpus = synthesise_corpus(tmp_path / "corpus ü", train=2, dev=0, test=0)
    assert len(rows(corpus, "train")) == 2


@pytest.mark.parametrize("damaged", ["data", "library"])
def test_a_broken_synthesiser_is_named_and_the_caller_lives(tmp_path, monkeypatch, damaged):
    library = install_at(tmp_path / "broken", monkeypatch, data=damaged != "data")
    if damaged == "library":
        library.write_bytes(b"not a library")
    with pytest.raises(UserError, match="force-reinstall espeakng-loader"):
        synthesise_corpus(tmp_path / "corpus", train=2, dev=0, test=0)
    assert not list((tmp_path / "corpus").glob("*.jsonl"))


def test_a_clip_that_cannot_be_written_is_not_blamed_on_the_synthesiser(tmp_path):
    (tmp_path / "audio" / "train-00001.wav").mkdir(parents=True)
    with pytest.raises(IsADirectoryError, match="train-00001"):
        synthesise_corpus(tmp_path, train=2, dev=0, test=0)
