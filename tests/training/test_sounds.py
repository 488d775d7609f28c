"""`--noise` and `--rooms`, through whole runs."""

import shutil

import numpy as np
import pytest
import soundfile
from small_encoders import BUILDERS
from small_whisper import small_whisper
from support import SMALL, PauseAt, as_flags, digest_of, metrics_of, run_cli, steps_of, write_files

import earsmith
from earsmith.release.card import card_facts, card_text
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.model import ModelHeader
from earsmith.training import loader

QUIET = {key: value for key, value in SMALL.items() if not key.startswith("model.")}
STEPS = 4


def write_sounds(folder, seed=0, decay_samples=np.inf):
    (folder / "more").mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(("a.wav", "more/b.flac")):
        hiss = np.random.default_rng([seed, number]).standard_normal(8_000) / 8
        soundfile.write(folder / name, hiss * np.exp(-np.arange(8_000) / decay_samples), 16_000)
    return write_files(folder, {"README": "Some sounds.", "more/bad.wav": "no audio"})


def losses_of(run):
    return [line["loss"] for line in steps_of(run)]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sounds")
    return {
        "noise": write_sounds(folder / "street"),
        "rooms": write_sounds(folder / "halls", decay_samples=500),
        "settings": SMALL | {"augment.telephone": 0.5, "augment.noise_fade_steps": 3},
        "max_steps": STEPS,
    }


@pytest.fixture(scope="module")
def whole(store, options, tmp_path_factory):
    earsmith.train(store, run := tmp_path_factory.mktemp("whole"), **options)
    return run


