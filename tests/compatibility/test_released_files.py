"""Stores, runs, models, exports and language models that the release wrote open whole today."""

import json
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from compatibility.comparing import differences, without_timings
from compatibility.programs import REPEATABLE, SMALL_CONFORMER, command
from compatibility.release_only import train_and_pause
from networks import tiny_pretrained
from safetensors.numpy import load_file
from support import contents_of, metrics_of, steps_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compatibility")]

PAUSE_STEP, LAST_STEP = 5, 12
STOPPED_SETTINGS = REPEATABLE | {
    "batch.seconds": 8,
    "schedule.warmup_steps": 12,
    "evaluation.every_steps": 2,
    "evaluation.average": LAST_STEP,  # The final mean takes in the weights from before the pause.
    "evaluation.report": False,
}
STOPPED_MODELS = {
    "conformer": ("conformer", SMALL_CONFORMER | {"optimizer.learning_rate": 1e-3}),
    "jasper": ("jasper-tiny", {}),
    "wav2vec2": (None, {}),
    "classifier": ("keyword-net", {}),
    "own": ("networks:Plain", {}),
}


@dataclass(frozen=True)
class StoppedRun:
    path: Path
    store: Path
    clips: list[Path]
    model: str
    settings: dict
    network: str | None


@pytest.fixture(scope="module")
def speech_clips(corpora):
    return sorted((corpora["speech"] / "audio").glob("test-*"))[:4]


@pytest.fixture(scope="module")
def keyword_clips(corpora):
    return [min((corpora["keywords"] / word).iterdir()) for word in ("go", "left", "stop", "yes")]


@pytest.fixture(scope="module", params=STOPPED_MODELS)
def stopped(request, release, released_work, speech_clips, keyword_clips, tmp_path_factory):
    """A run that the release paused after two evaluations. Tests work on copies."""
    kind, folder = request.param, tmp_path_factory.mktemp(request.param)
    model, settings = STOPPED_MODELS[kind]
    if kind == "wav2vec2":
        tiny_pretrained(model := folder / "base")
    run = StoppedRun(
        path=folder / "run",
        store=released_work.folder / ("keywords" if kind == "classifier" else "speech"),
        clips=keyword_clips if kind == "classifier" else speech_clips,
        model=str(model),
        settings=STOPPED_SETTINGS | settings,
        network=model if kind == "own" else None,
    )
    options = {"model": run.model, "max_steps": LAST_STEP, "settings": run.settings}
    result = release.call(train_and_pause, run.store, run.path, pause_at_step=PAUSE_STEP, **options)
    assert (result["state"], result["step"]) == ("paused", PAUSE_STEP)
    assert len(list((run.path / "best").iterdir())) == 2
    return run


@pytest.fixture
def copy_of(tmp_path_factory):
    def copy(folder):
        return Path(shutil.copytree(folder, tmp_path_factory.mktemp("copy") / folder.name))

    return copy


@pytest.fixture
def assert_same_hearing(release, today, copy_of):
    """The release on one model and today's code on another give the same transcripts and scores."""

    def check(released_model, todays_model, store, clips, **options):
        released, current = (
            {
                "transcripts": version.transcribe(model, clips, **options),
                "scores": version.evaluate(model, store, **options),
            }
            for version, model in (
                (release, copy_of(released_model)),
                (today, copy_of(todays_model)),
            )
        )
        assert any(transcript["text"] for transcript in released["transcripts"])
        assert differences(released, current) == []

    return check


def weights_of(run):
    return load_file(run / "model" / "model.safetensors")


def assert_same_weights(released_run, todays_run):
    """Over all tensors at once: Adam magnifies rounding in those whose true gradient is zero."""
    released, current = weights_of(released_run), weights_of(todays_run)
    old, new = (np.concatenate([w[name].ravel() for name in released]) for w in (released, current))
    assert np.linalg.norm(new - old) <= 1e-3 * np.linalg.norm(old)


