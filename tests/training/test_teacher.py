"""`--teacher`."""

import shutil
import time

import pytest
import torch
from small_encoders import small_mms, small_parakeet
from small_whisper import small_whisper
from support import SMALL, PauseAt, as_flags, digest_of, run_cli, steps_of

import earsmith
from earsmith.families.model import SpeechModel
from earsmith.models import conformer
from earsmith.training.initial_weights import load_teacher


@pytest.fixture
def heard(monkeypatch):
    """The length of each clip that a teacher has heard."""
    lengths, activations = [], SpeechModel.teacher_activations

    def counted(model, audio):
        lengths.append(len(audio))
        return activations(model, audio)

    monkeypatch.setattr(SpeechModel, "teacher_activations", counted)
    return lengths


def test_a_student_comes_to_imitate_its_teacher_which_hears_each_clip_once(
    store, trained, heard, tmp_path, monkeypatch
):
    losses, loss = [], conformer.imitation_loss

    def recorded(student, targets, samples_at, valid):
        found = loss(student, targets, samples_at, valid)
        losses.append(found.item() / int(valid.sum()))
        return found

    monkeypatch.setattr(conformer, "imitation_loss", recorded)
    earsmith.train(store, run := tmp_path / "run", teacher=trained, max_steps=200, settings=SMALL)
    assert len(heard) == 60 and not (run / "cache").exists()
    assert losses[0] > 0.8 and sum(losses[-10:]) / 10 < 0.6

    earsmith.export(run, tmp_path / "onnx")
    card = (tmp_path / "onnx/README.md").read_text()
    assert f"| distilled from | {trained.name} |" in card and str(trained.parent) not in card


def test_a_run_continues_bit_for_bit_when_its_cache_is_damaged_and_its_teacher_has_moved(
    store, own_run, heard, tmp_path
):
    def train(name, teacher, **more):
        earsmith.train(store, tmp_path / name, teacher=teacher, epochs=3, settings=SMALL, **more)
        return tmp_path / name

    whole = train("whole", own_run)
    paused = train("paused", own_run, callbacks=PauseAt(len(steps_of(whole)) // 2))
    with (paused / "cache/teacher").open("r+b") as cache:
        cache.write(b"\1" * 100)
    heard.clear()
    assert digest_of(train("paused", own_run.rename(tmp_path / "moved"))) == digest_of(whole)
    assert len(heard) == 1


def test_the_teachers_time_is_not_the_runs(store, trained, tmp_path, monkeypatch):
    now, activations, spent = time.monotonic, SpeechModel.teacher_activations, []

    def for_an_hour(model, audio):
        spent.append(3_600)
        return activations(model, audio)

    monkeypatch.setattr(SpeechModel, "teacher_activations", for_an_hour)
    monkeypatch.setattr(time, "monotonic", lambda: now() + sum(spent))
    done = earsmith.train(store, tmp_path / "run", teacher=trained, max_steps=3, settings=SMALL)
    assert spent and done["elapsed_seconds"] < 3_600

    spent.clear()
    trial = earsmith.train(
        store, tmp_path / "trial", teacher=trained, epochs=1, trial=True, settings=SMALL
    )
    assert len(spent) == 1 and 20 < trial["teacher_hours"] <= trial["hours"] < 200
    assert "is the teacher's" in trial["summary"]


@pytest.mark.slow
def test_two_ranks_share_the_pass_and_take_the_steps_of_one(store, trained, tmp_path):
    flags = "--teacher", trained, "--epochs", 2, *as_flags(SMALL)
    norms = []
    for procs in (1, 2):
        run_cli("train", store, "-o", run := tmp_path / str(procs), "--procs", procs, *flags)
        norms.append([line["gradient_norm"] for line in steps_of(run)])
    assert norms[1] == pytest.approx(norms[0], rel=0.02)


@pytest.mark.parametrize("build", [small_parakeet, small_mms, small_whisper])
def test_each_kind_of_pretrained_model_gives_activations_that_span_the_clip(build, tmp_path):
    build(tmp_path / "model")
    model = load_teacher(str(tmp_path / "model"))
    for samples in (100, 48_000):
        activations = model.teacher_activations(torch.randn(samples))
        assert activations.dim() == 2 and activations.isfinite().all()
        assert 0 < len(activations) == pytest.approx(samples / model.frame_samples, abs=2)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"teacher": "nowhere"}, "nowhere"),
        ({"model": "jasper-5x3"}, "only a Conformer preset can"),
        ({"model": "auto"}, "Leave out --model auto"),
        ({"settings": {"augment.shift_seconds": 0.1}}, "would move the audio"),
        ({"teacher": None, "settings": {"model.teacher_weight": 7}}, "there is no teacher"),
    ],
)
def test_what_cannot_be_taught_is_refused_and_leaves_no_run(store, trained, tmp_path, given, cause):
    with pytest.raises(earsmith.UserError, match=cause):
        earsmith.train(store, tmp_path / "run", max_steps=1, **{"teacher": trained} | given)
    assert not (tmp_path / "run").exists()


def test_a_teacher_with_damaged_weights_is_refused_before_the_first_step(store, trained, tmp_path):
    teacher = shutil.copytree(trained / "model", tmp_path / "teacher")
    (teacher / "model.safetensors").write_bytes(b"")
    with pytest.raises(earsmith.UserError, match=r"--teacher .* cannot be loaded"):
        earsmith.train(store, tmp_path / "run", teacher=teacher, max_steps=1, settings=SMALL)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("teacher", "place"), [("openai/whisper-base", ""), ("big", "/mnt/earsmith/")]
)
def test_a_pod_finds_its_teacher_on_the_hub_or_on_the_volume(tmp_path, teacher, place):
    planned = earsmith.train("store", tmp_path, teacher=teacher, on="kubeflow", dry_run=True)
    assert f"--set=model.teacher={place}{teacher}\n" in planned["script"]
