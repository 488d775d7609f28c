import json

import pytest
import torch
from safetensors.torch import load_file
from support import SMALL, as_flags, metrics_of, run_cli, steps_of, torchrun

import earsmith


def test_one_step_gives_the_same_gradient_on_1_2_and_3_ranks(store, tmp_path):
    """After one step without clipping, SGD's momentum is the gradient."""
    settings = SMALL | {
        "optimizer.name": "sgd",
        "optimizer.clip_norm": 0,
        "optimizer.weight_decay": 0,
    }
    gradients = []
    for procs in (1, 2, 3):
        micro = {"execution.micro_batch_seconds": 100 if procs == 1 else 4}
        earsmith.train(
            store, run := tmp_path / str(procs), max_steps=1, procs=procs, settings=settings | micro
        )
        tensors = load_file(next((run / "checkpoints").iterdir()))
        gradients.append(
            torch.cat([t.flatten() for name, t in tensors.items() if "momentum" in name])
        )
        assert steps_of(run)[0]["ranks"] == procs
        assert metrics_of(run)[-1]["dev_clips"] == 7
    assert gradients[0].norm() > 0.1
    for other in gradients[1:]:
        assert (other - gradients[0]).norm() <= 1e-5 * gradients[0].norm()


@pytest.mark.slow
def test_two_clips_on_three_ranks_under_torchrun(store, tmp_path):
    arguments = ["train", store, "-o", tmp_path, "--limit", 4, "--epochs", 3, "--json"]
    done = run_cli(*arguments, *as_flags(SMALL), launcher=torchrun(3))
    assert json.loads(done.stdout)["state"] == "finished"
    assert [line["clips"] for line in steps_of(tmp_path)] == [2, 2, 2]
    assert "too few to feed 3 ranks" in done.stderr


def test_each_clip_is_trained_on_once_an_epoch(store, tmp_path):
    earsmith.train(store, tmp_path, epochs=2, settings=SMALL | {"augment.speed": 0})
    hours = earsmith.inspect(store)["splits"]["train"]["hours"]
    for epoch in (1, 2):
        lines = [line for line in steps_of(tmp_path) if line["epoch"] == epoch]
        assert sum(line["clips"] for line in lines) == 60
        assert sum(line["audio_seconds"] for line in lines) == pytest.approx(hours * 3600)