def test_a_stopped_run_transcribes_and_scores_the_same(stopped, assert_same_hearing):
    assert_same_hearing(
        stopped.path, stopped.path, stopped.store, stopped.clips, network=stopped.network
    )


def test_a_stopped_run_continues_as_the_release_continues_it(stopped, release, today, copy_of):
    outcomes, runs = [], [copy_of(stopped.path), copy_of(stopped.path)]
    for version, run in zip((release, today), runs, strict=True):
        result = version.train(stopped.store, run, model=stopped.network, settings=REPEATABLE)
        outcomes.append(
            {
                "result": without_timings(result) | {"run": None, "model": None},
                "metrics": list(map(without_timings, metrics_of(run))),
            }
        )
    assert [step["job"] for step in steps_of(runs[0])] == (
        [1] * PAUSE_STEP + [2] * (LAST_STEP - PAUSE_STEP)
    )
    assert metrics_of(runs[0])[-1]["averaged_steps"] == list(range(2, LAST_STEP + 1, 2))
    assert differences(*outcomes) == []
    assert_same_weights(*runs)


def test_the_command_that_began_a_stopped_run_continues_it(stopped, today, copy_of):
    options = {"model": stopped.model, "max_steps": LAST_STEP, "settings": stopped.settings}
    result = today.train(stopped.store, copy_of(stopped.path), **options)
    assert (result["state"], result["step"]) == ("finished", LAST_STEP)


def test_a_stopped_run_has_the_same_status(stopped, release, today):
    assert differences(release.status(stopped.path), today.status(stopped.path)) == []


def test_a_stopped_run_gets_a_report(stopped, today, tmp_path):
    page = today.report(stopped.path, output=tmp_path / "report.html").read_text("utf-8")
    assert "<audio" in page


def test_a_stopped_run_starts_a_new_one_from_its_weights(stopped, release, today, tmp_path):
    options = {"init": stopped.path, "model": stopped.network, "max_steps": 1, "seed": 1}
    release.train(stopped.store, tmp_path / "release", settings=stopped.settings, **options)
    # Today's default augmentation follows the length of the run.
    augment = tomllib.loads((tmp_path / "release/config.toml").read_text("utf-8"))["augment"]
    settings = stopped.settings | {f"augment.{key}": value for key, value in augment.items()}
    today.train(stopped.store, tmp_path / "today", settings=settings, **options)
    released, current = (without_timings(steps_of(tmp_path / n)[0]) for n in ("release", "today"))
    # The release went on at the rate for random weights, which made models worse.
    assert current.pop("learning_rate") <= released.pop("learning_rate")
    assert differences(released, current) == []


def test_a_stopped_run_is_published_whole(stopped, today, copy_of, assert_same_hearing, tmp_path):
    published, options = tmp_path / "published", {"network": stopped.network}
    result = today.publish(copy_of(stopped.path), published, checkpoint=True, **options)
    assert any(name.startswith("checkpoints/") for name in result["files"])
    assert_same_hearing(stopped.path, published, stopped.store, stopped.clips, **options)


@pytest.mark.parametrize("stopped", ["wav2vec2", "own"], indirect=True)
def test_a_stopped_run_is_exported(stopped, release, today, copy_of, tmp_path):
    """Only the quickest kinds: tracing each of the others for ONNX takes a quarter of a minute."""
    kind = "onnx" if stopped.network else "transformers"
    options = {"network": stopped.network}
    today.export(copy_of(stopped.path), tmp_path / "export", format=kind, **options)
    released = release.transcribe(stopped.path, stopped.clips, **options)
    current = today.transcribe(tmp_path / "export", stopped.clips)
    assert [one["text"] for one in current] == [one["text"] for one in released]


