"""The ways to tune, on small random models."""

import json
import os
import re
import shutil
import signal
import string

import pytest
import torch
import transformers
from safetensors.torch import load_file
from small_encoders import BUILDERS, small_parakeet, small_w2v_bert
from small_whisper import small_whisper
from support import SMALL, PauseAt, as_flags, metrics_of, run_cli, start_cli, steps_of, wait_until

import earsmith
from earsmith.audio.probe import voice_like
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.runs.model import ModelHeader

QUIET = {key: value for key, value in SMALL.items() if not key.startswith("model.")}
QUIET |= {"batch.seconds": 30, "schedule.warmup_steps": 1}
# The corpus, spelt in a script that no model here knows.
GREEK = {"data.replacements": dict(zip("aeinorstu", "αεινορστυ", strict=True))}


@pytest.fixture(scope="module")
def bases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bases")
    for name, build in BUILDERS.items():
        build(folder / name)
    return {name: str(folder / name) for name in BUILDERS}


def last_checkpoint(run):
    return load_file(max((run / "checkpoints").iterdir()))


def weights_of(run):
    return load_file(run / "model/model.safetensors")


def assert_equal(ours, theirs):
    assert ours.keys() == theirs.keys()
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []


@pytest.mark.parametrize(
    ("base", "tune"),
    [
        *(("tdt", tune) for tune in ("full", "lora", "head")),
        ("ctc", "lora"),
        ("w2v-bert", "head"),
        *(("mms", tune) for tune in ("adapters", "lora", "head")),
    ],
)
def test_a_tuned_model_learns_and_its_export_writes_the_same_in_transformers(
    bases, store, tmp_path, base, tune
):
    run, export = tmp_path / "run", tmp_path / "export"
    options = {"model": bases[base], "tune": tune, "lr": 2e-3, "max_steps": 12}
    result = earsmith.train(store, run, **options, settings=QUIET | {"model.output_rate": 1.0})
    before, *_, after = (line for line in metrics_of(run) if "dev_loss" in line)
    assert (before["step"], before["dev_wer"]) == (0, result["dev_wer_before"])
    assert after["dev_loss"] < before["dev_loss"]
    assert earsmith.evaluate(run, store, split="dev")["cer"] == pytest.approx(result["dev_cer"])
    assert result["dev_wer"] <= result["dev_wer_before"]
    if tune != "full":
        trained = sum(t.numel() for n, t in last_checkpoint(run).items() if n.startswith("model/"))
        assert trained < 0.7 * ModelHeader.read(run / "model").parameters
    assert not (run / "cache").exists()

    earsmith.export(run, export, format="transformers")
    clip, loaded = voice_like(1.53, 0), earsmith.load(run)
    stock = transformers.pipeline("automatic-speech-recognition", str(export))(clip)["text"]
    assert " ".join(stock.split()) == loaded.transcribe(clip)["text"]
    assert earsmith.load(export).info.tokenizer.tokens == loaded.info.tokenizer.tokens
    assert re.search("Before fine-tuning.*%, CER", (export / "README.md").read_text())


