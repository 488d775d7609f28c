"""`--model auto`. Small random models in a cache of the test stand in for the real ones."""

import math
from dataclasses import replace

import pytest
import torch
from small_encoders import small_parakeet, small_w2v_bert
from support import SMALL, as_flags, run_cli, state_of

import earsmith
from earsmith.launch.request import TrainRequest
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.store.reader import Store
from earsmith.training import auto, budget
from earsmith.training.defaults import choose_recipe
from earsmith.training.hardware import Hardware

TDT, W2V_BERT = "nvidia/parakeet-tdt-0.6b-v3", "facebook/w2v-bert-2.0"
TURBO = "openai/whisper-large-v3-turbo"
QUIET = {key: value for key, value in SMALL.items() if not key.startswith("model.")}
LAPTOP = Hardware(torch.device("cpu"), gpus=0, cores=2, memory_bytes=16e9)


def request_for(language, seconds=None, **model):
    overrides = {"model": {"name": "auto", **model}, "data": {"language": language}}
    overrides["length"] = {"budget": seconds}
    return TrainRequest(data=[""], output="", overrides=overrides, trial=False, started=0)


@pytest.fixture
def choose(store, monkeypatch):
    """With the Hub in reach, on cores that do 1e11 operations a second."""
    monkeypatch.setattr(auto, "is_reachable", lambda _: True)
    monkeypatch.setattr(budget, "cpu_flops", lambda _: 1e11)
    splits = [Store(store).split(name) for name in ("train", "dev")]
    return lambda request, hardware=LAPTOP: auto.choose_model(request, *splits, hardware)


@pytest.mark.parametrize(
    ("asked", "memory", "expected"),
    [
        (request_for("de"), 16e9, {"name": TDT}),
        (request_for("de"), 5e9, {"name": "openai/whisper-base"}),
        (request_for("fa"), 16e9, {"name": TURBO}),
        (request_for("fa", 1_800), 16e9, {"name": "openai/whisper-small"}),
        (request_for("fa", 120), 16e9, {"name": "openai/whisper-tiny"}),
        (request_for("fa", tune="head"), 16e9, {"name": W2V_BERT}),
        (request_for("rw", 1_800), 16e9, {"name": W2V_BERT}),
        (request_for("rw", 120), 16e9, {"name": TDT, "new_head": True}),
        (request_for("rw"), 1e9, {"name": "openai/whisper-tiny"}),
    ],
)
def test_the_choice_follows_the_language_the_memory_and_the_budget(choose, asked, memory, expected):
    assert choose(asked, replace(LAPTOP, memory_bytes=memory))[0] == expected


@pytest.mark.parametrize(
    ("errors", "expected"), [([0.1], TDT), ([0.9, 0.2], TURBO), ([0.9, 0.8], W2V_BERT)]
)
def test_without_a_language_candidates_are_tried_until_one_knows_it(
    choose, store, monkeypatch, errors, expected
):
    results = iter(errors)
    monkeypatch.setattr(auto, "_try", lambda *_: (next(results), 5.0))
    choice = choose(request_for("und"))[1]
    assert (choice["model"], choice["seconds"]) == (expected, 5.0 * len(errors))


@pytest.mark.parametrize(
    ("errors", "counts"), [([0.2], [2]), ([0.35, 0.2], [2, 8]), ([0.35, 0.5], [2, 8]), ([0.8], [2])]
)
def test_a_narrow_miss_is_decided_on_more_clips(store, tmp_path, monkeypatch, errors, counts):
    small_parakeet(tmp_path)
    scored = []
    monkeypatch.setattr(
        auto, "_cer", lambda _, clips: scored.append(len(clips)) or errors[len(scored) - 1]
    )
    candidate = replace(auto.PARAKEET_TDT, name=str(tmp_path), trial_clips=2)
    assert auto._try(candidate, Store(store).split("train"), LAPTOP)[0] == errors[-1]
    assert scored == counts


@pytest.mark.parametrize(
    ("build", "gpus", "memory", "scale", "tune"),
    [
        (small_parakeet, 0, math.inf, 1, "lora"),
        (small_parakeet, 1, math.inf, 1, "lora"),
        (small_parakeet, 1, math.inf, 10_000, "full"),
        (small_w2v_bert, 0, math.inf, 1, "head"),
        (small_w2v_bert, 1, math.inf, 1, "full"),
        (small_w2v_bert, 1, 1e6, 1, "lora"),
    ],
)
def test_the_way_to_tune_follows_the_device_and_the_hours(
    store, tmp_path, build, gpus, memory, scale, tune
):
    build(tmp_path)
    request, hardware = (
        request_for("en", name=str(tmp_path)),
        replace(LAPTOP, gpus=gpus, memory_bytes=memory),
    )
    recipe = choose_recipe(request, Store(store).split("train"), hardware, scale)
    assert recipe.settings.model.tune == tune


def cached(hub, name, build):
    folder = hub / f"models--{name.replace('/', '--')}"
    (folder / "refs").mkdir(parents=True)
    (folder / "refs/main").write_text(commit := "c" * 40)
    build(folder / "snapshots" / commit)


def test_offline_it_takes_what_is_cached_and_a_continued_run_keeps_that(corpus, tmp_path):
    env, run = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}, tmp_path / "run"
    command = ["train", corpus, "-o", run, "--model", "auto", *as_flags(QUIET)]
    assert "hf download" in run_cli(*command, env=env, status=2).stderr
    cached(tmp_path / "hub", TDT, small_parakeet)
    cached(tmp_path / "hub", W2V_BERT, small_w2v_bert)
    said = run_cli(*command, "--max-steps", 2, env=env).stderr
    for part in (f"{TDT} (2.5 GB) is tried", f"takes {W2V_BERT}", "2.3 GB cached, licence MIT"):
        assert part in said
    assert state_of(run)["elapsed_seconds"] > state_of(run)["choice"]["seconds"] > 0
    result = earsmith.train(corpus, run, model="auto", max_steps=3)
    assert (result["step"], read_settings(Run(run)).model.name) == (3, W2V_BERT)


def test_from_scratch_a_small_corpus_is_pointed_to_auto_before_the_first_step(
    store, tmp_path, capsys
):
    earsmith.train(store, tmp_path / "default", max_steps=1, settings=SMALL)
    assert "--model auto" in capsys.readouterr().err.partition("Model: ")[0]
    earsmith.train(store, tmp_path / "named", model="conformer", max_steps=1, settings=SMALL)
    assert "--model auto" not in capsys.readouterr().err
