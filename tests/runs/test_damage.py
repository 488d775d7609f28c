"""Damage to the files of a run folder is mended or named, and never changes a run in silence."""

import json
import random
import shutil
import subprocess
import sys

import pytest
from support import SMALL, PauseAt, contents_of, digest_of, metrics_of, state_of

import earsmith
from earsmith.checksums import Verification
from earsmith.lock import locked
from earsmith.models.tensors import read_tensors, write_tensors
from earsmith.runs.clips import read_clips
from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.metrics_faults import check_metrics
from earsmith.store.run_records import read_corpus_record, read_vocabulary
from earsmith.training import verifying
from earsmith.training.checkpoint_files import prune, saved_steps, step_file

SETTINGS = SMALL | {"evaluation.every_steps": 3, "checkpoint.every_steps": 2, "batch.seconds": 6}


@pytest.fixture(scope="module")
def runs(store, tmp_path_factory):
    """A run that is paused at step 4, and a copy of it that went on to its end."""
    folder = tmp_path_factory.mktemp("runs")
    earsmith.train(store, folder / "paused", max_steps=7, settings=SETTINGS, callbacks=PauseAt(4))
    earsmith.train(store, shutil.copytree(folder / "paused", folder / "finished"))
    return folder


@pytest.fixture
def paused(runs, tmp_path):
    return Run(shutil.copytree(runs / "paused", tmp_path / "paused"))


@pytest.fixture
def finished(runs, tmp_path):
    return Run(shutil.copytree(runs / "finished", tmp_path / "finished"))


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path, place=-9, bit=0):
    data = bytearray(path.read_bytes())
    data[place] ^= 1 << bit
    path.write_bytes(data)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def as_released(run):
    """Take away what the last release did not write."""
    new = ("checksum", "clips", "dev_seconds", "metrics_end", "family", "parameters")
    state = {key: value for key, value in state_of(run.path).items() if key not in new}
    run.state_file.write_text(json.dumps(state))
    run.metrics_file.write_text("".join(f"{json.dumps(one)}\n" for one in metrics_of(run.path)))
    for path in saved_steps(run.checkpoints):
        tensors, metadata = read_tensors(path)
        write_tensors(path, tensors, {key: metadata[key] for key in ("version", "progress")})


def outcome(path, *left_out):
    timed = {"seconds", "wait_seconds", "elapsed_seconds"}
    lines = [{key: one[key] for key in one.keys() - timed} for one in metrics_of(path)]
    state = state_of(path)
    varying = {*timed, "updated", "checksum", "metrics_end", "store_places", *left_out}
    return lines, digest_of(path), {key: state[key] for key in state.keys() - varying}


def faults(run):
    verifying.verify_run_files(run, found := Verification())
    return "\n".join(found.faults)


@pytest.mark.parametrize("name", ["state.json", "clips.npz", "vocabulary.json", "corpus.json"])
@pytest.mark.parametrize("damage", [cut, lambda path: path.unlink()], ids=["cut", "deleted"])
def test_a_file_that_can_be_made_again_is_and_the_run_ends_the_same(
    store, runs, paused, name, damage, capsys
):
    damage(paused.path / name)
    assert f"{name} is damaged" in faults(paused)
    earsmith.train(store, paused.path)
    assert f"{name} was damaged" in capsys.readouterr().err
    assert outcome(paused.path) == outcome(runs / "finished")
    assert read_corpus_record(paused) == read_corpus_record(Run(runs / "finished"))
    assert not faults(paused)


def test_a_released_run_without_its_state_continues_only_on_its_own_data(
    corpus, store, runs, paused, tmp_path
):
    as_released(paused)
    cut(paused.state_file)
    earsmith.prepare(corpus, tmp_path / "other", language="en", limit=20)
    with pytest.raises(earsmith.UserError, match="is not that store"):
        earsmith.train(tmp_path / "other", paused.path)
    earsmith.train(store, paused.path)
    unknown = ("clips", "dev_seconds", "family", "parameters", "hardware", "inherited_model_labels")
    assert outcome(paused.path, *unknown) == outcome(runs / "finished", *unknown)


