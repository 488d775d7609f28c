"""Running a machine's ranks as child processes: for `--procs`, and on each node of a job."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from earsmith.console import copied_to, note, warn
from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER, JobError, UserError
from earsmith.fence import Fence, LockLostError, fenced
from earsmith.launch.local import EventHandler, LocalRanks, RankExit, run_ranks
from earsmith.launch.nodes import among_nodes, cores_of_node, ranks_of_node
from earsmith.launch.pausing import (
    NodesAbsentError,
    granted_time,
    pause_message,
    paused_result,
    reason_to_pause,
    record_pause,
    watching_for_pause,
)
from earsmith.launch.rejoining import Rounds, wait_for_predecessor
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.stops import Interrupted, StopRequests
from earsmith.launch.topology import Node
from earsmith.lock import LOCK_FILE, LockedError, locked
from earsmith.runs.chain import JobChain
from earsmith.runs.folder import Run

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
    with _watching_folder(request) as is_deleted:
        ranks = replace(ranks, is_left_behind=is_deleted)
        for left in reversed(range(restarts + 1)):
            try:
                ended = run_ranks(request, ranks, stops, on_event)
            except LockLostError:
                raise
            except Exception as error:  # Most likely from a user's callback. The ranks are gone.
                _record_crash(run, RankExit("abandoned", f"Its launcher failed: {error!r}"), False)
                raise
            if result := _result_of(run, ended, is_deleted):
                return result
            again = left > 0 and not stops.signal and not request.trial and run.config_file.exists()
            _record_crash(run, ended, again)
            if not again:
                break
            with copied_to(run.log_file):
                warn(f"{ended.message}\nRestarting from the last checkpoint ({left} tries left).")
        raise JobError(ended.message)


def supervise_node(
    request: TrainRequest, chain: JobChain, node: Node, stops: StopRequests
) -> TrainResult:
    """Run one node's ranks, in a job that `train --on` submitted, and end the chain when due."""
    if folder := os.environ.get("EARSMITH_JOB_FOLDER"):
        # The submitter may have the volume mounted too.
        with watching_for_pause(chain, stops), _watching_folder(request) as is_deleted:
            return _supervise_pod(request, node, Rounds(Path(folder), node), stops, is_deleted)
    execution, is_chained = request.settings.execution, bool(node.job)
    # A node cannot restart the ranks of the others, so there the next job is the restart.
    restarts = execution.restarts if node.count == 1 else 0
    try:
        with watching_for_pause(chain, stops):
            request = request if request.trial else _with_deadline(request)
            ranks = ranks_of_node(chain, node, execution, lambda: reason_to_pause(request, stops))
            result = supervise(request, ranks, stops, restarts=restarts)
    except NodesAbsentError as absence:
        result = _pause_without_ranks(request.run, absence)
    except UserError as error:
        if is_chained and not isinstance(error, LockLostError):
            chain.end("failed", str(error), EXIT_USER)
        raise
    if is_chained and node.index == 0 and not chain.ending():
        if result["state"] != "paused":
            chain.end("finished", result.get("summary") or result["reason"], 0)
        elif result["reason"] == "the stop file":
            chain.end("paused", result["reason"], EXIT_PAUSED)
    return result


def _supervise_pod(
    request: TrainRequest,
    node: Node,
    rounds: Rounds,
    stops: StopRequests,
    is_deleted: Callable[[], bool],
) -> TrainResult:
    """Run a pod's ranks, and rejoin the other pods whenever one of them fails or is replaced.

    A TrainJob has no successor and may last for weeks, so each checkpoint renews its restarts.
    """
    run, execution = request.run, request.settings.execution
    cores, failures = cores_of_node(node, execution), 0
    while True:
        try:
            with stops.interrupting():
                if node.index == 0:
                    wait_for_predecessor(run.path)
                counts = rounds.join(len(cores), lambda: reason_to_pause(request, stops))
        except Interrupted:
            return {"state": "paused", "run": str(run.path)}
        except NodesAbsentError as absence:
            return _pause_without_ranks(run, absence)
        ranks = replace(
            among_nodes(cores, node, counts),
            is_left_behind=lambda: is_deleted() or rounds.is_left_behind(),
        )
        saved_step = run.state_if_sound().get("step", 0)
        ended = run_ranks(request, ranks, stops, None)
        if result := _result_of(run, ended, is_deleted):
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


def _pause_without_ranks(run: Run, absence: NodesAbsentError) -> TrainResult:
    note(pause_message(absence.pause_reason, absence.cause))
    return paused_result(run, absence.pause_reason)


@contextmanager
def _watching_folder(request: TrainRequest) -> Iterator[Callable[[], bool]]:
    """Yield a test of whether the run was deleted, after which this process cannot write there."""
    if request.trial:  # The first node deletes a trial's folder while the others may still run.
        yield lambda: False
        return
    with fenced(Fence(request.run.path / LOCK_FILE)) as fence:
        yield fence.is_deleted


def _result_of(run: Run, ended: RankExit, is_deleted: Callable[[], bool]) -> TrainResult | None:
    """None after a crash or a hang."""
    if is_deleted():
        raise LockLostError(run.path)
    if ended.kind == "refused":
        raise UserError(ended.message)
    if ended.kind == "paused" and ended.result:
        note(pause_message(reason := ended.result["reason"], ended.message))
        if run.state_file.exists():  # Rank 0 has recorded nothing if it was the silent one.
            with suppress(OSError, LockedError), locked(run.path):
                record_pause(run, reason)
    return ended.result


def _record_crash(run: Run, ended: RankExit, will_restart: bool) -> None:
    """A rank that was killed recorded nothing, and the others know only that they lost it."""
    with suppress(OSError, LockedError), locked(run.path):
        state = run.state_if_sound().get("state")
        if state == "running" or (state == "failed" and ended.kind == "crashed"):
            run.record("running" if will_restart else "failed", ended.message, exit_status=EXIT_BUG)


def _with_deadline(request: TrainRequest) -> TrainRequest:
    began, limit = granted_time(request.started, request.settings.execution.time_limit)
    if not limit:
        return request
    return replace(request, started=began).overriding({"execution": {"time_limit": limit}})
