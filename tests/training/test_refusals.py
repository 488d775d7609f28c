"""What `train` and `prepare` refuse before any work, and what they must not."""

import shutil

import pytest
import torch
from networks import tiny_pretrained
from small_encoders import BUILDERS
from small_whisper import small_whisper
from support import SMALL, contents_of, write_files

import earsmith
from earsmith.launch.request import TrainRequest
from earsmith.models.conformer import ConformerOptions
from earsmith.models.pretrained.wav2vec2_network import Wav2Vec2Options
from earsmith.models.pretrained.whisper_network import WhisperOptions
from earsmith.models.registry import PRESETS
from earsmith.runs.config import read_settings, write_settings
from earsmith.runs.folder import Run
from earsmith.settings.effects import RULES
from earsmith.settings.loading import asked_settings, keys_of
from earsmith.settings.run import Settings
from earsmith.store.reader import Store
from earsmith.training import refused_run
from earsmith.training.defaults import choose_recipe
from earsmith.training.hardware import Hardware

PRETRAINED = BUILDERS | {"wav2vec2": tiny_pretrained, "whisper": small_whisper}


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    clips = (f"{word}/{number}.wav" for word in ("yes", "no") for number in range(6))
    return write_files(tmp_path_factory.mktemp("labels"), dict.fromkeys(clips))


@pytest.fixture(scope="module")
def recipe_of(store, tmp_path_factory):
    folder, train = tmp_path_factory.mktemp("bases"), Store(store).split("train")

    def recipe(name, settings):
        if name not in PRESETS and not (folder / name).exists():
            PRETRAINED[name](folder / name)
        named = {"model.name": name if name in PRESETS else str(folder / name)}
        overrides = asked_settings(None, settings, named)
        request = TrainRequest(data=[""], output="", overrides=overrides, trial=False, started=0)
        return choose_recipe(request, train, Hardware(torch.device("cpu"), 0, cores=2), 1.0)

    return recipe


def test_every_rule_names_settings_that_exist():
    keys = keys_of(Settings) + keys_of(Wav2Vec2Options, "model") + keys_of(WhisperOptions, "model")
    named = {key for rule in RULES for key in (*rule.keys.split(), *rule.when) if "." in key}
    assert named <= {*keys, *keys_of(ConformerOptions, "model")}


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("conformer", {"augment.noise": 0.8}),
        ("conformer", {"model.lora_rank": 8}),
        ("conformer", {"text.subwords": 64, "text.vocabulary": "characters"}),
        ("conformer-small", {"augment.level_db": 3}),
        ("jasper-tiny", {"text.subwords": 64}),
        ("jasper-tiny", {"execution.recompute": True}),
        ("deepspeech-tiny", {"augment.frequency_mask": 0.3}),
        ("wav2vec2", {"augment.time_warp": 0.2}),
        ("wav2vec2", {"augment.frequency_masks": 3, "model.tune": "lora"}),
        ("wav2vec2", {"model.freeze_features": False, "model.frozen_layers": 1}),
        ("wav2vec2", {"model.head_only_steps": 5, "model.tune": "lora"}),
        ("tdt", {"text.vocabulary": "characters"}),
        ("whisper", {"text.vocabulary": "characters"}),
        ("whisper", {"text.subwords": 500}),
        ("whisper", {"model.embedding_rate": 1.0, "model.tune": "lora"}),
        ("whisper", {"batch.max_clip_seconds": 60}),
        ("tdt", {"execution.cache_gb": 5, "model.tune": "full"}),
    ],
)
def test_a_setting_that_can_have_no_effect_is_refused(recipe_of, model, settings):
    with pytest.raises(earsmith.UserError, match=f"^{next(iter(settings))} would have no effect"):
        recipe_of(model, settings)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("conformer", {"augment.noise": 0, "augment.noise_snr": [10, 35], "model.lora_rank": 16}),
        ("conformer", {"augment.level_db": 3, "text.subwords": 64, "execution.compile": True}),
        ("wav2vec2", {"augment.frequency_masks": 3, "model.tune": "head"}),
        ("tdt", {"text.vocabulary": "characters", "model.new_head": True}),
    ],
)
def test_a_setting_that_has_an_effect_or_asks_for_nothing_is_kept(recipe_of, model, settings):
    assert recipe_of(model, settings).settings.model.name.endswith(model)


@pytest.mark.parametrize(
    "model", ["conformer-tiny", "deepspeech-tiny", "wav2vec2", "whisper", "tdt"]
)
def test_the_settings_that_a_run_resolved_are_taken_again(recipe_of, model):
    settings = recipe_of(model, {}).settings
    again = recipe_of(model, settings.model_dump(mode="json", exclude_none=True))
    assert again.settings == settings


def test_a_setting_that_other_hardware_would_use_is_only_a_warning(recipe_of, capsys):
    assert (
        recipe_of("tdt", {"model.lora_rank": 8, "model.new_head": True}).settings.model.tune
        == "head"
    )
    assert "warning: model.lora_rank has no effect" in capsys.readouterr().err


