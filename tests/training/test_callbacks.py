import os
from pathlib import Path

import pytest
from support import SMALL, PauseAt, metrics_of, state_of, steps_of, write_files

import earsmith

SETTINGS = SMALL | {"evaluation.every_steps": 4, "checkpoint.every_steps": 5}


class Recorder(earsmith.Callback):
    def __init__(self):
        self.steps, self.evaluations, self.checkpoints, self.processes = [], [], [], set()

    def on_step(self, event):
        self.steps.append(event)
        self.processes.add(os.getpid())

    def on_evaluation(self, event):
        self.evaluations.append(event)

    def on_checkpoint(self, event):
        self.checkpoints.append((event.step, Path(event.path).is_file()))


@pytest.mark.parametrize("procs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_callers_own_object_hears_each_event_once_across_a_pause(store, tmp_path, procs):
    recorder, options = Recorder(), {"max_steps": 9, "procs": procs, "settings": SETTINGS}
    paused = earsmith.train(store, tmp_path, callbacks=[PauseAt(6), recorder], **options)
    assert (paused["state"], paused["step"], paused["reason"]) == ("paused", 6, "a callback")
    assert earsmith.train(store, tmp_path, callbacks=recorder, **options)["state"] == "finished"

    assert recorder.processes == {os.getpid()}
    assert [event.step for event in recorder.steps] == list(range(1, 10))
    assert [event.loss for event in recorder.steps] == [line["loss"] for line in steps_of(tmp_path)]
    assert recorder.checkpoints == [(5, True), (6, True), (9, True)]
    evaluations = recorder.evaluations
    assert [(event.step, event.averaged_steps) for event in evaluations] == [
        (4, []),
        (8, []),
        (9, []),
        (9, [4, 8, 9]),
    ]
    logged = [line for line in metrics_of(tmp_path) if "dev_loss" in line]
    assert [e.figures["dev_loss"] for e in evaluations] == [line["dev_loss"] for line in logged]
    assert len(evaluations[0].references) == len(evaluations[0].hypotheses) == 7


def test_an_evaluation_or_a_checkpoint_can_pause_the_run_but_not_at_its_end(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr("earsmith.training.checkpoints.BRIEF_WRITE_SECONDS", 60)

    class Impatient(earsmith.Callback):
        def on_evaluation(self, event):
            return True

        def on_checkpoint(self, event):
            return True

    options = {"max_steps": 6, "settings": SETTINGS, "callbacks": [Impatient(), PauseAt(6)]}
    results = [earsmith.train(store, tmp_path, **options) for _ in range(3)]
    ends = [(result["state"], result["step"]) for result in results]
    assert ends == [("paused", 4), ("paused", 5), ("finished", 6)]


def test_dev_is_scored_in_the_spelling_that_the_model_is_trained_on(tmp_path):
    """Swiss French spells 70 another way, but the store's targets are what they are."""
    files = {f"{split}.csv": f"path,text\n{split}.wav,70\n" for split in ("train", "dev", "test")}
    clips = dict.fromkeys(["train.wav", "dev.wav", "test.wav"])
    earsmith.prepare(write_files(tmp_path / "c", files | clips), tmp_path / "store", language="fr")
    options = {"max_steps": 1, "settings": SMALL, "callbacks": (recorder := Recorder())}
    earsmith.train(tmp_path / "store", tmp_path / "run", language="fr-CH", **options)
    assert recorder.evaluations[0].references == ["soixante dix"]


@pytest.mark.parametrize("procs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_callbacks_error_reaches_the_caller_and_the_run_continues(store, tmp_path, procs):
    class Faulty(earsmith.Callback):
        def on_step(self, event):
            if event.step == 7:
                raise ZeroDivisionError("a planted fault")

    with pytest.raises(ZeroDivisionError, match="planted"):
        earsmith.train(
            store, tmp_path, max_steps=9, procs=procs, settings=SETTINGS, callbacks=[Faulty()]
        )
    assert earsmith.status(tmp_path)["state"] == "failed"
    earsmith.train(store, tmp_path)
    assert [line["job"] for line in steps_of(tmp_path)] == [1] * 5 + [2] * 4
    assert state_of(tmp_path)["state"] == "finished"


def test_callbacks_that_cannot_run_are_refused_before_anything_is_written(store, tmp_path):
    with pytest.raises(earsmith.UserError, match="submitted job outlives"):
        earsmith.train(store, tmp_path / "run", on="slurm", callbacks=[Recorder()])
    for wrong in ([Recorder], [print], print):
        with pytest.raises(earsmith.UserError, match=r"subclass of earsmith\.Callback"):
            earsmith.train(store, tmp_path / "run", callbacks=wrong)
    assert not list(tmp_path.iterdir())
