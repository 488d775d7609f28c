import json
import os
import shutil
import signal
from contextlib import suppress

import pytest
from held_workers import HeldWorkers
from support import run_cli, start_cli, wait_until

import earsmith
from earsmith.labelling import sizing
from earsmith.labelling.progress import LabelProgress, WorkDone, worker_log
from earsmith.launch.progress import RECORD_PREFIX
from earsmith.runs.job_folder import LabelFolder


@pytest.fixture
def audio(corpus, tmp_path):
    (folder := tmp_path / "audio").mkdir()
    for path in sorted(corpus.rglob("*.wav"))[:12]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def held(trained, audio, tmp_path):
    """A `label` into `out`, and its two workers."""
    workers = HeldWorkers(tmp_path / "site")
    flags = ["-o", tmp_path / "out", "--procs", 2, "--device", "cpu"]
    process = start_cli("label", trained, audio, *flags, env=workers.env)
    workers.wait_for(2, process)
    yield process, workers
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def clips_in(folder):
    rows = map(json.loads, (folder / "train.jsonl").read_text().splitlines())
    return [(row["audio_filepath"], row["offset"], row["duration"], row["text"]) for row in rows]


def outcome(folder):
    found = earsmith.status(folder)
    return found["state"], found["exit_status"]


def test_two_cores_write_what_one_does_and_the_folder_is_a_corpus_and_no_model(
    trained, audio, tmp_path, monkeypatch
):
    one, two = tmp_path / "one", tmp_path / "two"
    earsmith.label(trained, audio, one, min_confidence=0)
    monkeypatch.setattr(sizing, "LEAST_WORKER_SECONDS", 1)
    monkeypatch.setattr(sizing, "usable_cores", lambda: 2)
    earsmith.label(trained, audio, two, min_confidence=0, device="cpu")
    assert clips_in(two) == clips_in(one) != []
    assert len(list(two.glob(".labelling/worker-*.journal"))) == 2
    assert (outcome(two), earsmith.status(two)["fraction"]) == (("finished", 0), 1)
    assert "with 2 workers" in "\n".join(earsmith.logs(two))
    earsmith.prepare(two, tmp_path / "store", language="en")
    with pytest.raises(earsmith.UserError, match="is not a run or a saved model"):
        earsmith.load(two)


def test_the_time_limit_pauses_and_the_same_call_continues(trained, audio, tmp_path):
    result = earsmith.label(trained, audio, tmp_path / "out", time_limit=1)
    assert (result["state"], result["reason"]) == ("paused", "the time limit")
    assert outcome(tmp_path / "out") == ("paused", 75)
    assert earsmith.label(trained, audio, tmp_path / "out")["state"] == "finished"


def test_a_run_is_refused_as_the_folder(own_run, audio):
    with pytest.raises(earsmith.UserError, match="is a run"):
        earsmith.label(own_run, audio, own_run)
    assert not LabelFolder(own_run).records.exists()


def test_the_workers_figures_are_summed_and_a_note_is_shown_once(tmp_path, capsys):
    (folder := LabelFolder(tmp_path)).records.mkdir()
    for rank, work in enumerate([WorkDone(seconds=10), WorkDone(earlier_seconds=15)]):
        text = f"warning: the same\n{RECORD_PREFIX}{json.dumps(work)}\nhalf a li"
        worker_log(tmp_path, rank).write_text(text)
    with LabelProgress(folder, tmp_path, 100):
        folder.record("paused", "")
    assert capsys.readouterr().err == "warning: the same\n"
    assert earsmith.status(tmp_path)["fraction"] == 0.25


@pytest.mark.slow
def test_ctrl_c_pauses_and_until_then_the_folder_is_taken(held, trained, audio, tmp_path):
    process, workers = held
    assert outcome(tmp_path / "out") == ("running", None)
    with pytest.raises(earsmith.UserError, match=f"in the hands of process {process.pid}"):
        earsmith.label(trained, audio, tmp_path / "out")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 75
    assert process.stdout.read().endswith("\nPaused by SIGINT. The same command continues.\n")
    assert workers.are_gone()
    assert outcome(tmp_path / "out") == ("paused", 75)


@pytest.mark.slow
def test_cancel_pauses_a_local_command(held, tmp_path):
    assert earsmith.cancel(tmp_path / "out")["state"] == "paused"
    assert held[0].wait(60) == 75


@pytest.mark.slow
def test_no_worker_outlives_a_killed_command(held, tmp_path):
    process, workers = held
    process.kill()
    process.wait()
    wait_until(workers.are_gone)
    assert outcome(tmp_path / "out") == ("failed", 1)


@pytest.mark.slow
def test_a_killed_worker_ends_the_others_with_one_message(held, tmp_path):
    process, workers = held
    os.kill(workers.pids[1], signal.SIGKILL)
    assert process.wait(60) == 1
    output = process.stdout.read()
    assert output.count("error:") == output.count("killed by SIGKILL") == 1
    assert "Traceback" not in output
    assert workers.are_gone()
    assert "lower --procs" in run_cli("wait", tmp_path / "out", status=1).stdout
