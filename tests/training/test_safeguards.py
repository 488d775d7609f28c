import json
import math
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.torch import load_file
from support import (
    SMALL,
    metrics_of,
    replace_index,
    rows_of,
    state_of,
    steps_of,
    write_clip,
    write_files,
)

import earsmith
from earsmith.models.tensors import read_tensors, write_tensors
from earsmith.planning.epoch import join_pairs, plan_epoch
from earsmith.runs.folder import Run
from earsmith.settings.run import Settings
from earsmith.store.reader import Store
from earsmith.training.callbacks.evaluation import record_score
from earsmith.training.callbacks.reporting import loss_keeps_rising
from earsmith.training.checkpoint_files import step_file
from earsmith.training.forecast import OVERHEAD, forecast_run
from earsmith.training.plan_run import read_plan
from earsmith.training.progress import Progress

QUIET = {
    "batch.seconds": 12,
    "execution.tensorboard": False,
    "execution.threads": 1,
    "evaluation.report": False,
}


@pytest.mark.parametrize(
    ("speed", "left_out"), [(0, ["five", "long"]), (0.1, ["five", "six", "long"])]
)
def test_clips_that_cannot_align_or_are_too_long_are_listed_before_step_1(
    tmp_path, speed, left_out
):
    lengths = {"five": 0.39, "six": 0.41, "fine": 1, "long": 600}
    files = {"train.csv": "path,text\n" + "".join(f"{name}.wav,hello\n" for name in lengths)}
    corpus = write_files(
        tmp_path / "c", files | dict.fromkeys(["dev.csv", "test.csv"], "path,text\nx,y\n")
    )
    for name, seconds in lengths.items():
        write_clip(corpus / f"{name}.wav", seconds)
    settings = SMALL | {"text.vocabulary": "characters", "model.stride": 8, "augment.speed": speed}
    earsmith.train(corpus, run := tmp_path / "run", epochs=20, settings=settings)
    assert [row["path"] for row in rows_of(run / "left-out.tsv")] == [
        f"{name}.wav" for name in left_out
    ]
    assert all(
        math.isfinite(line["loss"]) and line["clips"] == 4 - len(left_out) for line in steps_of(run)
    )