@pytest.mark.parametrize(
    "model", ["recogniser", "recogniser/model", "published", "recogniser-onnx"]
)
def test_a_finished_recogniser_transcribes_and_scores_the_same(
    released_work, assert_same_hearing, speech_clips, model
):
    """The published model and the export use the language model that lies in their folder."""
    folder = released_work.folder
    assert (folder / model / "lm.arpa.gz").exists() == (model in ("published", "recogniser-onnx"))
    assert_same_hearing(folder / model, folder / model, folder / "speech", speech_clips)


@pytest.mark.parametrize("model", ["classifier", "classifier-onnx"])
def test_a_finished_classifier_labels_and_scores_the_same(
    released_work, assert_same_hearing, keyword_clips, model
):
    folder = released_work.folder
    assert_same_hearing(folder / model, folder / model, folder / "keywords", keyword_clips)


def test_a_finished_run_is_finished_still(released_work, today, copy_of):
    run = copy_of(released_work.folder / "recogniser")
    before = metrics_of(run)
    assert today.train(released_work.folder / "speech", run)["state"] == "finished"
    assert metrics_of(run) == before


@pytest.mark.parametrize("run", ["recogniser", "classifier", "paused", "failed"])
def test_a_run_in_any_state_has_the_same_status(released_work, release, today, run):
    run = released_work.folder / run
    expected = release.status(run)
    if expected["state"] == "finished":  # The release showed a mean of weights that was not kept.
        of_model = json.loads((run / "model/model.json").read_text())["training"]
        expected |= {key: of_model[key] for key in of_model.keys() & expected.keys()}
    assert differences(expected, today.status(run)) == []


@pytest.mark.parametrize("source", ["recogniser", "recogniser-onnx", "classifier-onnx"])
def test_a_run_or_an_export_is_published_with_the_same_files_and_facts(
    released_work, release, today, copy_of, tmp_path, source
):
    def publish(version, folder):
        files = version.publish(copy_of(released_work.folder / source), folder)["files"]
        graph = (folder / "model.onnx").read_bytes() if "model.onnx" in files else None
        facts = json.loads((folder / "card.json").read_text("utf-8"))
        return {"files": dict.fromkeys(files), "graph": hash(graph), "facts": facts}

    released = publish(release, tmp_path / "release" / "model")
    assert differences(released, publish(today, tmp_path / "today" / "model")) == []


def test_a_cached_language_model_and_its_tuned_weights_are_used_as_they_are(
    released_work, release, today, copy_of, speech_clips, tmp_path
):
    folder, store = released_work.folder, released_work.folder / "speech"
    run, lm = copy_of(folder / "recogniser"), tmp_path / "lm.arpa"
    for name in ("lm.arpa", "lm.arpa.earsmith"):
        shutil.copy2(folder / name, tmp_path)
    # Tuning again would not arrive at this weight, so it shows that the file was read.
    weights = json.loads((run / "model" / "lm-weights.json").read_text())
    (tuned,) = weights["entries"].values()
    tuned["lm_weight"] = 0.4321
    (run / "model" / "lm-weights.json").write_text(json.dumps(weights))
    before = contents_of(tmp_path) | contents_of(run / "model")

    current, released = (
        [version.evaluate(run, store, lm=lm), version.transcribe(run, speech_clips, lm=lm)]
        for version in (today, release)
    )
    assert current[0]["lm"]["lm_weight"] == 0.4321
    assert any(transcript["words"] for transcript in released[1])
    assert differences(released, current) == []
    assert contents_of(tmp_path) | contents_of(run / "model") == before


@pytest.mark.parametrize(
    ("name", "flags"),
    [("speech", ["--language", "en"]), ("keywords", ["--limit", 300]), ("faulty", [])],
)
def test_a_store_is_up_to_date_and_described_the_same(
    released_work, release, today, corpora, copy_of, name, flags
):
    store = copy_of(released_work.folder / name)
    before = contents_of(store)
    output = today.call(command, "prepare", corpora[name], "-o", store, *flags)
    assert output.status == 0, output.stderr
    assert "is up to date" in output.stderr
    assert contents_of(store) == before
    assert differences(release.inspect(store), today.inspect(store)) == []
