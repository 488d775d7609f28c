"""A run whose best weights or model are damaged falls back to the next whole ones."""

import json
import shutil

import pytest
from shipping import flip_bit
from support import SMALL, digest_of, metrics_of

import earsmith
from earsmith.runs.model import ModelHeader
from earsmith.training.checkpoint_files import step_file

SETTINGS = SMALL | {"evaluation.every_steps": 2, "evaluation.average": 3}


def figures_by_step(run):
    lines = (line for line in metrics_of(run) if "dev_wer" in line and "averaged_steps" not in line)
    return {line["step"]: {k: v for k, v in line.items() if k.startswith("dev_")} for line in lines}


class DamageAtEnd(earsmith.Callback):
    def __init__(self, run, steps):
        self.run, self.steps = run, steps

    def on_checkpoint(self, event):
        for step in self.steps:
            flip_bit(step_file(self.run / "best", step), -1)


def test_the_mean_leaves_out_damaged_weights(store, tmp_path, capsys):
    callbacks = [DamageAtEnd(tmp_path, [4, 6])]
    earsmith.train(
        store,
        tmp_path,
        max_steps=8,
        settings=SETTINGS | {"evaluation.average": 4},
        callbacks=callbacks,
    )
    assert metrics_of(tmp_path)[-1]["averaged_steps"] == [2, 8]
    assert capsys.readouterr().err.count("falls back to the next whole weights") == 2
    assert earsmith.load(tmp_path)


@pytest.mark.parametrize(("damaged", "delivered"), [([2], 4), ([2, 4], 6)])
def test_damaged_best_weights_give_way_to_the_next_with_their_own_figures(
    store, tmp_path, monkeypatch, damaged, delivered
):
    monkeypatch.setattr("earsmith.training.callbacks.evaluation._sort_key", lambda one: one["step"])
    settings, callbacks = SETTINGS | {"evaluation.average": 2}, [DamageAtEnd(tmp_path, damaged)]
    result = earsmith.train(store, tmp_path, max_steps=6, settings=settings, callbacks=callbacks)
    header = ModelHeader.read(tmp_path / "model")
    assert (header.steps, header.dev_figures) == ([delivered], figures_by_step(tmp_path)[delivered])
    assert result["dev_loss"] == header.dev_figures["dev_loss"]
    assert earsmith.load(tmp_path)


@pytest.mark.parametrize("name", ["model.safetensors", "model.json", ""])
def test_training_a_finished_run_again_restores_its_model(trained, own_run, store, name, capsys):
    flip_bit(own_run / "model" / name, -9) if name else shutil.rmtree(own_run / "model")
    result = earsmith.train(store, own_run, max_steps=3, settings={"execution.threads": 1})
    assert (result["state"], result["step"]) == ("finished", 500)
    assert "is damaged" in capsys.readouterr().err
    assert digest_of(own_run) == digest_of(trained)
    assert ModelHeader.read(own_run / "model").steps == ModelHeader.read(trained / "model").steps


def test_only_a_newer_format_keeps_a_model_from_being_restored(trained, own_run, store):
    run = own_run.rename(own_run.with_name("Upgrade"))
    header = run / "model/model.json"
    sound = header.read_text()
    header.write_text(newer := json.dumps(json.loads(sound) | {"version": 99}))
    with pytest.raises(earsmith.UserError, match="Upgrade earsmith"):
        earsmith.train(store, run)
    assert header.read_text() == newer
    header.write_text(sound[:-20])
    earsmith.train(store, run, settings={"execution.threads": 1})
    assert digest_of(run) == digest_of(trained)


def test_without_a_checkpoint_the_best_whole_file_becomes_the_model(own_run, store):
    shutil.rmtree(own_run / "checkpoints")
    figures = figures_by_step(own_run)
    first, second, *_ = sorted(
        figures, key=lambda s: (figures[s]["dev_wer"], figures[s]["dev_loss"])
    )
    flip_bit(own_run / "model/model.safetensors", -1)
    flip_bit(step_file(own_run / "best", first), -1)
    assert earsmith.train(store, own_run)["dev_loss"] == figures[second]["dev_loss"]
    assert (own_run / "model/model.safetensors").samefile(step_file(own_run / "best", second))
    shutil.rmtree(own_run / "best")
    flip_bit(own_run / "model/model.safetensors", -1)
    with pytest.raises(earsmith.UserError, match="cannot be made again"):
        earsmith.train(store, own_run)
