import errno
import os
import resource
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest
from support import (
    as_flags,
    metrics_of,
    run_cli,
    start_cli,
    state_of,
    steps_of,
    torchrun,
    wait_until,
)

import earsmith

QUIET = {"batch.seconds": 8, "execution.tensorboard": False, "execution.threads": 1}
LOOPBACK_IN_PROC = "0100007F"


@pytest.fixture
def job(store, tmp_path):
    """Starts a run of `networks.Plain` in tmp_path/run, whose ranks write their ids to tmp_path."""
    started = []

    def start(*flags, fault="none:0:0", model="Plain", settings=None, **options):
        arguments = ["train", store, "-o", tmp_path / "run", "--model", f"networks:{model}", *flags]
        env = {"FAULT": fault, "PIDS": str(tmp_path)}
        started.append(
            start_cli(*arguments, *as_flags(QUIET | (settings or {})), env=env, **options)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()


def ending(process, status):
    """Reading to the end of the pipe also shows that no process that shares it is left."""
    output = process.communicate(timeout=120)[0]
    assert process.returncode == status, output
    return output


def pid_of(path):
    return int(path.read_text())


def tcp_addresses_of(pid):
    """The local address of each of the process's sockets, as /proc writes it."""
    open_files = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # The process opens and closes files meanwhile.
            open_files.add(descriptor.readlink().name)
    rows = (
        line.split()
        for name in ("tcp", "tcp6")
        for line in Path("/proc/net", name).read_text().splitlines()
    )
    return [row[1].partition(":")[0] for row in rows if f"socket:[{row[9]}]" in open_files]


@pytest.mark.parametrize(
    ("how", "procs", "reason"),
    [
        ("launcher", 1, "SIGTERM"),
        ("terminal", 2, "SIGINT"),
        pytest.param("launcher", 2, "SIGUSR1", marks=pytest.mark.slow),
        pytest.param("rank 1", 2, "SIGTERM", marks=pytest.mark.slow),
        pytest.param("file", 2, "the stop file", marks=pytest.mark.slow),
    ],
)
def test_every_stop_ends_in_one_checkpoint_and_status_75(job, tmp_path, how, procs, reason):
    process, run = job("--epochs", 10_000, "--procs", procs), tmp_path / "run"
    wait_until(lambda: len(steps_of(run)) > 3, process)
    if how == "file":
        (run / "STOP").touch()
    else:
        target = pid_of(tmp_path / "1") if how == "rank 1" else process.pid
        for _ in range(2):
            (os.killpg if how == "terminal" else os.kill)(target, signal.Signals[reason])
    ending(process, 75)
    state, last = state_of(run), steps_of(run)[-1]["step"]
    assert (state["state"], state["reason"], state["step"]) == ("paused", reason, last)
    assert [path.name for path in (run / "checkpoints").iterdir()] == [
        f"step-{last:09d}.safetensors"
    ]
    assert not (run / "STOP").exists()


@pytest.mark.slow
def test_a_signal_pauses_sharded_ranks_and_one_rank_goes_on(job, store, tmp_path):
    process = job("--epochs", 10_000, "--procs", 2, settings={"execution.sharded": True})
    wait_until(lambda: len(steps_of(tmp_path / "run")) > 3, process)
    os.kill(pid_of(tmp_path / "1"), signal.SIGTERM)
    ending(process, 75)
    last = state_of(run := tmp_path / "run")["step"]
    assert [path.name for path in (run / "checkpoints").iterdir()] == [f"step-{last:09d}.sharded"]
    earsmith.train(store, run, model="networks:Plain", max_steps=last + 1)
    assert [line["ranks"] for line in steps_of(run)] == [2] * last + [1]


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("hang", "time.sleep"), ("crash", "a planted fault")])
def test_under_ddp_only_the_rank_at_fault_is_blamed(job, tmp_path, monkeypatch, fault, cause):
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    place |= {"WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}
    nodes = []
    for rank in "01":
        for name, value in (place | {"RANK": rank, "GLOO_SOCKET_IFNAME": "lo"}).items():
            monkeypatch.setenv(name, value)
        nodes.append(job(fault=f"{fault}:3:1", settings={"execution.hang_after": 4}))
    healthy, faulty = (ending(node, 1) for node in nodes)
    assert ("lost another rank" in healthy, cause in faulty) == (True, True)
    assert cause in state_of(tmp_path / "run")["reason"]


@pytest.mark.slow
def test_under_torchrun_the_state_says_paused(job, tmp_path):
    process = job("--epochs", 10_000, launcher=torchrun(2))
    wait_until(lambda: len(steps_of(tmp_path / "run")) > 3, process)
    os.kill(pid_of(tmp_path / "1"), signal.SIGUSR1)
    ending(process, 1)
    assert state_of(tmp_path / "run")["state"] == "paused"


def test_a_budget_is_spent_over_several_time_limits(store, tmp_path):
    options = {"model": "networks:Plain", "budget": "5s", "time_limit": "4s", "settings": QUIET}
    states = [earsmith.train(store, tmp_path, **options)["state"]]
    while states[-1] == "paused":
        assert state_of(tmp_path)["reason"] == "the time limit"
        states.append(earsmith.train(store, tmp_path, **options)["state"])
    lines = steps_of(tmp_path)
    assert len(states) > 1
    assert [line["step"] for line in lines] == list(range(1, len(lines) + 1))
    assert lines[-2]["elapsed_seconds"] <= 5 <= lines[-1]["elapsed_seconds"]
    assert 1 < state_of(tmp_path)["decay_step"] < len(lines)


def test_an_evaluation_is_interrupted_and_done_again(job, store, tmp_path):
    process = job("--max-steps", 3, model="Slow", settings={"execution.micro_batch_seconds": 0.1})
    wait_until((tmp_path / "evaluating").exists, process)
    process.terminate()
    ending(process, 75)
    assert len(metrics_of(tmp_path / "run")) == 3
    earsmith.train(store, tmp_path / "run", model="networks:Slow")
    assert metrics_of(tmp_path / "run")[3]["dev_clips"] == 7


@pytest.mark.slow
def test_a_second_job_is_refused_and_a_killed_launcher_leaves_no_process_or_claim(
    job, store, tmp_path
):
    process, run = job("--epochs", 10_000, "--procs", 2), tmp_path / "run"
    wait_until(lambda: steps_of(run), process)
    addresses = tcp_addresses_of(pid_of(tmp_path / "1"))
    assert addresses
    assert all(address.endswith(LOOPBACK_IN_PROC) for address in addresses)
    with pytest.raises(earsmith.UserError, match="is being trained by process"):
        earsmith.train(store, run)
    assert state_of(run)["state"] == "running"
    process.kill()
    ending(process, -9)
    assert earsmith.train(store, run, model="networks:Plain", max_steps=2)["state"] == "finished"


@pytest.mark.slow
def test_a_rank_that_dies_once_is_restarted_from_the_checkpoint(job, tmp_path):
    process = job(
        "--max-steps", 9, "--procs", 2, fault="once:6:1", settings={"checkpoint.every_steps": 4}
    )
    assert "Rank 1 was killed by SIGKILL" in ending(process, 0)
    assert [line["job"] for line in steps_of(tmp_path / "run")] == [1] * 4 + [2] * 5


@pytest.mark.parametrize(
    ("fault", "restarts", "sharded", "message"),
    [
        ("crash", 1, False, "a planted fault"),
        ("hang", 0, False, "time.sleep(1000)"),
        ("freeze", 0, False, "stopped answering"),
        ("crash", 0, True, "a planted fault"),
        ("hang", 0, True, "time.sleep(1000)"),
    ],
)
@pytest.mark.slow
def test_a_rank_that_fails_ends_the_job_with_its_own_error(
    job, tmp_path, fault, restarts, sharded, message
):
    settings = {"execution.restarts": restarts, "execution.hang_after": 4}
    settings["execution.sharded"] = sharded
    output = ending(job("--max-steps", 9, "--procs", 2, fault=f"{fault}:3:1", settings=settings), 1)
    state = state_of(tmp_path / "run")
    assert (state["state"], state["job"]) == ("failed", restarts + 1)
    assert state["reason"].startswith("Rank 1")
    assert message in state["reason"]
    assert message in output


@pytest.mark.slow
def test_a_frozen_rank_0_is_named_and_the_set_up_pauses_on_a_signal(store, tmp_path):
    arguments = ["train", store, "-o", tmp_path / "run", "--model", "freezing:Frozen"]
    process = start_cli(*arguments, "--procs", 2, env={"FROZEN": "0", "PIDS": str(tmp_path)})
    wait_until((tmp_path / "frozen").exists, process)
    process.terminate()
    assert "Rank 0 on" in ending(process, 75)
    state = state_of(tmp_path / "run")
    assert (state["state"], state["reason"]) == ("paused", "SIGTERM")


@pytest.mark.slow
def test_ranks_that_wake_to_a_deleted_run_say_so_once_and_are_not_restarted(job, tmp_path):
    process, run = job("--epochs", 10_000, "--procs", 2), tmp_path / "run"
    wait_until(lambda: steps_of(run), process)
    os.killpg(process.pid, signal.SIGSTOP)
    run.rename(tmp_path / "deleted")
    run.mkdir()
    os.killpg(process.pid, signal.SIGCONT)
    assert ending(process, 2).count("deleted, or taken over") == 1
    assert not list(run.iterdir())


def test_a_full_disk_keeps_the_last_checkpoint(store, tmp_path):
    options = {"model": "networks:Plain", "settings": QUIET | {"model.width": 512}}
    earsmith.train(store, tmp_path, max_steps=2, **options)
    limited = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # noqa: E731
    arguments = ["train", store, "-o", tmp_path, "--model", "networks:Plain", "--max-steps", 4]
    assert "same command" in run_cli(*arguments, status=2, preexec_fn=limited).stderr
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == [
        "step-000000002.safetensors"
    ]
    earsmith.train(store, tmp_path, max_steps=4, **options)
    assert [line["job"] for line in steps_of(tmp_path)] == [1, 1, 3, 3]


def test_files_that_nfs_will_not_delete_do_no_harm(store, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EBUSY, "Device or resource busy")

    monkeypatch.setattr(os, "unlink", refuse)
    settings = QUIET | {
        "checkpoint.every_steps": 1,
        "evaluation.every_steps": 1,
        "evaluation.average": 1,
    }
    result = earsmith.train(store, tmp_path, model="networks:Plain", max_steps=5, settings=settings)
    assert result["state"] == "finished"
