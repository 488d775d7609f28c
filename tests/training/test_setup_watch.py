"""The ranks here are threads that share a store. `test_stopping.py` freezes real processes."""

import queue
import signal
import threading

import pytest
from torch.distributed import HashStore

from earsmith.launch import nodes
from earsmith.launch.request import TrainRequest
from earsmith.launch.stops import StopRequests
from earsmith.launch.supervising import supervise_node
from earsmith.launch.topology import Node, RankInfo
from earsmith.parallel import heartbeats
from earsmith.training import setup_watch


def request_for(folder, **execution):
    overrides = {"execution": execution}
    return TrainRequest(data=[""], output=str(folder), overrides=overrides, trial=False, started=0)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts these of three ranks. Returns their `StopRequests`, and a queue of their verdicts."""
    monkeypatch.setattr(heartbeats, "BEAT_SECONDS", 0.01)
    for name, seconds in {"BEAT": 0.01, "PATIENCE": 0.5, "NOTE": 0.6, "BUSY": 0.1}.items():
        monkeypatch.setattr(setup_watch, f"{name}_SECONDS", seconds)
    monkeypatch.setattr(setup_watch, "_VERDICT_SECONDS", 0)
    store, verdicts, done, threads = HashStore(), queue.Queue(), threading.Event(), []

    def set_up(request, rank, stops):
        watch = setup_watch.SetupWatch(request, RankInfo(rank, 3, rank, 3), stops, verdicts.put)
        watch.heartbeats.start(store)
        with watch.watching():
            done.wait()

    def start(ranks, **execution):
        stops = {rank: StopRequests() for rank in ranks}
        for rank in ranks:
            given = request_for(tmp_path, **execution), rank, stops[rank]
            threads.append(threading.Thread(target=set_up, args=given))
            threads[-1].start()
        return stops, verdicts

    yield start
    done.set()
    for thread in threads:
        thread.join()


@pytest.mark.parametrize(
    ("absent", "execution", "reason"),
    [
        (0, {"time_limit": 1}, "the time limit"),
        (1, {"time_limit": 1}, "the time limit"),
        (2, {"hang_after": 0.1}, None),
    ],
)
def test_every_rank_names_the_one_that_never_starts(start, absent, execution, reason):
    _, verdicts = start({0, 1, 2} - {absent}, **execution)
    for verdict in (verdicts.get(timeout=60), verdicts.get(timeout=60)):
        assert verdict.cause.startswith(f"Rank {absent} did not join")
        assert verdict.pause_reason == reason


def test_a_slow_set_up_outlasts_every_limit_but_not_a_signal_to_any_rank(start):
    stops, verdicts = start({0, 1, 2}, time_limit=1, hang_after=0.1)
    with pytest.raises(queue.Empty):
        verdicts.get(timeout=1)
    stops[2].signal = signal.SIGTERM
    assert [verdicts.get(timeout=60).pause_reason for _ in stops] == ["SIGTERM"] * 3


def test_a_node_pauses_and_names_the_one_that_never_starts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(nodes, "PATIENCE_SECONDS", 0)
    request, stops = request_for(tmp_path), StopRequests()
    stops.signal = signal.SIGTERM
    result = supervise_node(request, request.run.chain, Node(0, 2, "7", ""), stops)
    assert result["state"] == "paused"
    assert "Node 1 of 2 did not start" in capsys.readouterr().err
