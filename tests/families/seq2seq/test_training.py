import json
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file
from small_whisper import QUIET, small_whisper
from support import (
    PauseAt,
    as_flags,
    metrics_of,
    rows_of,
    run_cli,
    steps_of,
    torchrun,
    write_clip,
)

import earsmith

SPLITS = {"dev": "dev", "test": "test"}
TWO_WINDOWS = QUIET | {"batch.seconds": 60, "augment.speed": 0.1, "model.dropout": 0.1}


def header_of(run):
    return json.loads((run / "model/model.json").read_text())


def vocabulary_of(run):
    return header_of(run)["vocabulary"]


@pytest.fixture(scope="module")
def tuned(base, store, tmp_path_factory):
    run = tmp_path_factory.mktemp("tuned")
    earsmith.train(store, run, model=str(base), max_steps=6, settings=TWO_WINDOWS)
    return run


def test_a_paused_run_ends_as_an_unbroken_one_without_its_base(tuned, base, store, tmp_path):
    copy, run = shutil.copytree(base, tmp_path / "base"), tmp_path / "run"
    given = {"model": str(copy), "max_steps": 6, "settings": TWO_WINDOWS}
    assert earsmith.train(store, run, callbacks=PauseAt(2), **given)["state"] == "paused"
    shutil.rmtree(copy)
    earsmith.train(store, run, settings=QUIET)
    weights = "model/model.safetensors"
    assert (run / weights).read_bytes() == (tuned / weights).read_bytes()
    assert steps_of(run)[-1]["epoch"] > 1
    assert max(line["audio_seconds"] for line in steps_of(run)) == pytest.approx(59, abs=1)


@pytest.mark.slow
def test_two_ranks_take_the_steps_of_one(base, store, tmp_path):
    settings = TWO_WINDOWS | {"model.dropout": 0.0, "model.gradient_checkpointing": True}
    earsmith.train(store, tmp_path / "one", model=str(base), max_steps=4, settings=settings)
    flags = ["--model", base, "--max-steps", 4, *as_flags(settings)]
    run_cli("train", store, "-o", tmp_path / "two", *flags, launcher=torchrun(2))
    one, two = (
        [line.get("loss") or line["dev_loss"] for line in metrics_of(tmp_path / name)]
        for name in ("one", "two")
    )
    assert two == pytest.approx(one, rel=1e-4)


def test_default_settings_train_and_another_run_starts_from_the_result(tuned, store, tmp_path):
    settings = {"optimizer.learning_rate": 0}
    result = earsmith.train(store, tmp_path, init=tuned, max_steps=1, settings=settings)
    old, new = (load_file(run / "model/model.safetensors") for run in (tuned, tmp_path))
    assert all(torch.equal(old[name], new[name]) for name in old)
    assert (result["dev_clips"] < 7, (tmp_path / "report.html").exists()) == (True, True)
    options = [header_of(run)["options"] for run in (tuned, tmp_path)]
    assert [one["dropout"] for one in options] == [0.1, 0], "a recipe is not inherited"


def test_long_clips_are_listed_and_a_new_language_borrows_a_token(base, tmp_path, capsys):
    texts = {"short": "Muraho (neza).", "slow": "Buhoro", "wordy": "é" * 230, "other": "Yego!"}
    texts |= {"dev": "Oya", "test": "Bite"}
    for name, seconds in zip(texts, (2, 30.5, 29, 1, 1, 1), strict=True):
        write_clip(tmp_path / f"corpus/{name}.wav", seconds)
    lines = [f"{name}.wav\t{text}\t{SPLITS.get(name, 'train')}" for name, text in texts.items()]
    (tmp_path / "corpus/clips.tsv").write_text("\n".join(["path\ttext\tsplit", *lines]))
    run, given = tmp_path / "run", {"model": str(base), "language": "rw", "settings": QUIET}
    earsmith.train(tmp_path / "corpus/clips.tsv", run, max_steps=1, **given)
    assert {row["path"]: row["detail"] for row in rows_of(run / "left-out.tsv")} == {
        "slow.wav": "30.50 s, and Whisper hears 30 s",
        "wordy.wav": "its text takes 461 tokens, and Whisper has room for 441",
    }
    saved = vocabulary_of(run)
    assert f"Whisper lacks rw, so it takes the nearest token, {saved['language']}" in (
        capsys.readouterr().err
    )
    assert {"(", "#"} & {saved["tokens"][row] for row in saved["suppressed"]} == {"#"}
    assert earsmith.load(run, language="rw").tokenizer.language == saved["language"]


def test_transformers_loads_the_export_with_no_stale_setting(tuned, tmp_path):
    result = earsmith.export(tuned, tmp_path / "out", format="transformers")
    assert [(one["joined"], one["before"] - one["after"]) for one in result["gate"]] == [
        (False, 0),
        (True, 0),
    ]
    files = [(tmp_path / "out" / name).read_text() for name in result["files"] if "config" in name]
    assert not any("forced_decoder_ids" in text for text in files)
    settings = transformers.GenerationConfig.from_pretrained(tmp_path / "out")
    assert (settings.language, settings.task) == ("en", "transcribe")
    exported = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    tokens = vocabulary_of(tuned)["tokens"]
    assert exported.convert_ids_to_tokens(range(len(tokens))) == tokens


def test_an_export_that_costs_too_much_is_not_kept(tuned, tmp_path):
    with pytest.raises(earsmith.UserError, match="The export is not kept"):
        earsmith.export(tuned, tmp_path / "out", format="transformers", max_loss=-1)
    with pytest.raises(earsmith.UserError, match="--format ctranslate2"):
        earsmith.export(tuned, tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_a_published_run_loads_and_names_its_language_token(tuned, tmp_path):
    earsmith.publish(tuned, tmp_path / "out", licence="mit", score=False)
    assert "language token `en`" in (tmp_path / "out/README.md").read_text()
    assert earsmith.load(tmp_path / "out").tokenizer.language == "en"


def test_an_english_only_model_takes_no_language_token(store, tmp_path):
    small_whisper(base := tmp_path / "base")
    settings = json.loads((path := base / "generation_config.json").read_text())
    path.write_text(json.dumps(settings | {"is_multilingual": False}))
    earsmith.train(store, tmp_path / "run", model=str(base), max_steps=1, settings=QUIET)
    tokenizer = earsmith.load(tmp_path / "run", language="en").tokenizer
    prompt = [tokenizer.tokens[row] for row in tokenizer.prompt(tokenizer.language)]
    assert prompt == ["<|startoftranscript|>", "<|notimestamps|>"]