def test_a_non_finite_step_is_skipped_on_all_ranks_with_its_clips_named(
    store, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("FAULT", "nan:3:1")
    settings = QUIET | {"checkpoint.every_steps": 1, "checkpoint.keep": 9}
    earsmith.train(store, tmp_path, model="networks:Plain", max_steps=5, procs=2, settings=settings)
    lines = steps_of(tmp_path)
    assert [line["loss"] is None for line in lines] == [False, False, True, False, False]
    assert 0 < len(lines[2]["skipped_clips"]) < lines[2]["clips"]
    assert lines[2]["skipped_clips"][0] in capfd.readouterr().err
    last = load_file(step_file(tmp_path / "checkpoints", 5))
    assert all(tensor.isfinite().all() for tensor in last.values())
    assert last["optimizer/head.weight/step"] == 4


def test_many_non_finite_steps_stop_the_run_with_advice(store, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "nans:3:0")
    with pytest.raises(earsmith.UserError, match=r"10 steps in a row.*learning_rate"):
        earsmith.train(store, tmp_path, model="networks:Plain", max_steps=99, settings=QUIET)
    assert state_of(tmp_path)["state"] == "failed"


@pytest.mark.parametrize("from_step", [1, 3])
def test_running_out_of_memory_splits_the_micro_batch_and_changes_no_loss(
    store, tmp_path, monkeypatch, capsys, from_step
):
    options = {"model": "networks:Unnormed", "max_steps": 6, "settings": QUIET}
    earsmith.train(store, tmp_path / "roomy", **options)
    capsys.readouterr()
    monkeypatch.setenv("FAULT", f"full:{from_step}:2")
    earsmith.train(store, tmp_path / "tight", **options)
    output = capsys.readouterr().err
    assert (output.index("ran out of memory") < output.index("Model:")) == (from_step == 1)
    roomy, tight = (
        [line["loss"] for line in steps_of(tmp_path / run)] for run in ("roomy", "tight")
    )
    assert tight == pytest.approx(roomy, rel=1e-5)


def test_a_clip_that_never_fits_is_named_before_step_1(store, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "full:1:0")
    with pytest.raises(earsmith.UserError, match=r"one clip alone, audio/train"):
        earsmith.train(store, tmp_path, model="networks:Plain", settings=QUIET)
    assert not steps_of(tmp_path)


def test_a_rate_of_zero_is_warned_of_and_stops_early(store, tmp_path, capsys):
    settings = SMALL | {
        "optimizer.learning_rate": 0,
        "length.patience": 3,
        "evaluation.every_steps": 10,
    }
    result = earsmith.train(store, tmp_path, max_steps=100, settings=settings)
    assert "ended before the model began to write" in capsys.readouterr().err
    assert (result["reason"], result["step"]) == ("early stopping", 44)


def test_patience_counts_evaluations_and_a_rising_loss_is_noticed():
    progress, counts, rising = Progress(), [], []
    errors = [1, 1, 0.5, 0.5, 0.6, 0.4, 0.5, 0.5, 0.5]
    for error, loss in zip(errors, [5, 4, 2, 1, 1.1, 1.4, 1.5, 1.6, 1.7], strict=True):
        record_score(progress, {"error": error, "loss": loss, "figures": {}}, 2)
        counts.append(progress.since_better)
        rising.append(loss_keeps_rising(progress))
    assert counts == [0, 0, 0, 1, 2, 0, 1, 2, 3]
    assert rising == [False] * 8 + [True]  # Not while the error still falls.
    assert [(best["error"], best["loss"]) for best in progress.best] == [(0.4, 1.4), (0.5, 1)]


def test_the_model_is_the_mean_of_the_best_or_else_the_best(trained, store):
    training = json.loads((trained / "model/model.json").read_text())["training"]
    evaluations = [line for line in metrics_of(trained) if "dev_wer" in line]
    assert len(evaluations[-1]["averaged_steps"]) == 5
    assert training["dev_wer"] == min(line["dev_wer"] for line in evaluations)
    assert earsmith.evaluate(trained, store, split="dev")["wer"] == training["dev_wer"]
    kept = [
        load_file(step_file(trained / "best", step))["head.weight"] for step in training["steps"]
    ]
    np.testing.assert_allclose(
        load_file(trained / "model/model.safetensors")["head.weight"],
        sum(kept) / len(kept),
        atol=1e-6,
    )


def test_a_trial_forecasts_and_keeps_nothing(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("earsmith.training.loop.TRIAL_SECONDS", 0)
    monkeypatch.setattr("earsmith.training.corpus.TRIAL_CLIPS", 30)
    found = earsmith.train(
        corpus, tmp_path / "run", trial=True, epochs=5000, time_limit="5s", settings=SMALL
    )
    assert not list(tmp_path.iterdir())
    assert found["hours_an_epoch"] * 3600 * found["audio_seconds_a_second"] == pytest.approx(
        100, rel=0.3
    )
    assert found["jobs"] == pytest.approx(found["hours"] * 3600 / 5, rel=0.05)
    assert "hours an epoch" in found["summary"]


def test_forty_hours_an_epoch_is_hopeless_and_a_preset_is_named():
    settings = Settings(length={"epochs": 50}, execution={"time_limit": "24h"})
    forecast = partial(forecast_run, settings, epoch_audio_seconds=360_000, step_audio_seconds=400)
    found = forecast(throughput=2.5, parameters=107_000_000)
    assert (found["hopeless"], found["preset_that_fits"]) == (True, "conformer-small")
    assert not forecast(throughput=250, parameters=1_000_000)["hopeless"]


@pytest.mark.parametrize(
    ("length", "fraction_left", "epochs", "hours"),
    [
        ({"epochs": 11}, 1, 11, 2),
        ({"epochs": 11}, 10.5 / 11, 11, 1.5),
        ({"budget": "2h"}, 1, 11, 2),
        ({"budget": "30m"}, 1, 0.5, 0.5),
    ],
)
def test_a_forecast_counts_the_cached_epochs_as_shorter(length, fraction_left, epochs, hours):
    found = forecast_run(
        Settings(length=length),
        throughput=OVERHEAD,
        epoch_audio_seconds=3600,
        step_audio_seconds=30,
        parameters=1,
        fraction_left=fraction_left,
        later_share=0.1,
    )
    assert (found["epochs"], found["hours"]) == pytest.approx((epochs, hours))


@pytest.mark.parametrize("cache_bytes", [0, 1e9])
def test_a_forecast_expects_no_second_decoding_of_cached_audio(
    store, tmp_path, monkeypatch, cache_bytes
):
    shares = []

    def recorded(settings, **given):
        shares.append(given["later_share"])
        return forecast_run(settings, **given)

    monkeypatch.setattr("earsmith.training.forecast.forecast_run", recorded)
    monkeypatch.setattr("earsmith.training.audio_cache.MOST_BYTES", cache_bytes)
    monkeypatch.setattr("earsmith.training.loader.AHEAD_EXAMPLES", 1)
    earsmith.train(store, tmp_path / "run", max_steps=6, settings=SMALL | {"batch.seconds": 6})
    assert [share < 1 for share in shares] == [cache_bytes > 0]


def test_a_resume_on_the_last_step_of_a_million_clips_reads_no_earlier_audio(
    store, tmp_path, monkeypatch
):
    large, run = shutil.copytree(store, tmp_path / "large"), Run(tmp_path / "run")
    index = pq.read_table(large / "index.parquet")
    replace_index(large, index.take(pa.array(np.arange(1_250_000) % len(index))))
    earsmith.train(
        large,
        run.path,
        max_steps=1,
        settings=SMALL | {"evaluation.every_steps": 99, "augment.join": 0.8},
    )
    plan = read_plan(run, Store(large))
    assert (len(plan.train), plan.dev.seconds) == (
        pytest.approx(1e6, abs=99),
        pytest.approx(300, abs=5),
    )
    join = partial(join_pairs, chance=0.8)
    steps = len(plan_epoch(plan.train.samples, 12, plan.settings.augment.speed, 0, 0, join))
    tensors, facts = read_tensors(step_file(run.checkpoints, 1))
    facts["progress"]["step_in_epoch"] = steps - 1
    write_tensors(step_file(run.checkpoints, 1), tensors, facts)

    read, audio = [], Store.audio
    monkeypatch.setattr(Store, "audio", lambda self, row: read.append(row) or audio(self, row))
    earsmith.train(large, run.path, max_steps=3)
    assert [line["epoch"] for line in steps_of(run.path)] == [1, 1, 2]
    assert len(set(read) - set(plan.dev.rows)) < 150


def test_a_language_may_be_named_late_only_if_it_changes_no_text(corpus, tmp_path):
    earsmith.prepare(corpus, store := tmp_path / "store", limit=9)
    earsmith.train(store, tmp_path / "run", language="en", max_steps=1, settings=SMALL)
    assert (
        json.loads((tmp_path / "run/model/model.json").read_text())["normaliser"]["language"]
        == "en"
    )
    with pytest.raises(earsmith.UserError, match="prepare the corpus again"):
        earsmith.train(store, tmp_path / "other", language="tr")
