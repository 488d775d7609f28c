import json
import os
import random
import shlex
import shutil
import signal
import time

import pytest
from safetensors.torch import load_file
from support import (
    SMALL,
    PauseAt,
    as_flags,
    contents_of,
    metrics_of,
    run_cli,
    start_cli,
    state_of,
    steps_of,
    wait_until,
)

import earsmith

NOISY = SMALL | {"model.dropout": 0.1, "model.layerdrop": 0.2, "evaluation.every_steps": 7}


def history(run):
    timed = ("job", "seconds", "wait_seconds", "elapsed_seconds")
    return [{key: line[key] for key in line.keys() - timed} for line in metrics_of(run)]


def assert_same_run(one, other):
    assert history(one) == history(other)
    last = max((one / "checkpoints").iterdir()).name

    ours, theirs = (load_file(run / "checkpoints" / last) for run in (one, other))
    assert all((ours[name] == theirs[name]).all() for name in theirs)
    assert (one / "model/model.safetensors").read_bytes() == (
        other / "model/model.safetensors"
    ).read_bytes()


def train_until(step, *arguments, **options):
    result = earsmith.train(*arguments, **options, callbacks=[PauseAt(step)])
    assert (result["state"], result["step"]) == ("paused", step)


@pytest.mark.parametrize(
    "settings",
    [
        NOISY,
        NOISY | {"execution.precision": "fp16", "model.channels": 4},
        {
            "model.name": "jasper-tiny",
            "model.dropout": 0.1,
            "batch.seconds": 12,
            "execution.threads": 1,
        },
    ],
    ids=["conformer", "fp16", "jasper"],
)
def test_a_paused_and_moved_run_ends_bit_for_bit_as_an_unbroken_one(store, tmp_path, settings):
    earsmith.train(store, tmp_path / "whole", epochs=2, settings=settings)
    epoch_end = max(line["step"] for line in steps_of(tmp_path / "whole") if line["epoch"] == 1)
    for step in (3, epoch_end, 14):
        train_until(step, store, tmp_path / "run", epochs=2, settings=settings)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    earsmith.train(shutil.copytree(store, tmp_path / "store"), moved, epochs=2, settings=settings)
    assert_same_run(moved, tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(("procs", "kills"), [(1, 4), (2, 3)])
def test_killed_at_random_moments_it_ends_bit_for_bit_the_same(store, tmp_path, procs, kills):
    flags = [
        "--max-steps",
        25 * kills,
        "--procs",
        procs,
        *as_flags(NOISY | {"checkpoint.every_steps": 3}),
    ]
    run, chance, during_a_save = tmp_path / "run", random.Random(0), 0
    run_cli("train", store, "-o", tmp_path / "whole", *flags)
    for job in range(1, kills + 1):
        process = start_cli("train", store, "-o", run, *flags)
        goal = len(steps_of(run)) + chance.randint(1, 8)
        wait_until(lambda: (s := steps_of(run)) and s[-1]["job"] == job and len(s) >= goal, process)  # noqa: B023
        while job % 2 and not list(run.glob("checkpoints/.*")) and process.poll() is None:
            pass
        time.sleep(0 if job % 2 else chance.uniform(0, 0.03))
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        during_a_save += bool(list(run.glob("checkpoints/.*")))
    run_cli("train", store, "-o", run, *flags)
    assert during_a_save
    assert_same_run(run, tmp_path / "whole")
    assert len(list((run / "checkpoints").iterdir())) == 2


@pytest.mark.slow
def test_it_continues_on_other_numbers_of_ranks(store, tmp_path):
    settings = SMALL | {"schedule.decay": 0, "schedule.warmup_steps": 5}
    earsmith.train(store, tmp_path / "whole", max_steps=24, settings=settings)
    for procs, steps in ((2, 8), (1, 16), (3, 24)):
        earsmith.train(store, tmp_path / "run", max_steps=steps, procs=procs, settings=settings)
    ours, theirs = steps_of(tmp_path / "run"), steps_of(tmp_path / "whole")
    assert [(line["ranks"], line["job"]) for line in ours] == [(2, 1)] * 8 + [(1, 2)] * 8 + [
        (3, 3)
    ] * 8
    assert [line["audio_seconds"] for line in ours] == [line["audio_seconds"] for line in theirs]
    assert [line["loss"] for line in ours] == pytest.approx(
        [line["loss"] for line in theirs], abs=1e-4
    )


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(store, tmp_path, damage, capsys):
    settings = NOISY | {"checkpoint.every_steps": 4}
    earsmith.train(store, tmp_path / "whole", max_steps=16, settings=settings)
    train_until(10, store, run := tmp_path / "run", max_steps=16, settings=settings)
    data = (newest := max((run / "checkpoints").iterdir())).read_bytes()
    newest.write_bytes(data[:-9] + (b"" if damage == "cut" else bytes([data[-9] ^ 1]) + data[-8:]))
    earsmith.train(store, run, max_steps=16, settings=settings)
    assert "goes back to step 8" in capsys.readouterr().err
    assert_same_run(run, tmp_path / "whole")


def test_without_a_sound_checkpoint_nothing_is_started_over(store, tmp_path):
    train_until(3, store, tmp_path, max_steps=9, settings=SMALL)
    next((tmp_path / "checkpoints").iterdir()).write_bytes(b"")
    with pytest.raises(earsmith.UserError, match="no sound checkpoint"):
        earsmith.train(store, tmp_path)
    assert len(steps_of(tmp_path)) == 3


def test_an_extended_run_goes_back_to_the_held_rate_and_decays_again(store, tmp_path):
    for steps in (20, 26):
        earsmith.train(store, tmp_path, max_steps=steps, settings=SMALL)
    rates = [line["learning_rate"] for line in steps_of(tmp_path)]
    assert rates[0] < rates[5] == rates[20] == max(rates)
    assert max(rates[19], rates[25]) < 0.4 * max(rates)


def test_a_finished_run_says_so_and_another_recipe_or_corpus_is_refused(
    trained, store, corpus, tmp_path, capsys
):
    before = contents_of(trained)
    assert earsmith.train(store, trained, max_steps=500)["state"] == "finished"
    assert "finished already" in capsys.readouterr().err
    earsmith.prepare(corpus, tmp_path / "other", limit=20)
    for other in (tmp_path / "other", corpus):
        with pytest.raises(earsmith.UserError, match="holds a different run"):
            earsmith.train(other, trained)
    with pytest.raises(earsmith.UserError, match="holds other files"):
        earsmith.train(store, corpus)
    with pytest.raises(earsmith.UserError, match=r"batch\.seconds is 12\.0 there") as refusal:
        earsmith.train(store, trained, settings={"batch.seconds": 9})
    assert contents_of(trained) == before
    command = shlex.split(str(refusal.value).splitlines()[-1])
    run_cli(*command[1:], "--max-steps", 1)
    assert steps_of(f"{trained}-2")[0]["loss"] < steps_of(trained)[0]["loss"] / 3


def test_a_run_with_its_own_store_outlives_its_corpus_moving(corpus, tmp_path):
    train_until(2, corpus, tmp_path / "run", max_steps=6, language="en", settings=SMALL)
    moved = shutil.copytree(corpus, tmp_path / "moved", copy_function=shutil.copy)
    earsmith.train(moved, tmp_path / "run", max_steps=6, language="EN", settings=SMALL)
    assert (state_of(tmp_path / "run")["state"], len(steps_of(tmp_path / "run"))) == ("finished", 6)


def test_a_run_notices_that_its_corpus_has_changed_and_can_go_on_without_it(corpus, tmp_path):
    corpus, run = shutil.copytree(corpus, tmp_path / "corpus"), tmp_path / "run"
    train_until(1, corpus, run, max_steps=2, language="en", settings=SMALL)
    rows = (corpus / "train.jsonl").read_text().splitlines()
    rows[0] = json.dumps(json.loads(rows[0]) | {"speaker": "somebody else"})
    (corpus / "train.jsonl").write_text("\n".join(rows))
    with pytest.raises(earsmith.UserError, match=f"has changed since .* name {run}/data as"):
        earsmith.train(corpus, run)
    assert earsmith.train(run / "data", run)["state"] == "finished"


def test_init_transfers_to_another_alphabet(trained, corpus, tmp_path):
    options = {"language": "en", "max_steps": 1, "settings": {"data.replacements": {"w": "ŵ"}}}
    earsmith.train(corpus, tmp_path, init=trained, **options)
    assert "ŵ" in (tmp_path / "model/model.json").read_text()
    assert steps_of(tmp_path)[0]["loss"] < steps_of(trained)[0]["loss"] / 2
