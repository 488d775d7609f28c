"""Ends a job whose set-up waits for a rank that is frozen, or never started.

Set-up may rightly take hours, so its collectives have no useful timeout, and no signal breaks
into them. A thread therefore watches the ranks' heartbeats, and ends the process itself.
"""

import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from earsmith.console import duration, note
from earsmith.errors import UserError
from earsmith.launch.pausing import PATIENCE_SECONDS, reason_to_pause
from earsmith.launch.request import TrainRequest
from earsmith.launch.stops import StopRequests
from earsmith.launch.topology import RankInfo
from earsmith.parallel.heartbeats import BEAT_SECONDS, Heartbeats, Peer
from earsmith.parallel.process_group import RENDEZVOUS_TIMEOUT, PeerLostError

# A silent rank is named after this long. No value of `execution.hang_after` ends set-up sooner.
NOTE_SECONDS = 30.0
# After a signal, a rank that answers gets this long to finish its work. torchrun kills at 30 s.
BUSY_SECONDS = 15.0
# Long enough for rank 0's verdict to reach the others.
_VERDICT_SECONDS = 3 * BEAT_SECONDS
_MOST_NAMED = 4


class Verdict(NamedTuple):
    cause: str
    """It names the ranks that the job waited for."""
    pause_reason: str | None
    """None if nothing asked for a pause, so that the job fails."""


class SetupWatch:
    """Time is counted in ticks, not by the clock, so suspending all the ranks is no freeze."""

    def __init__(
        self,
        request: TrainRequest,
        place: RankInfo,
        stops: StopRequests,
        end: Callable[[Verdict], None],
    ) -> None:
        """`end` must end the process."""
        self.heartbeats = Heartbeats(place)
        self.record: Callable[[Verdict], None] = lambda _: None
        """Rank 0 calls this before any rank ends, since torchrun then kills the others."""
        self._request, self._place, self._stops, self._end = request, place, stops, end
        self._watched_thread, self._stopped = threading.get_ident(), threading.Event()
        self._verdict: Verdict | None = None
        self._signalled_seconds, self._has_noted = 0.0, False

    @contextmanager
    def watching(self) -> Iterator[None]:
        if self._place.size == 1:
            yield
            return
        with self._stops.while_blocked() as read_signals:
            thread = threading.Thread(target=self._watch, args=(read_signals,), daemon=True)
            thread.start()
            try:
                yield
            except PeerLostError as error:
                thread.join(_VERDICT_SECONDS)  # The lost rank may only have obeyed a verdict.
                if self._stops.signal and not self._verdict:
                    self._verdict = Verdict(str(error), self._stops.signal.name)
                raise
            finally:
                if not self._verdict:
                    self._stopped.set()
                thread.join()
                self.heartbeats.stop()

    def _watch(self, read_signals: Callable[[], None]) -> None:
        while not self._verdict:
            if self._stopped.wait(BEAT_SECONDS):
                return
            read_signals()
            self._tick()
            self._verdict = self._judge() or self._verdict
        if self._place.rank == 0:
            with suppress(OSError, UserError):
                self.record(self._verdict)
            self.heartbeats.news = {"verdict": self._verdict}
            time.sleep(_VERDICT_SECONDS)
        self._end(self._verdict)

    def _tick(self) -> None:
        """Count the time, and exchange news. A signal to any rank is a signal to them all."""
        for peer in self.heartbeats.peers:
            peer.silent_seconds += BEAT_SECONDS
            if (number := peer.news.get("signal")) and not self._stops.signal:
                self._stops.request(signal.Signals(number))
        self._signalled_seconds += BEAT_SECONDS if self._stops.signal else 0
        self.heartbeats.news = {"signal": self._stops.signal, "is_busy": self._is_busy()}

    def _is_busy(self) -> bool:
        module = sys._current_frames()[self._watched_thread].f_globals.get("__name__", "")
        return not module.startswith(("torch.distributed", "earsmith.parallel"))

    def _judge(self) -> Verdict | None:
        peers = self.heartbeats.peers
        if verdict := peers[0].news.get("verdict"):
            return Verdict(*verdict)
        if silent := [peer for peer in peers if peer.silent_seconds >= PATIENCE_SECONDS]:
            return self._judge_silent(silent)
        if self._place.rank == 0 and self._stops.signal and self._signalled_seconds >= BUSY_SECONDS:
            own = Peer(0, socket.gethostname(), news=self.heartbeats.news)
            if busy := [peer for peer in (own, *peers) if peer.news.get("is_busy")]:
                return Verdict(
                    f"{_names(busy)} did not finish setting up.", self._stops.signal.name
                )
        return None

    def _judge_silent(self, silent: list[Peer]) -> Verdict | None:
        cause = _describe(silent)
        if reason := reason_to_pause(self._request, self._stops):
            return Verdict(cause, reason)
        if any(peer.silent_seconds > self._limit_seconds(peer) for peer in silent):
            waited = duration(max(peer.silent_seconds for peer in silent))
            advice = "Check the machine, or raise execution.hang_after, and run the same command."
            return Verdict(f"{cause} The job gave up after {waited}. {advice}", None)
        if not self._has_noted and any(peer.silent_seconds >= NOTE_SECONDS for peer in silent):
            self._has_noted = True
            note(f"{cause} Rank {self._place.rank} goes on waiting.")
        return None

    def _limit_seconds(self, peer: Peer) -> float:
        """Another machine may take long to start, but must be named before PyTorch times out."""
        if not peer.has_joined and self._place.local_size < self._place.size:
            return 0.9 * RENDEZVOUS_TIMEOUT.total_seconds()
        return max(self._request.settings.execution.hang_after, NOTE_SECONDS)


def _describe(silent: list[Peer]) -> str:
    frozen = [peer for peer in silent if peer.has_joined]
    absent = [peer for peer in silent if not peer.has_joined]
    sentences = (frozen, "stopped answering during set-up"), (absent, "did not join the job")
    return " ".join(f"{_names(peers)} {what}." for peers, what in sentences if peers)


def _names(peers: list[Peer]) -> str:
    names = [f"{peer.rank} on {peer.host}" if peer.host else str(peer.rank) for peer in peers]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return f"Rank {', rank '.join(names[:_MOST_NAMED])}{more}"
