"""The ranks of a job. With one rank every operation is local, and no group is started."""

import json
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

from earsmith.errors import JobError
from earsmith.launch.topology import RankInfo
from earsmith.parallel.rendezvous import NOTE_SCHEME, meet
from earsmith.parallel.shared_sum import SharedSum, shared_sum
from earsmith.parallel.watchdog import Watchdog

MEETING = timedelta(minutes=15)
# Rank 0 may prepare a corpus while the others wait. If it dies, they learn of it at once.
SET_UP = timedelta(days=7)


class PeerLostError(JobError):
    """Another rank died or hangs. Its own error is the one to show."""


class ProcessGroup:
    def __init__(self, place: RankInfo) -> None:
        self.place, self.rank, self.size = place, place.rank, place.size
        self.device = torch.device("cpu")
        self.watchdog = Watchdog()
        self._patient: Any = None
        self._prompt: Any = None
        self._shared: tuple[int, SharedSum | None] = 0, None
        if self.size > 1:
            self._patient = distributed.new_group(backend="gloo", timeout=SET_UP)

    def use(self, device: torch.device, hang_seconds: float) -> None:
        """From here on tensors are on `device`, and a rank that hangs is not waited for."""
        self.device = device
        if self.size > 1:
            # Longer than a rank's own watchdog takes, so that the one that hangs speaks first.
            timeout = timedelta(seconds=1.1 * hang_seconds + 3)
            backend = "nccl" if device.type == "cuda" else "gloo"
            with self._meeting():
                self._prompt = distributed.new_group(backend=backend, timeout=timeout)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value. This waits for as long as set-up may take."""
        if self.size == 1:
            return [value]
        data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        with self._meeting():
            longest = torch.tensor(len(data))
            distributed.all_reduce(longest, distributed.ReduceOp.MAX, self._patient)
            padded = torch.nn.functional.pad(data, (0, int(longest) - len(data)), value=ord(" "))
            parts = [torch.empty_like(padded) for _ in range(self.size)]
            distributed.all_gather(parts, padded, self._patient)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def sum_(self, values: Tensor) -> None:
        if self.size > 1:
            with self._meeting():
                distributed.all_reduce(values, group=self._prompt)

    def sum_gradients_(self, values: Tensor) -> None:
        """As `sum_`, for the fp32 buffer that every step sums."""
        is_local = self.device.type == "cpu" and self.place.local_size == self.size > 1
        if is_local and self._shared[0] != len(values):
            self.sum(0)  # `gather` would wait for days for a rank that hangs in this step.
            self._shared = len(values), shared_sum(len(values), self.rank, self.size, self.gather)
        if shared := self._shared[1]:
            shared.sum_(values, lambda: self.sum_(torch.zeros(1)))
        else:
            self.sum_(values)

    def sum(self, *numbers: float) -> list[float]:
        values = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        self.sum_(values)
        return values.tolist()

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            with self._meeting():
                distributed.broadcast(tensor.detach(), 0, self._prompt)

    @contextmanager
    def _meeting(self) -> Iterator[None]:
        try:
            with self.watchdog.resting():
                yield
        except RuntimeError as error:
            raise _lost(self.place, error) from None


@contextmanager
def join_process_group(place: RankInfo, shared: Path) -> Iterator[ProcessGroup]:
    """`shared` is a folder that every rank can see."""
    if place.size == 1:
        yield ProcessGroup(place)
        return
    if place.local_size == place.size:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    try:
        is_by_note = place.rendezvous.startswith(NOTE_SCHEME)
        url, store = (
            (None, meet(place, shared, MEETING)) if is_by_note else (place.rendezvous, None)
        )
        distributed.init_process_group("gloo", url, MEETING, place.size, place.rank, store)
        group = ProcessGroup(place)
    except RuntimeError as error:
        raise _lost(place, error) from None
    try:
        yield group
    finally:
        group.watchdog.stop()
        if group.device.type == "cpu" or sys.exception() is None:  # NCCL waits for lost peers.
            distributed.destroy_process_group()


def _lost(place: RankInfo, error: Exception) -> PeerLostError:
    cause = str(error).strip().partition("\n")[0].rpartition("] ")[2][:200]
    return PeerLostError(
        f"Rank {place.rank} on {socket.gethostname()} lost another rank, which died or hangs "
        f"({cause})."
    )
