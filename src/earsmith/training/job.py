"""A job is one stretch of a run, from a start to a pause or an end. `state.json` records it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from earsmith.console import copied_to
from earsmith.errors import EXIT_BUG, EXIT_USER, message_for_user
from earsmith.fence import Fence, fenced
from earsmith.launch.local import crash_report, rank_name
from earsmith.launch.pausing import record_pause
from earsmith.launch.request import TrainRequest
from earsmith.launch.stops import StopRequests
from earsmith.lock import LOCK_FILE, holder_token
from earsmith.parallel.process_group import PeerLostError, ProcessGroup
from earsmith.runs.folder import Run
from earsmith.training.setup_watch import Verdict


@dataclass(kw_only=True)
class Job:
    """The job as one rank sees it."""

    request: TrainRequest
    group: ProcessGroup
    stops: StopRequests
    cleanup: ExitStack
    """Closed when the job ends."""
    owns_state: bool = False
    """Whether the job has taken over `state.json`. One that is refused leaves it alone."""

    @property
    def run(self) -> Run:
        return self.request.run

    @property
    def rank_name(self) -> str:
        return rank_name(self.group.rank)

    def begin(self) -> None:
        """Count this job in `state.json`, and start its log. Only rank 0 calls this."""
        run, state = self.run, self.run.state()
        asks_patience = "patience" in self.request.overrides.get("length", {})
        run.record(
            "running",
            "starting",
            job=state.get("job", 0) + 1,
            asked_patience=asks_patience or state.get("asked_patience", False),
        )
        self.owns_state = True
        if not self.request.is_submitted:
            run.chain.forget()
        run.logs.mkdir(exist_ok=True)
        self.cleanup.enter_context(copied_to(run.logs / "train.log"))

    def share_lock(self) -> None:
        """Let every rank write in the run, as long as rank 0 has its lock. All ranks call this."""
        token = self.group.on_first(lambda: holder_token(self.run.path))
        if not self.group.is_first:
            self.cleanup.enter_context(fenced(Fence(self.run.path / LOCK_FILE, token)))
        self.owns_state = True

    def record_verdict(self, verdict: Verdict) -> None:
        if not verdict.pause_reason:
            self._record_failure(verdict.cause, EXIT_BUG)
        elif self.owns_state:
            record_pause(self.run, verdict.pause_reason)

    def watch_for_hangs(self, on_hang: Callable[[str], None]) -> None:
        """`on_hang` is called from another thread, and must end the process."""

        def hung(where: str) -> None:
            self._record_failure(message := f"{self.rank_name} {where}", EXIT_BUG)
            on_hang(message)

        if self.group.size > 1:
            limit_seconds = self.request.settings.execution.hang_after
            self.group.watchdog.start(limit_seconds, hung, self.group.is_waiting)

    @contextmanager
    def recording_failure(self) -> Iterator[None]:
        try:
            yield
        except PeerLostError as error:
            # The rank that was lost may have recorded the real cause.
            if self.group.is_first and self.owns_state and self.run.state()["state"] == "running":
                self._record_failure(str(error), EXIT_BUG)
            raise
        except Exception as error:
            if message := message_for_user(error):
                self._record_failure(message, EXIT_USER)
            else:
                self._record_failure(crash_report(self.group.rank, error), EXIT_BUG)
            raise

    def _record_failure(self, reason: str, exit_status: int) -> None:
        if self.owns_state:
            with suppress(OSError):  # The fault may be a full disk.
                self.run.record("failed", reason, exit_status=exit_status)