def test_a_finished_run_without_its_state_names_the_fix_and_stays_finished(
    store, finished, tmp_path
):
    before, result = outcome(finished.path), earsmith.train(store, finished.path)
    scored = earsmith.evaluate(finished.path, store)
    edit(finished.state_file, '"step": 7', '"step": 6')
    for command in (earsmith.status, earsmith.report, earsmith.wait, earsmith.cancel):
        with pytest.raises(earsmith.UserError, match=r"state.json is damaged.*earsmith train"):
            command(finished.path)
    with pytest.raises(earsmith.UserError, match=r"state.json is damaged.*earsmith train"):
        earsmith.publish(finished.path, tmp_path / "out", score=False)
    assert earsmith.evaluate(finished.path, store)["wer"] == scored["wer"]
    assert earsmith.train(store, finished.path) == result
    assert outcome(finished.path) == before
    assert state_of(finished.path)["store_places"][1] == str(store)


def test_a_state_that_is_damaged_under_a_job_stops_neither_it_nor_status(store, runs, paused):
    class Damager(earsmith.Callback):
        def on_step(self, event):
            cut(paused.state_file)
            assert earsmith.status(paused.path)["state"] == "running"

    earsmith.train(store, paused.path, callbacks=Damager())
    assert outcome(paused.path) == outcome(runs / "finished")


def test_a_run_without_state_or_checkpoints_does_not_begin_again_over_its_model(store, finished):
    shutil.rmtree(finished.checkpoints)
    cut(finished.state_file)
    with pytest.raises(earsmith.UserError, match="no sound checkpoint"):
        earsmith.train(store, finished.path)


def test_another_programs_state_file_is_not_taken_for_a_damaged_one(store, tmp_path):
    (tmp_path / "state.json").write_text("{}")
    with pytest.raises(earsmith.UserError, match="holds other files"):
        earsmith.train(store, tmp_path)
    assert (tmp_path / "state.json").read_text() == "{}"


@pytest.mark.parametrize(
    "odd", [{"state": "done"}, {"step": "7"}, {"job": None}, {"hardware": {"1": 3}}, {"before": 1}]
)
def test_odd_values_in_a_released_state_are_damage(finished, odd):
    as_released(finished)
    finished.state_file.write_text(json.dumps(state_of(finished.path) | odd))
    with pytest.raises(earsmith.UserError, match=r"state\.json is damaged"):
        earsmith.status(finished.path)


READERS = {
    "state.json": Run.state,
    "config.toml": read_settings,
    "vocabulary.json": read_vocabulary,
    "corpus.json": read_corpus_record,
    "clips.npz": lambda run: {name: rows.tolist() for name, rows in read_clips(run).items()},
    "metrics.jsonl": lambda run: check_metrics(run) or metrics_of(run.path),
}


@pytest.mark.parametrize("name", READERS)
def test_after_a_flip_or_a_cut_a_file_reads_the_same_or_is_named(finished, name):
    path, read, chance = finished.path / name, READERS[name], random.Random(0)
    data, expected = path.read_bytes(), read(finished)
    line_ends = [place + 1 for place, byte in enumerate(data) if byte == ord("\n")]
    for length in [None] * 100 + [0, *line_ends[-12:], *chance.sample(range(len(data)), 20)]:
        path.write_bytes(data[:length])
        if length is None:
            flip(path, chance.randrange(len(data)), chance.randrange(8))
        try:
            assert read(finished) == expected
        except earsmith.UserError as error:
            assert name in str(error) and "damaged" in str(error)


def test_an_edit_of_the_settings_counts_only_without_their_checksum(store, paused, tmp_path):
    edit(paused.config_file, "[length]\n", "# A remark.\n\n[length]  \n")
    assert not faults(paused)
    edit(paused.config_file, "max_steps = 7", "max_steps = 5")
    with pytest.raises(earsmith.UserError, match="delete the line '# checksum"):
        earsmith.train(store, paused.path)
    assert earsmith.train(store, tmp_path / "other", config=paused.config_file)["step"] == 5
    lines = paused.config_file.read_text().splitlines(keepends=True)
    paused.config_file.write_text("".join(line for line in lines if "checksum" not in line))
    assert earsmith.train(store, paused.path)["step"] == 5


def test_a_run_that_lost_its_settings_does_not_go_on_with_the_defaults(store, paused):
    paused.config_file.unlink()
    with pytest.raises(earsmith.UserError, match=r"config\.toml is damaged"):
        earsmith.train(store, paused.path)


