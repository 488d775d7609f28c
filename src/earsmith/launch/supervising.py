"""Running a machine's ranks as child processes: for `--procs`, and on each node of a job."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from earsmith.console import copied_to, note, warn
from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER, JobError, UserError
from earsmith.files import write_text
from earsmith.launch.local import LocalRanks, run_ranks
from earsmith.launch.sockets import cores_of_ranks
from earsmith.launch.stops import StopRequests
from earsmith.launch.topology import Node
from earsmith.lock import LockedError, locked
from earsmith.runs.folder import Run
from earsmith.settings.loading import merged
from earsmith.settings.run import ExecutionSettings

Request = dict[str, Any]
NODES_SECONDS = 900


def count_gpus(execution: ExecutionSettings) -> int:
    if execution.device == "cpu":
        return 0
    import torch

    return torch.cuda.device_count()


def supervise(
    request: Request, team: LocalRanks, restarts: int, stops: StopRequests
) -> dict[str, Any]:
    run = Run(Path(request["output"]))
    for left in reversed(range(restarts + 1)):
        ending = run_ranks("earsmith.training.rank", request, team, stops)
        if ending.kind == "done":
            return ending.result
        if ending.kind == "refused":
            raise UserError(ending.message)
        again = left > 0 and not stops.signal and not request["trial"] and run.config_file.exists()
        with suppress(OSError, LockedError), locked(run.path):
            state = run.state().get("state")
            if state == "running" or (state == "failed" and ending.kind == "crashed"):
                run.record("running" if again else "failed", ending.message, exit_status=EXIT_BUG)
        if not again:
            break
        with copied_to(run.logs / "train.log"):
            warn(f"{ending.message}\nRestarting from the last checkpoint ({left} tries left).")
    raise JobError(ending.message)


def serve_as_node(
    request: Request, run: Run, node: Node, execution: ExecutionSettings, stops: StopRequests
) -> dict[str, Any]:
    """`run` is the user's folder, which in a trial is not the one that the request names."""
    chain, is_chained = run.chain, bool(node.job)
    request = request if request["trial"] else _with_deadline(request, execution.time_limit)
    restarts = (
        execution.restarts if node.count == 1 else 0
    )  # Otherwise the next job is the restart.
    try:
        with _watching_for_pause(run, stops):
            team = _team(run, node, execution)
            result = supervise(request, team, restarts, stops)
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


def _with_deadline(request: Request, limit: float | None) -> Request:
    """The scheduler's clock began before this process did."""
    started, ends = (os.environ.get(f"EARSMITH_{name}", "") for name in ("STARTED", "ENDS"))
    began = float(started) if started.isdecimal() else request["started"]
    limits = [limit, max(float(ends) - began, 1) if ends.isdecimal() else None]
    if not any(limits):
        return request
    chosen = {"execution": {"time_limit": min(filter(None, limits))}}
    return {**request, "started": began, "asked": merged(request["asked"], chosen)}


def _team(run: Run, node: Node, execution: ExecutionSettings) -> LocalRanks:
    procs = execution.procs or node.procs
    gpus = int(os.environ.get("EARSMITH_GPUS", 0)) if execution.device != "cpu" else 0
    cores: list[list[int]] = [[]] * (execution.procs or gpus) if gpus else cores_of_ranks(procs)
    if node.count == 1:
        return LocalRanks(cores)
    counts = [len(cores)] * node.count if procs or gpus else _agree(run, node, len(cores))
    return LocalRanks(cores, sum(counts[: node.index]), sum(counts), node.rendezvous)


def _agree(run: Run, node: Node, count: int) -> list[int]:
    """Nodes may differ in their sockets, so each tells the others how many ranks it starts."""
    folder = run.chain.path / "nodes"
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
def _watching_for_pause(run: Run, stops: StopRequests) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            if run.chain.pause_file.exists():
                note("The scheduler asks this job to end.")
                stops.signal = stops.signal or signal.SIGUSR1
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
