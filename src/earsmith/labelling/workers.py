"""Running the workers that transcribe, on one machine or on each node of a job, and finishing."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from earsmith.audio.speech import require_detector
from earsmith.console import copied_to, duration, note
from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER, JobError, UserError, message_for_user
from earsmith.fence import LockLostError, fenced
from earsmith.inference.loading import ModelSource
from earsmith.labelling.finishing import finish
from earsmith.labelling.nodes import POLL_SECONDS, Assignment, wait_for_node
from earsmith.labelling.outputs import check_outputs
from earsmith.labelling.progress import LabelProgress, save_fraction
from earsmith.labelling.request import LabelRequest, LabelResult
from earsmith.labelling.sizing import Machine, estimated_seconds
from earsmith.labelling.transcribing import transcribe_share
from earsmith.launch.local import LocalRanks, started_ranks
from earsmith.launch.pausing import (
    granted_time,
    reason_to_pause_job,
    record_pause,
    watching_for_pause,
)
from earsmith.launch.queueing import check_is_idle
from earsmith.launch.stops import Interrupted, StopRequests, stop_requests
from earsmith.launch.topology import Node, node_of_job
from earsmith.lock import holder_token
from earsmith.runs.chain import JobChain
from earsmith.runs.job_folder import LabelFolder
from earsmith.settings.run import ExecutionSettings
from earsmith.waiting import wait_for_lock

WORKER_MODULE = "earsmith.labelling.worker"
_ALONE = Node(index=0, count=1, job="", rendezvous="")


class _Paused(BaseException):
    """Ends the work at once, as `Interrupted` does. Its text is the reason."""


def run_labelling(request: LabelRequest, execution: ExecutionSettings) -> LabelResult:
    """A signal, `cancel` or the time limit pauses the work, and the same request continues it."""
    folder, node = LabelFolder(request.folder), node_of_job()
    started, time_limit, chain = time.time(), execution.time_limit, None
    with stop_requests() as stops, ExitStack() as stack:
        if node:
            started, time_limit = granted_time(started, time_limit)
            stack.enter_context(watching_for_pause(folder.chain, stops))
            pod_folder = os.environ.get("EARSMITH_JOB_FOLDER")
            chain = JobChain(Path(pod_folder)) if pod_folder else folder.chain if node.job else None
            if execution.device == "auto" and os.environ.get("EARSMITH_GPUS") == "0":
                execution = execution.model_copy(update={"device": "cpu"})
        job = _Job(request, execution, node or _ALONE, chain, stops, started, time_limit)
        try:
            with stops.interrupting():
                return job.follow() if job.node.index else job.lead()
        except (Interrupted, _Paused) as pause:
            return LabelResult(state="paused", output=request.output, reason=job.reason_of(pause))
        except UserError as error:
            if chain and not chain.ending() and not isinstance(error, LockLostError):
                chain.end("failed", str(error), EXIT_USER)
            raise


@dataclass(frozen=True)
class _Job:
    """The job as one of its nodes sees it."""

    request: LabelRequest
    execution: ExecutionSettings
    node: Node
    chain: JobChain | None
    """Where the nodes of a submitted job learn that it has ended."""
    stops: StopRequests
    started: float
    time_limit: float | None

    @property
    def folder(self) -> LabelFolder:
        return LabelFolder(self.request.folder)

    def lead(self) -> LabelResult:
        """The part of the first node, or of a machine that works alone."""
        request, folder, node = self.request, self.folder, self.node
        request.check_options()
        request.check_audio()
        require_detector()
        check_outputs(request)
        if not self.chain:
            check_is_idle(folder)
        machine, recordings = self._machine(), request.recordings()
        seconds = estimated_seconds(recordings)
        with self._holding_folder():
            count, token = machine.count_workers(seconds / node.count), holder_token(folder.path)
            assignment = Assignment(node.job, token, list(map(str, recordings)), count)
            assignment.write(folder)
            if (in_all := count * node.count) > 1:
                on_nodes = f" on {node.count} nodes" * (node.count > 1)
                note(f"Labelling about {duration(seconds)} with {in_all} workers{on_nodes}.")
            with LabelProgress(folder, assignment.scratch(folder), seconds) as progress:

                def poll() -> None:
                    self._poll()
                    progress.refresh()

                if count > 1 or self.chain:
                    self._run_workers(assignment, machine, poll)
                else:
                    self._work_here(assignment, progress)
                for index in range(1, node.count):
                    place = assignment.node_folder(folder, index)
                    is_done = assignment.done_file(folder, index).exists
                    wait_for_node(
                        node, index, place, until=is_done, has_started=place.exists, poll=poll
                    )
            result = finish(request)
            summary = f"{result['kept']['clips']:,} clip(s) are in {result['manifest']}"
            if unreadable := len(result["unreadable"]):
                summary += f", and {unreadable:,} recording(s) cannot be read"
            save_fraction(folder, 1)
            folder.record("finished", summary)
            if self.chain:
                self.chain.end("finished", summary, 0)
            return result

    def follow(self) -> LabelResult:
        """The part of any other node. It begins again if the first node's pod is replaced."""
        folder, node, chain = self.folder, self.node, self.chain
        assert chain
        served: Assignment | None = None

        def has_served() -> bool:
            return served is not None

        def has_news() -> bool:
            current = Assignment.current(folder, node.job)
            return bool(chain.ending() or current not in (None, served))

        while True:
            wait_for_node(
                node, 0, folder.path, until=has_news, has_started=has_served, poll=self._poll
            )
            if (ending := chain.ending()) and ending["state"] == "finished":
                return LabelResult(state="finished", output=self.request.output)
            self._poll()
            if served := Assignment.current(folder, node.job):
                with (
                    suppress(LockLostError),
                    fenced(served.fence(folder)),
                    wait_for_lock(served.node_folder(folder, node.index), "labelling"),
                ):
                    self._run_workers(served, self._machine(), self._poll)
                    served.done_file(folder, node.index).touch()

    def reason_of(self, pause: BaseException) -> str:
        return self.stops.signal.name if self.stops.signal else str(pause)

    def _pause_reason(self) -> str | None:
        return reason_to_pause_job(self.folder, self.stops, self.started, self.time_limit)

    def _poll(self) -> None:
        """Raises if the job should pause, or another node has ended it."""
        if reason := self._pause_reason():
            raise _Paused(reason)
        if self.chain and (ending := self.chain.ending()) and ending["exit_status"]:
            kinds = {EXIT_PAUSED: _Paused, EXIT_USER: UserError}
            raise kinds.get(ending["exit_status"], JobError)(ending["reason"])

    def _machine(self) -> Machine:
        names = filter(None, [self.request.model, self.request.second_model])
        return Machine(
            [ModelSource.find(name, self.request.network) for name in names], self.execution
        )

    def _listed(self, assignment: Assignment) -> LabelRequest:
        return replace(self.request, audio=tuple(assignment.recordings))

    @contextmanager
    def _holding_folder(self) -> Iterator[None]:
        """Hold the lock, keep the log, and record how the work ends unless it finishes."""
        folder = self.folder
        with wait_for_lock(folder.path, "labelling"):
            folder.logs.mkdir(parents=True, exist_ok=True)
            if not self.chain:
                folder.chain.forget()
            folder.record("running", "")
            try:
                with copied_to(folder.log_file):
                    yield
            except (Interrupted, _Paused) as pause:
                record_pause(folder, self.reason_of(pause))
                raise
            except Exception as error:
                message = message_for_user(error)
                with suppress(OSError):  # The fault may be a full disk.
                    status = EXIT_USER if message else EXIT_BUG
                    folder.record("failed", message or str(error), exit_status=status)
                raise

    def _work_here(self, assignment: Assignment, progress: LabelProgress) -> None:
        """A single worker needs no process of its own."""

        def should_stop() -> bool:
            progress.refresh()
            return bool(self._pause_reason())

        request, device = self._listed(assignment), self.execution.device
        if not transcribe_share(request, 0, 1, device, should_stop, progress.add):
            raise _Paused(self._pause_reason())

    def _run_workers(
        self, assignment: Assignment, machine: Machine, poll: Callable[[], None]
    ) -> None:
        """Run this node's workers until all are done. The first that fails ends the others."""
        count, node = assignment.workers_per_node, self.node
        task = {
            "request": asdict(self._listed(assignment)),
            "device": self.execution.device,
            "token": assignment.token,
            "logs": str(assignment.scratch(self.folder)),
            "environments": machine.environments(count),
        }
        ranks = LocalRanks(
            [[]] * count, first_rank=node.index * count, world_size=node.count * count
        )
        with started_ranks(WORKER_MODULE, task, ranks) as workers:
            while True:
                statuses = [process.poll() for process in workers.processes]
                if any(statuses) or None not in statuses:
                    break
                poll()
                if not assignment.is_in_force(self.folder):
                    raise LockLostError(self.folder.path)
                time.sleep(POLL_SECONDS)
            exits = workers.exits("--procs")
        for status, ended in zip(statuses, exits, strict=True):
            if status and ended.kind == "displaced":
                raise LockLostError(self.folder.path)
            if status and ended.kind == "refused":
                raise UserError(ended.message)
            if status:
                raise JobError(f"{ended.message}\nThe same command continues.")
