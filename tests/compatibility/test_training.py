"""A new run with the same settings and seed trains as it did in the release."""

import tomllib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from compatibility import release_only
from compatibility.comparing import differences, without_timings
from compatibility.programs import REPEATABLE
from networks import tiny_pretrained
from support import shared, steps_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compatibility")]

STEPS = 50
QUIET = REPEATABLE | {"evaluation.report": False}
CLASSIFIERS = ("keyword-net", "audio-transformer")
# These have other defaults than in the release.
OTHER_DEFAULTS = ("conformer", "conformer-tiny", "conformer-mini")


@pytest.fixture(scope="module")
def stores(release, today, tmp_path_factory):
    """Each version's own stores. AN4's clips differ enough in length for some to be joined."""
    folder, stores = tmp_path_factory.mktemp("stores"), {}
    for name, version in (("release", release), ("today", today)):
        for corpus, clips in (("an4", 100), ("speech-commands-10", 300)):
            stores[version, corpus] = folder / name / corpus
            version.prepare(shared(corpus), stores[version, corpus], language="en", limit=clips)
    return stores


@pytest.fixture
def train_both(release, today, stores, tmp_path_factory):
    """Returns the release's run and today's."""

    def train(corpus, **options):
        runs = [tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("today")]
        with ThreadPoolExecutor(2) as pool:
            jobs = [
                pool.submit(version.train, stores[version, corpus], run, **options)
                for version, run in zip((release, today), runs, strict=True)
            ]
        for job in jobs:
            job.result()
        return runs

    return train


@pytest.fixture
def train_from_config(release, today, stores, tmp_path_factory):
    """The same, but today's run is given the release's `config.toml`, and so its defaults."""

    def train(**options):
        released, current = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("today")
        release.train(stores[release, "an4"], released, **options)
        today.train(stores[today, "an4"], current, config=released / "config.toml")
        return released, current

    return train


def config_of(run):
    return tomllib.loads((run / "config.toml").read_text("utf-8"))


def assert_same_steps(released_run, todays_run):
    released, current = (
        list(map(without_timings, steps_of(run))) for run in (released_run, todays_run)
    )
    assert len(released) == len(current) == STEPS
    assert differences(released, current) == []


def test_a_conformer_has_the_same_first_losses(train_from_config):
    settings = QUIET | {"model.dropout": 0.1, "augment.join": 0.5, "batch.seconds": 16}
    released, current = train_from_config(max_steps=STEPS, seed=7, settings=settings)
    augment = config_of(released)["augment"]
    assert all(augment[key] for key in ("speed", "time_warp", "time_masks", "colour_db"))
    assert_same_steps(released, current)


def test_a_classifier_has_the_same_first_losses(train_both):
    released, current = train_both("speech-commands-10", max_steps=STEPS, seed=7, settings=QUIET)
    config = config_of(released)
    assert config["model"]["name"] == "keyword-net"
    assert config["augment"]["noise"]
    assert_same_steps(released, current)


def shrunk(preset):
    """Settings that make a preset of many millions of parameters quick to build."""
    if preset.endswith("-tiny") or preset in ("conformer", *CLASSIFIERS):
        return {}
    if preset.startswith("conformer"):
        return {"model.layers": 1}
    return {"model.width": 32} if preset == "deepspeech" else {"model.scale": 0.03125}


def test_every_preset_resolves_to_the_same_settings_and_first_loss(
    release, train_both, train_from_config, tmp_path
):
    tiny_pretrained(tmp_path)
    faults = []
    for name in release.call(release_only.option_defaults_by_model):
        model, smaller = (str(tmp_path), {}) if name == "pretrained" else (name, shrunk(name))
        corpus = "speech-commands-10" if name in CLASSIFIERS else "an4"
        settings = QUIET | smaller | {"execution.micro_batch_seconds": 8}
        train = train_from_config if name in OTHER_DEFAULTS else partial(train_both, corpus)
        runs = train(model=model, max_steps=1, settings=settings)
        outcomes = ({"config": config_of(run), "loss": steps_of(run)[0]["loss"]} for run in runs)
        faults += differences(*outcomes, name)
    assert faults == []
