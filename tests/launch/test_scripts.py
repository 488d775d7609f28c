import json
import os
import subprocess
import sys

import pytest
import tomli_w
from support import SMALL, as_flags, run_cli, start_cli, state_of, steps_of, wait_until

import earsmith
from earsmith.launch import sockets
from earsmith.launch.topology import RankInfo, rank_from_environment
from earsmith.settings.loading import parse_assignments

AWKWARD = "a b'c\"$(touch ran)`touch ran`;$HOME\\,:"


def stand_in(folder, name, body):
    (folder / name).write_text(f"#!/bin/bash\n{body}\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize("in_image", [False, True])
@pytest.mark.parametrize("scheduler", ["slurm", "openpbs", "torque"])
def test_awkward_text_reaches_every_node_unchanged(store, tmp_path, scheduler, in_image):
    """The script runs here, with stand-ins for the scheduler's programs and for Python."""
    run, record = (
        tmp_path / AWKWARD,
        "import json, os, sys; print(json.dumps([os.environ['WORD'], *sys.argv[1:]]))",
    )
    stand_in(tmp_path, "record", f'echo "$({sys.executable} -c "{record}" "$@")"')
    stand_in(tmp_path, "srun", 'while [[ $1 == --* ]]; do shift; done; "$@"; "$@"')
    stand_in(
        tmp_path,
        "pbsdsh",
        f'shift {2 if scheduler == "torque" else 3}; exec env -i PATH=$PATH "$@"',
    )
    stand_in(
        tmp_path,
        "apptainer",
        '[[ $2 == --nv ]] || exit; while [[ $1 != env ]]; do shift; done; "$@"',
    )
    for name in ("squeue", "scontrol", "qsub", "qdel"):
        stand_in(tmp_path, name, ":")
    profile = {
        "scheduler": scheduler,
        "python": str(tmp_path / "record"),
        "environment": {"WORD": AWKWARD},
    }
    (tmp_path / "site.toml").write_text(
        tomli_w.dumps(profile | ({"image": AWKWARD} if in_image else {}))
    )
    settings = {"data.replacements": {AWKWARD: "x\ny"}, "data.alphabet": "123"}
    options = {"on": tmp_path / "site.toml", "nodes": 2, "gpus_per_node": 1, "settings": settings}
    script = earsmith.train(store, run, dry_run=True, **options)["script"]
    assert not run.exists()
    assert len(script.splitlines()) < 50

    (run / "job").mkdir(parents=True)
    (run / "job/job.sh").write_text(script)
    (tmp_path / "hosts").write_text("one\none\ntwo\n")
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PBS_NODEFILE": str(tmp_path / "hosts")}
    subprocess.run(["bash", run / "job/job.sh"], env=env, cwd=tmp_path, check=True)
    first, second = map(json.loads, (run / "job/job.log").read_text().splitlines())
    assert first == second
    assert first[:8] == [AWKWARD, "-P", "-m", "earsmith", "train", str(store), "-o", str(run)]
    assert parse_assignments(first[9::2]) == settings
    assert not any(path.exists() for path in (tmp_path / "ran", tmp_path.cwd() / "ran"))


@pytest.mark.parametrize(
    ("scheduler", "lines"),
    [
        ("slurm", ["--nodes=4", "--gres=gpu:4", "--cpus-per-task=24", "--time=24:00:00"]),
        (
            "openpbs",
            ["-l select=4:ncpus=24:mpiprocs=1:mem=98304mb:ngpus=4", "-l walltime=24:00:00"],
        ),
        ("torque", ["-l nodes=4:ppn=24:gpus=4", "-l pmem=4096mb"]),
    ],
)
def test_gpus_get_the_cores_and_memory_to_feed_them(store, tmp_path, scheduler, lines):
    flags = [
        "--on",
        scheduler,
        "--nodes",
        4,
        "--gpus-per-node",
        4,
        "--time-limit",
        "24h",
        "--dry-run",
    ]
    script = run_cli("train", store, "-o", tmp_path, *flags, env={"PATH": ""}).stdout
    assert all(f" {line}\n" in script for line in lines)


def test_a_missing_client_and_a_bad_profile_are_named(store, tmp_path):
    command = ["train", store, "-o", tmp_path / "run", "--on"]
    assert (
        "sbatch is not on the PATH" in run_cli(*command, "slurm", status=2, env={"PATH": ""}).stderr
    )
    for line, message in (
        ("partion = 'a'", "Did you mean partition"),
        ('account = "a\\nb"', "takes only letters"),
    ):
        (tmp_path / "site.toml").write_text(f"scheduler = 'slurm'\n{line}")
        assert message in run_cli(*command, tmp_path / "site.toml", status=2).stderr


def test_open_mpi_is_believed_before_slurm_and_a_batch_script_is_alone(monkeypatch):
    def place(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        return (found := rank_from_environment()) and RankInfo(**vars(found) | {"rendezvous": ""})

    assert place(SLURM_PROCID=4, SLURM_NTASKS=5, SLURM_LOCALID=0, SLURM_NODEID=2) is None
    assert place(SLURM_STEP_NUM_TASKS=5, SLURM_STEP_TASKS_PER_NODE="2(x2),1") == RankInfo(
        4, 5, 0, 1, ""
    )
    assert place(SLURM_PTY_PORT=1) is None
    monkeypatch.delenv("SLURM_PTY_PORT")
    mpi = {"RANK": 3, "SIZE": 8, "LOCAL_RANK": 1, "LOCAL_SIZE": 2}
    assert place(**{f"OMPI_COMM_WORLD_{name}": value for name, value in mpi.items()}) == RankInfo(
        3, 8, 1, 2, ""
    )


def test_ranks_follow_sockets_and_granted_cores(tmp_path, monkeypatch):
    for cpu in range(8):  # Two sockets of two cores, each with a second thread.
        (folder := tmp_path / f"cpu{cpu}/topology").mkdir(parents=True)
        (folder / "physical_package_id").write_text(str(cpu % 2))
        (folder / "core_id").write_text(str(cpu // 2 % 2))
    monkeypatch.setattr(sockets, "TOPOLOGY", tmp_path)
    assert sockets.divide_cores(list(range(8)), 8, None) == [[0, 2], [1, 3]]
    assert sockets.divide_cores(list(range(8)), 8, 4) == [[0], [2], [1], [3]]
    assert sockets.divide_cores([0, 1, 2], 3, None) == [[0, 2, 1]]
    assert sockets.divide_cores(list(range(8)), 2, None) == [[]]
    assert sockets.divide_cores(list(range(8)), 6, None) == [[], []]


def test_a_local_run_is_followed_and_cancelled_like_any_other(store, tmp_path):
    process = start_cli("train", store, "-o", tmp_path, "--epochs", 10_000, *as_flags(SMALL))
    try:
        wait_until(lambda: steps_of(tmp_path), process)
        assert "is running" in run_cli("status", tmp_path).stdout
        follower = start_cli("logs", tmp_path, "--follow")
        assert earsmith.cancel(tmp_path)["step"] == state_of(tmp_path)["step"]
        assert "Paused at step" in follower.communicate()[0]
        assert process.wait() == 75
    finally:
        process.kill()
    run_cli("wait", tmp_path, status=75)