def test_a_damaged_line_is_named_until_it_is_deleted_and_never_stops_training(
    store, runs, paused, tmp_path, capsys
):
    edit(paused.metrics_file, '"step": 2,', '"step": 9,')
    assert earsmith.status(paused.path)["step"] == 4
    assert "Line 2 of" in capsys.readouterr().err
    earsmith.train(store, paused.path, callbacks=PauseAt(5))
    assert "Line 2 of" in capsys.readouterr().err
    with pytest.raises(earsmith.UserError, match="Line 2 of"):
        earsmith.report(paused.path)
    assert paused.report_file.exists()
    with pytest.raises(earsmith.UserError, match="Line 2 of"):
        earsmith.publish(paused.path, tmp_path / "out", score=False)

    lines = paused.metrics_file.read_text().splitlines(keepends=True)
    after_checkpoint = '{"step": 6, "loss": 1.0}\n{"step": 7, "lo'
    paused.metrics_file.write_text("".join([lines[0], *lines[2:], after_checkpoint]))
    assert not faults(paused)
    earsmith.train(store, paused.path)
    steps = [[line["step"] for line in metrics_of(one)] for one in (paused.path, runs / "finished")]
    assert steps[0] == [step for step in steps[1] if step != 2]


def test_lost_metrics_are_named_until_train_accepts_the_loss(store, finished):
    finished.metrics_file.unlink()
    assert "metrics.jsonl is damaged (it is missing)" in faults(finished)
    earsmith.train(store, finished.path)
    assert not faults(finished)


@pytest.mark.parametrize(
    "line",
    ["[1]", "7", '{"step": "8", "loss": 1}', '{"step": 8, "loss": "x"}', '{"dev_wer": 1}', "{}"],
)
def test_an_odd_line_is_never_a_figure(finished, line, capsys):
    expected = earsmith.status(finished.path)
    with finished.metrics_file.open("a") as file:
        print(line, file=file)
    assert earsmith.status(finished.path) == expected
    assert "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text"),
    [("job.json", '{"format": "earsmith-job", "version": 1}'), ("ended", "{}"), ("ids", "1\0")],
)
def test_a_damaged_job_record_is_named(paused, name, text):
    paused.chain.begin({"scheduler": "slurm"})
    paused.chain.end("paused", "it was cancelled", 75)
    assert not faults(paused)
    (paused.chain.path / name).write_text(text)
    with pytest.raises(earsmith.UserError, match=f"{name} is damaged"):
        earsmith.status(paused.path)


def test_a_damaged_older_checkpoint_does_not_stop_a_run(store, runs, paused):
    older = saved_steps(paused.checkpoints)[0]
    flip(older, older.read_bytes().index(b"progress"))
    assert older.name in faults(paused)
    earsmith.train(store, paused.path)
    assert outcome(paused.path) == outcome(runs / "finished")


def test_pruning_keeps_sound_checkpoints_and_not_damaged_ones(paused):
    older, newer = saved_steps(paused.checkpoints)
    newest = shutil.copy(newer, step_file(paused.checkpoints, 6))
    flip(newer)
    prune(paused.checkpoints, 6, keep=2)
    assert saved_steps(paused.checkpoints) == [older, newest]


def test_a_damaged_checkpoint_is_not_published(finished, tmp_path):
    flip(newest := saved_steps(finished.checkpoints)[-1])
    with pytest.raises(earsmith.UserError, match=f"{newest.name} is damaged"):
        earsmith.publish(finished.path, tmp_path / "out", checkpoint=True, score=False)


def test_verifying_names_every_fault_and_changes_nothing(finished):
    finished.record("paused", "SIGTERM")  # A finished run needs none of its best weights.
    flipped, lost, *_ = saved_steps(finished.best)
    flip(flipped)
    lost.unlink()
    saved_steps(finished.checkpoints)[-1].unlink()
    cut(finished.clips_file)
    before, found = contents_of(finished.path), faults(finished)
    assert all(part in found for part in (flipped.name, lost.name, "step 7 is missing", "clips"))
    assert contents_of(finished.path) == before


def test_files_that_a_job_drops_during_verifying_are_no_fault(paused, monkeypatch):
    def check_and_prune(path):
        saved_steps(paused.checkpoints)[0].unlink()
        monkeypatch.undo()
        return read_tensors(path)[1]

    monkeypatch.setattr("earsmith.runs.tensor_files.check_tensors", check_and_prune)
    with locked(paused.path):
        assert not faults(paused)


def test_a_run_is_verified_without_torch_and_a_pod_reads_it_without_any_package(paused):
    code = (
        "import sys; sys.modules['xxhash'] = None; from pathlib import Path\n"
        "from earsmith.launch.container import progress_in_metrics\n"
        "assert progress_in_metrics(Path(sys.argv[1]))['step'] == 4\n"
        "del sys.modules['xxhash']; import earsmith.training.verifying\n"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, paused.metrics_file]).returncode == 0
