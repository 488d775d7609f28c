"""The nodes of a job as local processes, with the variables that a job script or a pod sets."""

from contextlib import ExitStack

import pytest
from held_workers import HeldWorkers
from support import start_cli, wait_until

from earsmith.errors import JobError
from earsmith.labelling import nodes
from earsmith.launch.topology import Node
from earsmith.lock import holder_token, locked
from earsmith.runs.job_folder import LabelFolder


def test_an_assignment_holds_only_for_its_job_and_while_its_lock_is_held(tmp_path):
    folder = LabelFolder(tmp_path)
    with locked(tmp_path):
        (assignment := nodes.Assignment("7", holder_token(tmp_path), ["a.wav"], 2)).write(folder)
        assert nodes.Assignment.current(folder, "7") == assignment
        assert nodes.Assignment.current(folder, "8") is None
    with locked(tmp_path):
        assert nodes.Assignment.current(folder, "7") is None


def test_a_node_is_waited_for_until_it_lets_go_of_its_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(nodes, "PATIENCE_SECONDS", 0.5)
    polls = []
    with ExitStack() as holding, pytest.raises(JobError, match="Node 1 of 2 stopped"):
        holding.enter_context(locked(tmp_path))
        nodes.wait_for_node(
            Node(0, 2, "7", ""),
            1,
            tmp_path,
            until=lambda: False,
            has_started=lambda: True,
            poll=lambda: polls.append(len(polls) == 4 and holding.close()),
        )
    assert len(polls) > 4


@pytest.mark.slow
def test_a_pod_works_for_the_first_pods_replacement(trained, corpus, tmp_path):
    held, clip = HeldWorkers(tmp_path / "site"), next(corpus.rglob("*.wav"))
    job = {"EARSMITH_JOB": "kubeflow", "EARSMITH_JOB_FOLDER": str(tmp_path), "EARSMITH_NODES": "2"}
    with ExitStack() as stack:

        def start_pod(index):
            env = held.env | job | {"PET_NODE_RANK": str(index), "EARSMITH_GPUS": "0"}
            pod = stack.enter_context(start_cli("label", trained, clip, "-o", tmp_path, env=env))
            stack.callback(pod.kill)
            return pod

        first, second = start_pod(0), start_pod(1)
        held.wait_for(2, first)
        first.terminate()
        assert first.wait(60) == 75
        wait_until(held.are_gone, second)
        start_pod(0)
        held.wait_for(4, second)
