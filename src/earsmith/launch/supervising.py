"""Running a machine's ranks as child processes: for `--procs`, and on each node of a job."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from earsmith.console import copied_to, note, warn
from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER, JobError, UserError
from earsmith.files import write_text
from earsmith.launch.local import EventHandler, LocalRanks, RankExit, run_ranks
from earsmith.launch.rejoining import Rounds, wait_for_predecessor
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.sockets import cores_of_ranks
from earsmith.launch.stops import Interrupted, StopRequests
from earsmith.launch.topology import Node
from earsmith.lock import LockedError, locked
from earsmith.runs.chain import JobChain
from earsmith.runs.folder import Run
from earsmith.settings.run import ExecutionSettings

NODES_SECONDS = 900
# A node that only lost a peer gives up this much later, so that the peer's cause is the job's.
CAUSE_SECONDS = 10.0
# Any other pause of a pod's ranks is due to a signal, which only one pod may have been sent.
_OWN_PAUSES = ("the stop file", "the time limit")


def supervise(
    request: TrainRequest,
    ranks: LocalRanks,
    stops: StopRequests,
    *,
    restarts: int,
    on_event: EventHandler | None = None,
) -> TrainResult:
    """Run the ranks, and after a crash or a hang start them again from the last checkpoint."""
    run = request.run
    for left in reversed(range(restarts + 1)):
        try:
            ended = run_ranks(request, ranks, stops, on_event)
        except Exception as error:  # Most likely from a user's callback. The ranks are gone.
            _record_crash(run, RankExit("abandoned", f"Its launcher failed: {error!r}"), False)
            raise
        if ended.result:
            return ended.result
        if ended.kind == "refused":
            raise UserError(ended.message)
        again = left > 0 and not stops.signal and not request.trial and run.config_file.exists()
        _record_crash(run, ended, again)
        if not again:
            break
        with copied_to(run.logs / "train.log"):
            warn(f"{ended.message}\nRestarting from the last checkpoint ({left} tries left).")
    raise JobError(ended.message)


def supervise_node(
    request: TrainRequest, chain: JobChain, node: Node, stops: StopRequests
) -> TrainResult:
    """Run one node's ranks, in a job that `train --on` submitted, and end the chain when due."""
    if folder := os.environ.get("EARSMITH_JOB_FOLDER"):
        with _watching_for_pause(chain, stops):  # The submitter may have the volume mounted too.
            return _supervise_pod(request, node, Rounds(Path(folder), node), stops)
    execution, is_chained = request.settings.execution, bool(node.job)
    # A node cannot restart the ranks of the others, so there the next job is the restart.
    restarts = execution.restarts if node.count == 1 else 0
    try:
        with _watching_for_pause(chain, stops):
            ranks = _ranks_of_node(chain, node, execution)
            request = request if request.trial else _with_deadline(request)
            result = supervise(request, ranks, stops, restarts=restarts)
    except UserError as error:
        if is_chained:
            chain.end("failed", str(error), EXIT_USER)
        raise
    if is_chained and node.index == 0 and not chain.ending():
        if result["state"] != "paused":
            chain.end("finished", result.get("summary") or result["reason"], 0)
        elif result["reason"] == "the stop file":
            chain.end("paused", result["reason"], EXIT_PAUSED)
    return result


