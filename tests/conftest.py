import gc
import os
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from support import ROOT, SMALL

import earsmith
from earsmith.machine.collector import spare_full_collections
from earsmith.store.reader import Store
from earsmith.synthesis.corpus import synthesise_corpus

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")
spare_full_collections()
# Under nohup, commands would inherit an ignored SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)
# Commands in other processes import the networks in this folder.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
)


def pytest_collection_finish():
    gc.freeze()  # Garbage collections then skip the libraries that the tests have imported.


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return synthesise_corpus(tmp_path_factory.mktemp("corpus"), train=60, dev=7, test=8)


@pytest.fixture(scope="session")
def store(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    earsmith.prepare(corpus, folder, language="en")
    return folder


@pytest.fixture(scope="session")
def trained(store, tmp_path_factory):
    """A finished run that gets some words right. Tests must not change it."""
    run = tmp_path_factory.mktemp("trained")
    settings = SMALL | {"model.width": 64, "optimizer.learning_rate": 5e-3}
    earsmith.train(store, run, max_steps=500, settings=settings)
    return run


@pytest.fixture(scope="session")
def streaming(store, tmp_path_factory):
    """As `trained`, with a model that streams."""
    run = tmp_path_factory.mktemp("streaming")
    settings = SMALL | {"model.width": 64, "optimizer.learning_rate": 5e-3, "model.streaming": True}
    earsmith.train(store, run, max_steps=500, settings=settings)
    return run


@pytest.fixture(scope="session")
def spoken(store):
    """Training clips, whose words the small models know."""
    clips = Store(store).split("train")
    return [clips.audio(row) for row in range(8)]


@pytest.fixture(scope="session")
def arpa(store, tmp_path_factory):
    return Path(earsmith.lm(store, tmp_path_factory.mktemp("lm") / "lm.arpa", order=3)["path"])


@pytest.fixture
def own_run(trained, tmp_path):
    """A copy of `trained` that a test may change."""
    return Path(shutil.copytree(trained, tmp_path / "run"))
