import re

import pytest
from safetensors.torch import load_file
from support import ROOT, run_cli

import earsmith


@pytest.mark.slow
def test_the_documented_class_trains_and_is_imported_only_when_named(store, tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs/own-network.md").read_text(), re.DOTALL)[
        1
    ]
    (tmp_path / "mine.py").write_text(f"open('imported', 'w').close()\n{code}")
    train, named = ["train", store, "-o", "run"], ["--model", "mine:Recurrent"]
    run_cli(*train, *named, "--max-steps", 2, "--set", "model.width=8", cwd=tmp_path)
    (tmp_path / "imported").unlink()
    for command in (
        ["evaluate", "run", store],
        [*train, "--max-steps", 3],
        ["train", store, "-o", "other", "--init", "run"],
        ["train", store, "-o", "other", "--config", "run/config.toml"],
    ):
        assert " ".join(named) in run_cli(*command, status=2, cwd=tmp_path).stderr
    assert not (tmp_path / "imported").exists()
    assert "on 8 clips" in run_cli("evaluate", "run", store, *named, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("nowhere:Net", {}, "cannot be imported"),
        ("pathlib:Path", {}, "no subclass of earsmith.Network"),
        ("networks:Plain", {"model.depth": 3}, "unexpected keyword"),
        ("conformr", {}, "Did you mean conformer"),
        ("conformer", {"model.widht": 3}, "Did you mean model.width"),
        ("keyword-net", {}, "is for classification"),
    ],
)
def test_a_wrong_model_is_named(store, tmp_path, model, settings, message):
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.train(store, tmp_path, model=model, settings=settings)


def test_a_network_that_is_built_in_eval_mode_is_trained_in_train_mode(store, tmp_path):
    settings = {"evaluation.report": False, "execution.tensorboard": False}
    earsmith.train(
        store, tmp_path, model="networks:BuiltForInference", max_steps=1, settings=settings
    )
    assert load_file(tmp_path / "model/model.safetensors")["norm.running_mean"].any()
