import shlex

import pytest
import yaml
from support import write_clip

import earsmith
from earsmith.cli import _build_app
from earsmith.launch.stops import stop_requests

AWKWARD = "-a b'c\"$(touch ran)`touch ran`;$HOME.wav"


def request_of(arguments, monkeypatch):
    """What the command line would ask of `label` with these arguments."""
    asked = {}

    def label(model, audio, output, **options):
        asked.update(options, model=model, audio=audio, output=output)
        return {"state": "dry-run", "script": ""}

    monkeypatch.setattr(earsmith, "label", label)
    with stop_requests():  # Or the command would leave this process deaf to signals.
        _build_app("label")(arguments, standalone_mode=False)
    return {name: value for name, value in asked.items() if value not in (None, False)}


@pytest.mark.parametrize("scheduler", ["slurm", "openpbs", "torque"])
def test_a_node_is_given_the_same_request(trained, store, tmp_path, monkeypatch, scheduler):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.wav").rename(AWKWARD)
    options = {
        "second_model": "openai/whisper-tiny",
        "dev": str(store),
        "language": "de",
        "min_confidence": 0.5,
        "procs": 3,
        "device": "cpu",
    }
    resources = {"on": scheduler, "nodes": 2, "time_limit": "1h", "dry_run": True}
    script = earsmith.label(trained, AWKWARD, "-out $x", **options, **resources)["script"]
    assert not (tmp_path / "-out $x").exists()
    assert "export HF_HUB_OFFLINE=1" in script
    command = next(line for line in script.splitlines() if line.startswith("  label "))
    places = {"model": str(trained), "audio": [AWKWARD], "output": "-out $x"}
    asked = request_of(shlex.split(command.removesuffix(")")), monkeypatch)
    assert asked == options | places | {"time_limit": "3600.0"}


def test_a_pods_paths_start_from_the_volume(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"dev": "stores/de", "on": "kubeflow", "dry_run": True}
    script = earsmith.label("openai/whisper-tiny", ["radio", "/in/image"], "out", **options)[
        "script"
    ]
    trainer = yaml.safe_load(script)["spec"]["trainer"]
    assert request_of(trainer["args"], monkeypatch) == {
        "model": "openai/whisper-tiny",
        "audio": ["/mnt/earsmith/radio", "/in/image"],
        "output": "/mnt/earsmith/out",
        "dev": "/mnt/earsmith/stores/de",
        "device": "auto",
    }
    needs = next(one["value"] for one in trainer["env"] if one["name"] == "EARSMITH_NEEDS")
    assert "faster-whisper" in needs


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"audio": "absent.wav"}, "neither a file nor a folder"),
        ({"audio": "empty"}, "holds no audio files"),
        ({"model": "empty"}, "is not a run or a saved model"),
        ({"second_model": "absent"}, "absent does not exist"),
        ({"dev": "absent"}, "Give --dev a store"),
        ({"volume": "data"}, "only Kubeflow"),
        ({"on": None, "nodes": 2}, "Add --on"),
    ],
)
def test_a_fault_is_named_before_the_queue(trained, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.wav")
    (tmp_path / "empty").mkdir()
    sound = {"model": trained, "audio": "clip.wav", "output": "out", "on": "slurm"}
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.label(**sound | changes)
    assert not (tmp_path / "out").exists()


def test_damaged_weights_are_named_before_the_queue(own_run, tmp_path):
    (own_run / "model/model.safetensors").write_bytes(b"cut")
    with pytest.raises(earsmith.UserError, match="is damaged"):
        earsmith.label(own_run, write_clip(tmp_path / "clip.wav"), tmp_path / "out", on="slurm")