def test_noise_keeps_the_default_from_being_a_way_that_hears_each_clip_once(recipe_of):
    noisy = recipe_of("tdt", {"augment.noise_folder": "noise", "model.new_head": True}).settings
    assert noisy.model.tune == "lora" and noisy.augment.noise


def test_a_run_that_began_with_such_a_setting_continues_and_lends_its_config(store, own_run):
    settings = read_settings(run := Run(own_run))
    noisy = settings.augment.model_copy(update={"noise": 0.8})
    write_settings(run, settings.model_copy(update={"augment": noisy}))
    assert earsmith.train(store, own_run, settings={"augment.noise": 0.8})["state"] == "finished"
    with pytest.raises(earsmith.UserError, match="cache_gb would have no effect"):
        earsmith.train(store, own_run, settings={"execution.cache_gb": 5})
    options = {"config": run.config_file, "max_steps": 1}
    assert earsmith.train(store, own_run.with_name("next"), **options)["step"] == 1
    with pytest.raises(earsmith.UserError, match="noise would have no effect"):
        earsmith.train(store, own_run.with_name("x"), **options, settings={"augment.noise": 0.5})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "conformr"}, "Did you mean conformer"),
        ({"model": "conformr", "on": "slurm", "dry_run": True}, "Did you mean conformer"),
        ({"tune": "lora"}, "cannot be trained with --tune lora"),
        ({"init": "absent"}, "absent does not exist"),
        ({"on": "slurm", "volume": "speech"}, "--volume would have no effect"),
        ({"settings": {"augment.noise": 0.8}}, "has no noise to add"),
        ({"settings": {"model.width": 10**9}}, "model.width cannot be"),
        ({"settings": {"model.bins": 10**6}}, "model.bins cannot be"),
        ({"settings": {"model.width": 16_384, "model.layers": 1000}}, "too many to train"),
        ({"settings": {"augment.noise_snr": [0, 1e9]}}, "noise_snr.1 cannot be"),
        ({"epochs": 10**400}, "it is too large"),
        ({"exclude": "caf\udce9.txt"}, r"caf\\xe9.txt is not UTF-8"),
    ],
)
def test_a_mistake_is_refused_before_the_corpus_is_prepared(
    corpus, tmp_path, capsys, options, message
):
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.train(corpus, tmp_path / "runs/first", **options)
    assert not list(tmp_path.iterdir())
    assert "is prepared into" not in capsys.readouterr().err


def test_a_refusal_that_needs_the_corpus_leaves_no_folder_but_keeps_long_work(
    labels, tmp_path, monkeypatch
):
    run, joining = tmp_path / "runs/first", {"augment.join": 0.5}
    with pytest.raises(earsmith.UserError, match="never joined"):
        earsmith.train(labels, run, settings=joining)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(refused_run, "KEEP_AFTER_SECONDS", 0)
    with pytest.raises(earsmith.UserError, match="never joined"):
        earsmith.train(labels, run, settings=joining)
    assert [path.name for path in run.iterdir()] == ["data"]
    prepared = contents_of(run / "data")
    with pytest.raises(earsmith.UserError, match="never joined"):
        earsmith.train(labels, run, settings=joining)
    assert contents_of(run / "data") == prepared


def test_a_folder_that_another_job_has_trained_in_meanwhile_stays(trained, tmp_path):
    def refused():
        shutil.copytree(trained, tmp_path / "run")
        raise earsmith.UserError("It holds another run.")

    with pytest.raises(earsmith.UserError), refused_run.removed_if_refused(Run(tmp_path / "run")):
        refused()
    assert (tmp_path / "run/model/model.safetensors").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"all_validated": True},
        {"include": "other"},
        {"settings": {"data.alphabet": "abc"}},
        {"settings": {"batch.seconds": 10}},
    ],
)
def test_prepare_refuses_what_can_have_no_effect(labels, tmp_path, options):
    with pytest.raises(earsmith.UserError, match="would have no effect"):
        earsmith.prepare(labels, tmp_path / "store", **options)
    assert not list(tmp_path.iterdir())


def test_a_store_run_or_model_whose_path_is_not_utf8_is_refused(corpus, store, own_run, tmp_path):
    odd = tmp_path / "caf\udce9"
    calls = [
        lambda: earsmith.prepare(corpus, odd / "new"),
        lambda: earsmith.train(store, odd / "new", max_steps=1, settings=SMALL),
        lambda: earsmith.export(own_run, odd / "new"),
        lambda: earsmith.inspect(shutil.copytree(store, odd / "store")),
        lambda: earsmith.evaluate(own_run.rename(odd / "run"), store),
    ]
    for call in calls:
        with pytest.raises(earsmith.UserError, match=r"caf\\xe9/\w+ is not UTF-8"):
            call()
    assert not (odd / "new").exists()
