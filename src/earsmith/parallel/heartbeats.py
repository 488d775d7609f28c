"""How ranks learn that one of them is frozen, while they themselves wait in a collective.

Each rank writes a heartbeat to the job's store. Rank 0 reads those of all the others, and they
read only rank 0's. A store that does not answer therefore counts against rank 0, which serves it.
"""

import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from torch.distributed import Store  # type: ignore[attr-defined]

from earsmith.launch.topology import RankInfo

BEAT_SECONDS = 0.5


@dataclass
class Peer:
    rank: int
    host: str | None = None
    has_joined: bool = False
    news: dict[str, Any] = field(default_factory=dict)
    silent_seconds: float = 0.0
    """The reader adds to this, and each heartbeat resets it."""


class Heartbeats:
    def __init__(self, place: RankInfo) -> None:
        self.news: dict[str, Any] = {}
        """JSON values that go out with each heartbeat."""
        self.peers = [Peer(rank) for rank in ([0] if place.rank else range(1, place.size))]
        self._rank, self._stopped = place.rank, threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, store: Store) -> None:
        self._thread = threading.Thread(target=self._beat, args=(store,), daemon=True)
        self._thread.start()

    def mark_all_joined(self) -> None:
        for peer in self.peers:
            peer.has_joined = True

    def stop(self) -> None:
        self._stopped.set()
        if self._thread:
            self._thread.join(4 * BEAT_SECONDS)

    def _beat(self, shared: Store) -> None:
        last: dict[int, bytes] = {}
        with suppress(RuntimeError):  # The store has gone, which the main thread learns too.
            # A connection serves one call at a time, and some calls wait long.
            store = shared.clone()  # type: ignore[attr-defined]
            while not self._stopped.is_set():
                own = [time.time_ns(), socket.gethostname(), self.news]
                store.set(_key(self._rank), json.dumps(own))
                for peer in self.peers:
                    if peer.rank in last or store.check([_key(peer.rank)]):
                        beat = store.get(_key(peer.rank))
                        _, peer.host, news = json.loads(beat)
                        # torchrun's store outlives a job, so only a change is a sign of life.
                        if last.get(peer.rank, beat) != beat:
                            peer.has_joined, peer.news, peer.silent_seconds = True, news, 0.0
                        last[peer.rank] = beat
                self._stopped.wait(BEAT_SECONDS)


def _key(rank: int) -> str:
    return f"earsmith/heartbeat/{rank}"
