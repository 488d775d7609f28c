import json
import subprocess

import pytest
from held_workers import HeldWorkers
from support import run_cli

import earsmith

pytestmark = pytest.mark.slow


def test_two_nodes_share_the_work_and_a_warning_hands_it_to_the_next_job(
    slurm, trained, corpus, tmp_path
):
    out, held = tmp_path / 'it\'s a "$(corpus)"', HeldWorkers(tmp_path / "site")
    audio = sorted(corpus.rglob("*.wav"))[:12]
    (tmp_path / "site.toml").write_text('scheduler = "slurm"\ndirectives = ["--no-requeue"]')
    flags = ["--on", tmp_path / "site.toml", "--nodes", 2, "--cpus-per-node", 1]
    flags += ["--min-confidence", 0, "--json"]
    job = json.loads(run_cli("label", trained, *audio, "-o", out, *flags, env=held.env).stdout)[
        "job"
    ]
    held.wait_for(2)
    assert earsmith.status(out)["state"] == "running"
    with pytest.raises(earsmith.UserError, match=f"in the hands of job {job}"):
        earsmith.label(trained, audio, out)
    held.spare_later_ones()
    subprocess.run(["scancel", "--batch", "--signal=USR1", job], check=True)

    assert earsmith.wait(out)["state"] == "finished"
    log = "\n".join(earsmith.logs(out))
    assert (log.count("Paused by"), log.count("Wrote "), log.count("\nerror")) == (1, 1, 0), log
    assert len(list(out.glob(".labelling/worker-*.journal"))) == 2
    rows = map(json.loads, (out / "train.jsonl").read_text().splitlines())
    assert {row["audio_filepath"] for row in rows} == set(map(str, audio))


def test_cancel_ends_the_workers_and_the_chain_on_pbs(
    slurm, trained, corpus, tmp_path, monkeypatch
):
    out, held = tmp_path / "out", HeldWorkers(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", held.env["PYTHONPATH"])
    earsmith.label(trained, next(corpus.rglob("*.wav")), out, on="pbs", nodes=2, cpus_per_node=1)
    held.wait_for(2)
    found = earsmith.cancel(out)
    assert (found["state"], found["reason"], found["jobs"]) == ("paused", "it was cancelled", [])
    assert held.are_gone()