@pytest.fixture
def paused(store, options, tmp_path, monkeypatch):
    """The run `run`, which began with the folder `street`, both in the working directory."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(options["noise"], "street")
    earsmith.train(store, "run", **options | {"noise": "street"}, callbacks=PauseAt(2))
    return tmp_path / "run"


def test_each_kind_changes_what_is_trained_on_and_not_dev(store, options, tmp_path):
    frozen = SMALL | {"optimizer.learning_rate": 0}
    kinds = [
        {"settings": frozen},
        {"settings": frozen, "noise": options["noise"]},
        {"settings": frozen, "rooms": options["rooms"]},
        {"settings": frozen | {"augment.rooms": 0.3}},
        {"settings": frozen | {"augment.telephone": 0.5}},
    ]
    runs = [tmp_path / str(number) for number in range(len(kinds))]
    for run, kind in zip(runs, kinds, strict=True):
        earsmith.train(store, run, max_steps=3, **kind)
    assert len({tuple(losses_of(run)) for run in runs}) == len(kinds)
    assert len({metrics_of(run)[-1]["dev_loss"] for run in runs}) == 1


@pytest.mark.parametrize("fate", ["moved", "is no longer there", "has changed"])
def test_a_run_continues_bit_for_bit_whatever_becomes_of_its_folder(
    store, options, whole, paused, capsys, fate
):
    folder = paused.with_name("street")
    if fate == "moved":
        folder = folder.rename("avenue")
    elif fate == "has changed":
        write_sounds(folder, seed=1)
    else:
        shutil.rmtree(folder)
    earsmith.train(store, paused, **options | {"noise": folder})
    assert digest_of(paused) == digest_of(whole)
    assert (f"{fate}. The run goes on with its own" in capsys.readouterr().err) == (fate != "moved")


@pytest.mark.parametrize(("asked", "steps"), [({}, 600), ({"augment.noise_snr": [5, 9]}, 0)])
def test_noise_fades_in_for_a_new_model_unless_its_ratios_are_set(
    store, options, tmp_path, asked, steps
):
    noise = options["noise"]
    earsmith.train(store, tmp_path, noise=noise, settings=SMALL | asked, callbacks=PauseAt(1))
    assert read_settings(Run(tmp_path)).augment.noise_fade_steps == steps


def test_other_noise_is_another_recipe(store, options, paused):
    other = write_sounds(paused.with_name("other"), seed=1)
    with pytest.raises(earsmith.UserError, match=r"another recipe: augment\.noise_folder"):
        earsmith.train(store, paused, **options | {"noise": other})


def test_a_damaged_copy_is_named_and_made_again_only_from_the_same_files(
    store, options, whole, paused
):
    (paused / "noise.arrow").write_bytes(b"lost")
    with pytest.raises(earsmith.UserError, match=r"noise\.arrow is damaged"):
        earsmith.verify(paused)
    write_sounds(paused.with_name("street"), seed=1)
    with pytest.raises(earsmith.UserError, match="does not hold the files that it was made from"):
        earsmith.train(store, paused, **options | {"noise": "street"})
    earsmith.train(store, paused, **options)
    assert digest_of(paused) == digest_of(whole)


@pytest.mark.parametrize("cores", [1, 1_000])
def test_threads_that_work_ahead_give_the_same_run(
    store, options, whole, tmp_path, monkeypatch, cores
):
    monkeypatch.setattr(loader, "AUGMENT_AHEAD_CORES", cores)
    earsmith.train(store, tmp_path, **options)
    assert digest_of(tmp_path) == digest_of(whole)


@pytest.mark.slow
def test_two_ranks_of_the_command_hear_the_same(store, options, whole, tmp_path):
    flags = ["--noise", "street", "--rooms", "halls", "--max-steps", STEPS, "--procs", 2]
    flags += as_flags(options["settings"])
    done = run_cli("train", store, "-o", tmp_path, *flags, cwd=options["noise"].parent)
    assert losses_of(tmp_path) == pytest.approx(losses_of(whole), rel=1e-4)
    assert done.stderr.count("bad.wav: it is damaged") == 2


def test_the_report_and_the_card_say_what_was_used_and_not_where_it_lay(options, whole):
    earsmith.report(whole)
    card = card_text(card_facts(ModelHeader.read(whole / "model"), Run(whole)), "model")
    for text in (card, (whole / "report.html").read_text()):
        assert "in street" in text and "in halls" in text and "2 of the 3" in text
        assert "telephone band" in text
        assert str(options["noise"].parent) not in text


@pytest.mark.slow
@pytest.mark.parametrize("model", ["whisper", "tdt", "keyword-net"])
def test_other_families_hear_the_noise(store, options, tmp_path, model):
    if build := (BUILDERS | {"whisper": small_whisper}).get(model):
        build(tmp_path / model)
        model = str(tmp_path / model)
    else:
        clips = [f"{word}/{number}.wav" for word in ("yes", "no") for number in range(6)]
        store = write_files(tmp_path / "words", dict.fromkeys([*clips, "_background_noise_/n.wav"]))
    for name, noise in (("plain", None), ("noisy", options["noise"])):
        earsmith.train(
            store, tmp_path / name, model=model, max_steps=1, noise=noise, settings=QUIET
        )
    assert losses_of(tmp_path / "plain") != losses_of(tmp_path / "noisy")


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"noise": "absent"}, "absent does not exist. Give --noise"),
        ({"rooms": "absent", "on": "slurm", "dry_run": True}, "absent does not exist"),
        ({"noise": "."}, "holds no audio files"),
        ({"noise": "x", "settings": {"augment.noise": 0}}, "--noise would have no effect"),
        ({"rooms": "x", "settings": {"augment.room_rt60": [1, 2]}}, "none is simulated"),
        ({"noise": "x", "model": "auto", "tune": "head"}, "--noise .* hears each clip once"),
        ({"settings": {"augment.telephone": 1}, "model": "auto", "tune": "head"}, "clip once"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(corpus, tmp_path, monkeypatch, asked, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(earsmith.UserError, match=message):
        earsmith.train(corpus, "run", **asked)
    assert not list(tmp_path.iterdir())


def test_a_job_finds_the_folders_in_a_container_and_on_a_volume(
    store, options, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to(options["noise"])
    job = {"noise": "link", "dry_run": True}
    script = earsmith.train(store, "run", on="slurm", image="earsmith.sif", **job)["script"]
    assert f"augment.noise_folder={options['noise']}" in script
    assert script.count(str(options["noise"])) > script.count("augment.noise_folder")
    manifest = earsmith.train("corpus", "run", on="kubeflow", volume="speech", **job)["script"]
    assert "augment.noise_folder=/" in manifest and str(tmp_path) not in manifest


def test_a_runs_own_settings_train_it_again(store, whole, tmp_path):
    earsmith.train(store, tmp_path, config=whole / "config.toml", settings=QUIET)
    assert read_settings(Run(tmp_path)).augment == read_settings(Run(whole)).augment
    assert losses_of(tmp_path) == losses_of(whole)