@pytest.mark.parametrize(
    ("base", "tune"),
    [
        ("w2v-bert", "head"),
        pytest.param("tdt", "full", marks=pytest.mark.slow),
        pytest.param("tdt", "lora", marks=pytest.mark.slow),
        pytest.param("mms", "adapters", marks=pytest.mark.slow),
    ],
)
def test_a_killed_run_ends_with_the_same_weights_without_its_base(
    bases, store, tmp_path, base, tune
):
    own = shutil.copytree(bases[base], tmp_path / "base")
    settings = QUIET | {"checkpoint.every_steps": 3, "execution.precision": "bf16"}
    settings["batch.seconds"] = 12  # Many CPUs emulate bf16, slowly.
    options = {"tune": tune, "max_steps": 12, "settings": settings}
    earsmith.train(store, unbroken := tmp_path / "unbroken", model=str(own), **options)
    run, flags = tmp_path / "run", ["--model", own, "--tune", tune, *as_flags(settings)]
    process = start_cli("train", store, "-o", run, "--max-steps", 12, *flags)
    wait_until(lambda: any((run / "checkpoints").glob("step-*")), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert len(steps_of(run)) < 12
    shutil.rmtree(own)
    earsmith.train(store, run, **options)
    assert_equal(last_checkpoint(run), last_checkpoint(unbroken))
    assert_equal(weights_of(run), weights_of(unbroken))


def test_lora_is_merged_into_whisper_too(store, tmp_path):
    small_whisper(base := tmp_path / "base")
    run, options = tmp_path / "run", {"tune": "lora", "lr": 1e-2, "max_steps": 4, "settings": QUIET}
    earsmith.train(store, run, model=str(base), **options)
    assert all(".lora_" in name for name in last_checkpoint(run))
    frozen, trained = load_file(run / "base.safetensors"), load_file(max((run / "best").iterdir()))
    name = "model.decoder.layers.0.fc1"
    update = 2 * trained[f"{name}.lora_B.default.weight"] @ trained[f"{name}.lora_A.default.weight"]
    assert update.any()
    files = earsmith.publish(run, tmp_path / "out", checkpoint=True, dry_run=True)["files"]
    assert "base.safetensors" in files
    torch.testing.assert_close(weights_of(run)[f"{name}.weight"], frozen[f"{name}.weight"] + update)


@pytest.fixture
def computed(monkeypatch):
    """How many clips each pass through the frozen layers has had."""
    counts, original = [], PretrainedEncoder.frozen_outputs

    def counted(self, audio, samples):
        counts.append(len(audio))
        return original(self, audio, samples)

    monkeypatch.setattr(PretrainedEncoder, "frozen_outputs", counted)
    return counts


def test_frozen_outputs_are_computed_once_and_again_where_damaged(bases, store, tmp_path, computed):
    options = {"model": bases["w2v-bert"], "tune": "head", "max_steps": 40, "settings": QUIET}
    earsmith.train(store, tmp_path, **options, callbacks=PauseAt(12))
    assert sum(computed) == 60 + 7 + 1  # Train, dev, and the longest clip when memory is tried.
    computed.clear()
    earsmith.train(store, tmp_path, **options, callbacks=PauseAt(24))
    assert computed == []
    with (tmp_path / "cache/train").open("r+b") as file:
        file.write(b"\x7f" * 100)
    earsmith.train(store, tmp_path, **options)
    assert len(computed) == 1


def test_a_cache_that_is_too_small_changes_only_the_pace(bases, store, tmp_path, capsys):
    options = {"model": bases["w2v-bert"], "tune": "head", "max_steps": 20}
    for name, gigabytes in (("small", 0.0008), ("large", 1)):
        settings = QUIET | {"execution.cache_gb": gigabytes}
        earsmith.train(store, tmp_path / name, **options, settings=settings, callbacks=PauseAt(12))
    assert capsys.readouterr().err.count("The cache has room for") == 1
    assert 0 < sum(path.stat().st_size for path in (tmp_path / "small/cache").iterdir()) <= 800_000
    small, large = ([s["loss"] for s in steps_of(tmp_path / name)] for name in ("small", "large"))
    assert small == pytest.approx(large, rel=1e-3)


def test_a_trial_leaves_the_frozen_layers_out_of_later_epochs(bases, store, tmp_path, monkeypatch):
    monkeypatch.setattr("earsmith.training.loop.TRIAL_SECONDS", 0)
    options = {"model": bases["w2v-bert"], "tune": "head", "epochs": 10, "trial": True}
    found = earsmith.train(store, tmp_path, **options, settings=QUIET | {"batch.seconds": 3})
    assert 1 < found["hours"] / found["hours_an_epoch"] < 9.9
    assert json.loads(json.dumps(found))["hopeless"] is False


@pytest.mark.slow
def test_two_ranks_fill_one_cache_and_learn_as_one_does(bases, store, tmp_path):
    settings = QUIET | {"model.dropout": 0.0}
    flags = ["--model", bases["tdt"], "--tune", "head", "--max-steps", 10, *as_flags(settings)]
    run_cli("train", store, "-o", tmp_path / "two", "--procs", 2, *flags)
    earsmith.train(
        store, tmp_path / "one", model=bases["tdt"], tune="head", max_steps=10, settings=settings
    )
    one, two = ([step["loss"] for step in steps_of(tmp_path / name)] for name in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-3)


@pytest.mark.parametrize("base", ["tdt", "ctc"])
def test_a_new_script_is_added_to_the_vocabulary_and_changes_no_transcript(
    bases, corpus, tmp_path, base
):
    options = {"model": bases[base], "tune": "lora", "lr": 0, "max_steps": 1, "language": "en"}
    earsmith.train(corpus, tmp_path / "run", **options, settings=QUIET | GREEK)
    old, new, clip = earsmith.load(bases[base]), earsmith.load(tmp_path / "run"), voice_like(2, 0)
    count = len(old.info.tokenizer)
    assert new.info.tokenizer.tokens[:count] == old.info.tokenizer.tokens
    assert {"α", "ρ"} < set(new.info.tokenizer.tokens[count:])
    assert max(map(len, new.info.tokenizer.tokens[count:])) > 2
    assert new.transcribe(clip)["text"] == old.transcribe(clip)["text"]
    earsmith.export(tmp_path / "run", tmp_path / "export", format="transformers")
    before, after = (
        transformers.AutoTokenizer.from_pretrained(p) for p in (bases[base], tmp_path / "export")
    )
    moved = before.get_vocab().items() - after.get_vocab().items()
    assert [name for name, _ in moved] == ["<blank>" if base == "tdt" else "<pad>"]
    ids = [row - 1 for row in new.info.tokenizer.encode("σεvεν ονε")]
    assert after.encode("σεvεν ονε", add_special_tokens=False) == ids


def test_for_a_new_script_a_transducer_gets_a_ctc_head_on_fewer_layers(bases, corpus, tmp_path):
    options = {"model": bases["tdt"], "max_steps": 2, "language": "en"}
    earsmith.train(corpus, tmp_path / "run", **options, settings=QUIET | GREEK)
    earsmith.export(tmp_path / "run", tmp_path / "export", format="transformers")
    config = json.loads((tmp_path / "export/config.json").read_text())
    assert config["model_type"] == "parakeet_ctc"
    assert config["encoder_config"]["num_hidden_layers"] < 4
    earsmith.train(
        corpus,
        tmp_path / "next",
        init=tmp_path / "run",
        tune="lora",
        max_steps=1,
        settings=QUIET | GREEK,
    )
    before = metrics_of(tmp_path / "next")
    best = ModelHeader.read(tmp_path / "run/model").dev_figures
    assert before[0]["dev_loss"] == pytest.approx(best["dev_loss"], rel=1e-3)
    assert weights_of(tmp_path / "next").keys() == weights_of(tmp_path / "run").keys()


def test_mms_trains_only_the_adapter_of_the_corpus_and_its_head(bases, store, tmp_path, capsys):
    earsmith.train(store, tmp_path, model=bases["mms"], max_steps=1, settings=QUIET)
    assert "with its adapter eng" in capsys.readouterr().err
    assert all("adapter_layer" in name or "lm_head" in name for name in last_checkpoint(tmp_path))


def test_a_run_that_only_does_harm_hands_back_what_it_began_from(trained, store, tmp_path, capsys):
    result = earsmith.train(store, tmp_path, init=trained, lr=0.5, max_steps=20, settings=QUIET)
    assert_equal(weights_of(tmp_path), weights_of(trained))
    assert result["dev_wer"] == result["dev_wer_before"] < metrics_of(tmp_path)[-1]["dev_wer"]
    assert "No step did better" in capsys.readouterr().err


def test_init_keeps_the_vocabulary_and_takes_a_lower_rate(trained, corpus, tmp_path):
    settings = QUIET | {"data.replacements": {"w": "ŵ"}}
    earsmith.train(corpus, tmp_path / "tuned", init=trained, max_steps=1, settings=settings)
    earsmith.train(corpus, tmp_path / "scratch", max_steps=1, settings=SMALL | settings)
    old, new = (ModelHeader.read(run / "model").vocabulary for run in (trained, tmp_path / "tuned"))
    assert new["tokens"] == [*old["tokens"], "ŵ"]
    tuned, scratch = (
        steps_of(tmp_path / name)[0]["learning_rate"] for name in ("tuned", "scratch")
    )
    assert tuned < scratch / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": "lora"}, "cannot be trained with --tune lora"),
        ({"tune": "heads"}, "model.tune cannot be 'heads'"),
        ({"model": "ctc", "settings": {"model.layers": 9}}, "the model has 4"),
        ({"model": "ctc", "tune": "head", "settings": {"augment.speed": 0.1}}, "no effect"),
    ],
)
def test_what_cannot_be_tuned_so_is_refused(bases, store, tmp_path, options, message):
    options = options | {"model": bases.get(options.get("model"))}
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.train(store, tmp_path, max_steps=1, **options)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["tdt", "w2v-bert"])
def test_an_onnx_export_writes_the_same_and_int8_is_gated(store, tmp_path, base):
    run, model, clip = tmp_path / "run", tmp_path / "base", voice_like(2, 0)
    if base == "tdt":
        small_parakeet(model, layers=1)
    else:
        small_w2v_bert(model, string.ascii_lowercase, layers=1)
    earsmith.train(store, run, model=str(model), lr=0, max_steps=1, settings=QUIET)
    earsmith.export(run, tmp_path / "onnx")
    expected = earsmith.load(run).transcribe(clip)["text"]
    assert earsmith.load(tmp_path / "onnx").transcribe(clip)["text"] == expected != ""
    if base == "tdt":
        result = earsmith.export(run, tmp_path / "int8", int8=True, max_loss=100)
        assert result["int8"]["clips"] == 7
        sizes = [(tmp_path / name / "model.onnx").stat().st_size for name in ("int8", "onnx")]
        assert sizes[0] < sizes[1]
