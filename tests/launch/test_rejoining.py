from concurrent.futures import ThreadPoolExecutor

import pytest
from support import wait_until

from earsmith.errors import JobError
from earsmith.launch import rejoining, supervising
from earsmith.launch.local import RankExit
from earsmith.launch.request import TrainRequest
from earsmith.launch.stops import StopRequests
from earsmith.launch.topology import Node
from earsmith.lock import locked


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, seconds in (("_POLL", 0.01), ("_LOOK", 0), ("JOIN_TIMEOUT", 30)):
        monkeypatch.setattr(rejoining, f"{name}_SECONDS", seconds)


def pod_of(folder, index, count):
    return rejoining.Rounds(folder, Node(index, count, "", ""))


def test_a_new_pod_waits_until_the_others_have_left_their_round(tmp_path, monkeypatch):
    pods = [pod_of(tmp_path, index, 8) for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda i: pods[i].join(i + 1), range(8))) == [[*range(1, 9)]] * 8
        replacement = pool.submit(pod_of(tmp_path, 7, 8).join, 2)
        wait_until((tmp_path / "rounds/1-7").exists)
        assert not replacement.done()
        assert not pods[0].is_left_behind()
        monkeypatch.setattr(rejoining, "TERMINATION_GRACE_SECONDS", 0)
        assert pods[0].is_left_behind()
        counts = [*pool.map(lambda one: one.join(2), pods[:7]), replacement.result()]
    assert counts == [[2] * 8] * 8
    assert not pods[0].is_left_behind()


def test_a_node_that_never_joins_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(rejoining, "JOIN_TIMEOUT_SECONDS", 0)
    with pytest.raises(JobError, match=r"Node 1 did not join.*ReadWriteMany"):
        pod_of(tmp_path, 0, 2).join(1)


def test_a_pod_that_waits_for_another_pauses_at_its_time_limit(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(rejoining, "PATIENCE_SECONDS", 0)
    monkeypatch.setenv("EARSMITH_JOB_FOLDER", str(tmp_path / "job"))
    overrides = {"execution": {"time_limit": 60}}
    request = TrainRequest(
        data=[""], output=str(tmp_path), overrides=overrides, trial=False, started=0
    )
    node = Node(0, 2, "", "")
    result = supervising.supervise_node(request, request.run.chain, node, StopRequests())
    assert (result["state"], result["reason"]) == ("paused", "the time limit")
    assert "Node 1 did not join" in capsys.readouterr().err


def test_a_pod_waits_for_the_lock_of_the_one_that_it_replaces(tmp_path):
    with ThreadPoolExecutor() as pool:
        with locked(tmp_path):
            waiting = pool.submit(rejoining.wait_for_predecessor, tmp_path)
            with pytest.raises(TimeoutError):
                waiting.result(0.2)
        waiting.result(60)


def test_each_checkpoint_renews_a_pods_restarts(tmp_path, monkeypatch):
    overrides = {"execution": {"restarts": 2}}
    request = TrainRequest(
        data=[""], output=str(tmp_path), overrides=overrides, trial=False, started=0
    )
    saved_steps = [10, 20, 30, 40, 40, 40, 50]

    def crash(*_):
        request.run.record("running", "", step=saved_steps.pop(0))
        return RankExit("crashed", "Rank 0 died.")

    monkeypatch.setattr(supervising, "run_ranks", crash)
    monkeypatch.setenv("EARSMITH_JOB_FOLDER", str(tmp_path / "job"))
    with pytest.raises(JobError, match="Rank 0 died"):
        supervising.supervise_node(request, request.run.chain, Node(0, 1, "", ""), StopRequests())
    assert saved_steps == [50]
