"""How a new run's defaults follow the number of GPUs."""

import math

import pytest
import torch
from networks import tiny_pretrained
from small_encoders import BUILDERS
from small_whisper import small_whisper
from support import SMALL, PauseAt, steps_of

import earsmith
from earsmith.families.building import build_model
from earsmith.launch.request import TrainRequest
from earsmith.models.registry import PRESETS, built_in_architecture
from earsmith.models.workload import Workload
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.store.reader import Store
from earsmith.training import new_run
from earsmith.training.defaults import choose_recipe
from earsmith.training.hardware import Hardware
from earsmith.training.lengths import choose_lengths

PRETRAINED = BUILDERS | {"wav2vec2": tiny_pretrained, "whisper": small_whisper}


@pytest.fixture
def resolve(store, tmp_path):
    """A new run's settings, as if the store had these hours."""
    train, dev = (Store(store).split(name) for name in ("train", "dev"))

    def resolved(name, gpus, hours, **overrides):
        if name in PRETRAINED:
            if not (tmp_path / "config.json").exists():
                PRETRAINED[name](tmp_path)
            name = str(tmp_path)
        overrides["model"] = {"name": name} | ({"layers": 1} if name in PRESETS else {})
        request = TrainRequest(data=[""], output="", overrides=overrides, trial=False, started=0)
        hardware = Hardware(torch.device("cpu"), gpus, cores=8, ranks=max(gpus, 1))
        recipe = choose_recipe(request, train, hardware, hours * 3600 / train.seconds)
        with torch.device("meta"):
            options = recipe.settings.model.options
            model = build_model(name, options, recipe.family, recipe.tokenizer)
        return choose_lengths(request, recipe, model, dev)[0]

    return resolved


def grown(settings):
    return settings.batch.seconds, settings.optimizer.learning_rate, settings.schedule.warmup_steps


def steps(settings, hours):
    return settings.length.epochs * math.ceil(hours * 3600 / settings.batch.seconds)


@pytest.mark.parametrize("name", [name for name in PRESETS if name != "conformer"])
def test_every_presets_batch_rate_and_warm_up_grow_with_the_gpus(name, store):
    train = Store(store).split("train")
    corpus = {"samples": train.samples, "targets": train.column("text"), "has_noise": False}
    one, eight, many = (
        built_in_architecture(name).defaults(
            Workload(name=name, **corpus, hours=5_000, gpus=gpus, cores=8, budget_seconds=None)
        )
        for gpus in (1, 8, 64)
    )
    for tables, gpus, factor in ((eight, 8, 1.71), (many, 64, 1.95)):
        assert tables["batch"] == {"seconds": gpus * one["batch"]["seconds"], "buckets": gpus}
        for table, key in (("optimizer", "learning_rate"), ("schedule", "warmup_steps")):
            assert tables[table][key] == pytest.approx(factor * one[table][key], rel=0.01)


@pytest.mark.parametrize("name", ["conformer-large", "networks:Plain", *PRETRAINED])
def test_they_still_do_once_a_runs_length_is_chosen(name, resolve):
    one, many = (grown(resolve(name, gpus, 5_000)) for gpus in (1, 64))
    assert many == pytest.approx((64 * one[0], 1.95 * one[1], 1.95 * one[2]), rel=0.01)


def test_a_small_corpus_keeps_its_steps_and_a_tiny_one_leaves_gpus_idle(resolve):
    for hours, epoch_steps, buckets in ((100, 70, 64), (2, 20, 64)):
        batch = resolve("conformer-large", 64, hours).batch
        assert epoch_steps <= hours * 3600 / batch.seconds < 71
        assert batch.buckets == buckets
    batch = resolve("whisper", 64, 1).batch
    assert (batch.seconds, batch.buckets) == (180, 6)


def test_few_epochs_hold_the_batch_back(resolve):
    settings = resolve("conformer-large", 64, 2_000, length={"epochs": 20})
    assert steps(settings, 2_000) == pytest.approx(10_000, rel=0.01)


def test_a_budget_gives_each_gpu_the_same_batch(resolve):
    one, many = (resolve("conformer-large", n, 5_000, length={"budget": 7_200}) for n in (1, 64))
    assert many.batch.seconds == 64 * one.batch.seconds < 64 * 1_200


def test_a_run_without_a_length_makes_up_for_its_fewer_steps(resolve):
    settings = resolve("conformer-large", 64, 2_000)
    assert steps(settings, 2_000) >= 90_000
    patience = settings.length.patience * settings.evaluation.every_steps
    assert patience == pytest.approx(settings.schedule.warmup_steps, rel=0.01)
    epochs = [
        resolve("whisper", *given).length.epochs for given in ((1, 300), (64, 300), (64, 1e4))
    ]
    assert epochs == [6, 29, 6]


def test_what_the_user_sets_wins_and_their_batch_gives_one_run_on_any_gpus(resolve):
    one, many = (resolve("conformer-large", n, 5_000, batch={"seconds": 6_000}) for n in (1, 64))
    assert one == many
    assert (*grown(many), many.batch.buckets) == (6_000, 1e-3, 10_000, 4)
    own = {"optimizer": {"learning_rate": 1e-4}, "schedule": {"warmup_steps": 7}}
    settings = resolve("conformer-large", 8, 5_000, **own, batch={"buckets": 2})
    assert (*grown(settings), settings.batch.buckets) == (9_600, 1e-4, 7, 2)


def test_a_run_that_continues_on_other_hardware_keeps_its_own(store, tmp_path, monkeypatch):
    def on_four_gpus(request, train, hardware, corpus_scale):
        return choose_recipe(request, train, Hardware(hardware.device, 4, 8, 4), 1_000)

    settings = {key: value for key, value in SMALL.items() if key != "batch.seconds"}
    given = {"model": "conformer-tiny", "max_steps": 2, "settings": settings}
    with monkeypatch.context() as patch:
        patch.setattr(new_run, "choose_recipe", on_four_gpus)
        earsmith.train(store, tmp_path, **given, callbacks=[PauseAt(1)])
    before = read_settings(Run(tmp_path))
    earsmith.train(store, tmp_path, **given)
    assert (before.batch.seconds, before.batch.buckets, len(steps_of(tmp_path))) == (480, 4, 2)
    assert read_settings(Run(tmp_path)) == before