def _supervise_pod(
    request: TrainRequest, node: Node, rounds: Rounds, stops: StopRequests
) -> TrainResult:
    """Run a pod's ranks, and rejoin the other pods whenever one of them fails or is replaced.

    A TrainJob has no successor and may last for weeks, so each checkpoint renews its restarts.
    """
    run, execution = request.run, request.settings.execution
    cores, failures = _cores_of_node(node, execution), 0
    while True:
        try:
            with stops.interrupting():
                if node.index == 0:
                    wait_for_predecessor(run.path)
                counts = rounds.join(len(cores))
        except Interrupted:
            return {"state": "paused", "run": str(run.path)}
        ranks = replace(_among_nodes(cores, node, counts), is_left_behind=rounds.is_left_behind)
        saved_step = run.state_if_sound().get("step", 0)
        ended = run_ranks(request, ranks, stops, None)
        if ended.kind == "refused":
            raise UserError(ended.message)
        if result := ended.result:
            was_evicted = result["state"] == "paused" and result.get("reason") not in _OWN_PAUSES
            if not was_evicted or stops.signal or node.count == 1:
                return result
            note("Another pod was asked to end. Waiting for its replacement.")
            continue
        failures = 1 if run.state_if_sound().get("step", 0) > saved_step else failures + 1
        left = execution.restarts - failures
        again = left >= 0 and not stops.signal and not request.trial
        _record_crash(run, ended, again)
        if not again:
            time.sleep(CAUSE_SECONDS if ended.kind == "abandoned" and not stops.signal else 0)
            raise JobError(ended.message)
        warn(f"{ended.message}\nRestarting from the last checkpoint ({left} tries left).")


def _record_crash(run: Run, ended: RankExit, will_restart: bool) -> None:
    """A rank that was killed recorded nothing, and the others know only that they lost it."""
    with suppress(OSError, LockedError), locked(run.path):
        state = run.state_if_sound().get("state")
        if state == "running" or (state == "failed" and ended.kind == "crashed"):
            run.record("running" if will_restart else "failed", ended.message, exit_status=EXIT_BUG)


def _with_deadline(request: TrainRequest) -> TrainRequest:
    """Count the time limit from when the scheduler started the job, and end before it does."""
    started, ends = (os.environ.get(f"EARSMITH_{name}", "") for name in ("STARTED", "ENDS"))
    began = float(started) if started.isdecimal() else request.started
    granted = max(float(ends) - began, 1) if ends.isdecimal() else None
    if not (limits := list(filter(None, [request.settings.execution.time_limit, granted]))):
        return request
    return replace(request, started=began).overriding({"execution": {"time_limit": min(limits)}})


def _ranks_of_node(chain: JobChain, node: Node, execution: ExecutionSettings) -> LocalRanks:
    cores = _cores_of_node(node, execution)
    is_uniform = node.count == 1 or execution.procs or node.procs or _gpus(execution)
    counts = [len(cores)] * node.count if is_uniform else _rank_counts(chain, node, len(cores))
    return _among_nodes(cores, node, counts)


def _cores_of_node(node: Node, execution: ExecutionSettings) -> list[list[int]]:
    """For each of this node's ranks, the CPUs to pin it to."""
    if gpus := _gpus(execution):
        return [[]] * (execution.procs or gpus)
    return cores_of_ranks(execution.procs or node.procs)


def _gpus(execution: ExecutionSettings) -> int:
    return int(os.environ.get("EARSMITH_GPUS", 0)) if execution.device != "cpu" else 0


def _among_nodes(cores: list[list[int]], node: Node, counts: list[int]) -> LocalRanks:
    """`counts` has the number of ranks of every node."""
    if node.count == 1:
        return LocalRanks(cores)
    return LocalRanks(cores, sum(counts[: node.index]), sum(counts), node.rendezvous)


def _rank_counts(chain: JobChain, node: Node, count: int) -> list[int]:
    """Nodes may differ in their sockets, so each tells the others how many ranks it starts."""
    folder = chain.path / "nodes"
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{node.job}-{index}" for index in range(node.count)]
    write_text(folder / names[node.index], str(count))
    deadline = time.monotonic() + NODES_SECONDS
    while not set(names) <= {path.name for path in folder.iterdir()}:
        if time.monotonic() > deadline:
            raise JobError(f"Not all {node.count} nodes started. Their errors may be above.")
        time.sleep(0.2)
    return [int((folder / name).read_text()) for name in names]


@contextmanager
def _watching_for_pause(chain: JobChain, stops: StopRequests) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            if chain.pause_file.exists():
                note("The scheduler asks this job to end.")
                stops.signal = stops.signal or signal.SIGUSR1
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
