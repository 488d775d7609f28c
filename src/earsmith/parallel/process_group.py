"""The ranks of a job. With one rank every operation is local, and no group is started."""

import json
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch import Tensor

from earsmith.errors import JobError, UserError, message_for_user
from earsmith.launch.topology import RankInfo
from earsmith.parallel.heartbeats import Heartbeats
from earsmith.parallel.rendezvous import open_store
from earsmith.parallel.shared_sum import SharedSum, shared_sum
from earsmith.parallel.watchdog import Watchdog

RENDEZVOUS_TIMEOUT = timedelta(minutes=15)
# Rank 0 may prepare a corpus while the others wait. If it dies, they learn of it at once,
# and if it freezes, from its heartbeat.
SETUP_TIMEOUT = timedelta(days=7)
# NCCL takes its memory at its first sum of each size, which must come before the memory probe.
_WARM_UP_ELEMENTS = 1, 1 << 23


Result = TypeVar("Result")


class PeerLostError(JobError):
    """Another rank died or hangs. Its own error is the one to show."""


class ProcessGroup:
    def __init__(self, rank: RankInfo) -> None:
        self.info, self.rank, self.size = rank, rank.rank, rank.size
        self.is_first = self.rank == 0
        self.device = torch.device("cpu")
        self.watchdog = Watchdog()
        self._setup_group: Any = None
        self.step_group: Any = None
        """PyTorch's group for tensors on the device."""
        self._host_group: Any = None
        self._shared: dict[int, SharedSum | None] = {}
        if self.size > 1:
            self._setup_group = distributed.new_group(backend="gloo", timeout=SETUP_TIMEOUT)

    def use_device(self, device: torch.device, hang_seconds: float) -> None:
        """From here on tensors are on `device`, and a rank that hangs is not waited for."""
        self.device = device
        # Longer than a rank's own watchdog takes, so that the one that hangs reports first.
        self._timeout = timedelta(seconds=1.1 * hang_seconds + 3)
        if self.size > 1:
            self.step_group = self._host_group = self.subgroup([list(range(self.size))])
        if self.size > 1 and device.type == "cuda":
            with self._collective():
                self._host_group = distributed.new_group(backend="gloo", timeout=self._timeout)
            for count in _WARM_UP_ELEMENTS:
                self.sum_(torch.zeros(count, device=device))

    def subgroup(self, members: list[list[int]]) -> Any:
        """Every rank gives the same lists of ranks, and gets the device's group for its own."""
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        with self._collective():
            return distributed.new_subgroups_by_enumeration(members, self._timeout, backend)[0]

    def background_group(self) -> Any:
        """A group for another thread to use, which waits as long as a disk may take."""
        with self._collective():
            return distributed.new_group(backend="gloo", timeout=SETUP_TIMEOUT)

    def gather(self, value: Any) -> list[Any]:
        """Every rank's JSON value. This waits for as long as set-up may take."""
        if self.size == 1:
            return [value]
        data = torch.frombuffer(bytearray(json.dumps(value).encode()), dtype=torch.uint8)
        with self._collective():
            longest = torch.tensor(len(data))
            distributed.all_reduce(longest, distributed.ReduceOp.MAX, self._setup_group)
            padded = torch.nn.functional.pad(data, (0, int(longest) - len(data)), value=ord(" "))
            parts = [torch.empty_like(padded) for _ in range(self.size)]
            distributed.all_gather(parts, padded, self._setup_group)
        return [json.loads(part.numpy().tobytes()) for part in parts]

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Only rank 0 works. Every rank gets its result, which must be JSON, or its `UserError`."""
        result, refusal = None, None
        try:
            with self.watchdog.resting():
                result = work() if self.is_first else None
        except (UserError, OSError) as error:
            if self.size == 1 or (refusal := message_for_user(error)) is None:
                raise
        shared: Result
        shared, refusal = self.gather([result, refusal])[0]
        if refusal:
            raise UserError(refusal)
        return shared

    @contextmanager
    def patiently(self) -> Iterator[None]:
        """For work that may wait long for a disk: it is no hang, and all ranks end it together."""
        self.barrier()
        with self.watchdog.resting():
            yield
        self.gather(None)

    def barrier(self) -> None:
        """Wait for the others, but not for one that hangs. `gather` would wait days for it."""
        self.least(0)

    def least(self, number: int) -> int:
        """The least of the ranks' numbers. It does not wait for the device."""
        if self.size == 1:
            return number
        least = torch.tensor(number)
        with self._collective():
            distributed.all_reduce(least, distributed.ReduceOp.MIN, self._host_group)
        return int(least)

    def sum_(self, values: Tensor) -> None:
        if self.size > 1:
            with self._collective():
                distributed.all_reduce(values, group=self.step_group)

    def sum_gradients_(self, values: Tensor) -> None:
        """As `sum_`, for an fp32 buffer that every step sums."""
        is_local = self.device.type == "cpu" and self.info.local_size == self.size > 1
        if is_local and len(values) not in self._shared:
            self.barrier()
            self._shared[len(values)] = shared_sum(len(values), self.rank, self.size, self.gather)
        if shared := self._shared.get(len(values)):
            shared.sum_(values, self._start_barrier)
        else:
            self.sum_(values)

    def sum(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(map(float, numbers))
        values = torch.tensor(numbers, dtype=torch.float64, device=self.device)
        self.sum_(values)
        return values.tolist()

    def broadcast_(self, tensors: Iterable[Tensor]) -> None:
        """Give every rank the values that rank 0 has."""
        for tensor in tensors if self.size > 1 else ():
            with self._collective():
                distributed.broadcast(tensor.detach(), 0, self.step_group)

    def is_waiting(self, frame: FrameType) -> bool:
        """Whether this rank, whose innermost frame this is, waits for the others.

        An NCCL call returns at once, and the host waits later, wherever it next needs a result.
        So on a GPU, work that is still queued is the sign.
        """
        if self.device.type == "cuda":
            return not torch.cuda.default_stream(self.device).query()
        return bool(frame.f_globals.get("__name__", "").startswith("torch.distributed"))

    @contextmanager
    def blaming_peers(self) -> Iterator[None]:
        """For PyTorch's engines, whose errors may come from the model or from a lost rank."""
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, distributed.DistError) or "gloo" in str(error).lower():
                raise _peer_lost(self.info, error) from None
            raise

    def _start_barrier(self) -> Callable[[], None]:
        with self._collective():
            work = distributed.all_reduce(torch.zeros(1), group=self.step_group, async_op=True)

        def wait() -> None:
            with self._collective():
                work.wait()

        return wait

    @contextmanager
    def _collective(self) -> Iterator[None]:
        """Waiting for other ranks is no hang of this one, and their failure is not its fault."""
        try:
            with self.watchdog.resting():
                yield
        except RuntimeError as error:
            raise _peer_lost(self.info, error) from None


@contextmanager
def join_process_group(
    rank: RankInfo, shared: Path, heartbeats: Heartbeats | None = None
) -> Iterator[ProcessGroup]:
    """`shared` is a folder that every rank can see. `heartbeats` start as soon as they can."""
    if rank.size == 1:
        yield ProcessGroup(rank)
        return
    if rank.local_size == rank.size:
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    try:
        with open_store(rank, shared, RENDEZVOUS_TIMEOUT) as store:
            if heartbeats:
                heartbeats.start(store)
            distributed.init_process_group(
                "gloo", None, RENDEZVOUS_TIMEOUT, rank.size, rank.rank, store
            )
        group = ProcessGroup(rank)
    except RuntimeError as error:
        raise _peer_lost(rank, error) from None
    try:
        yield group
    finally:
        group.watchdog.stop()
        if group.device.type == "cpu" or sys.exception() is None:  # NCCL waits for lost peers.
            distributed.destroy_process_group()


def _peer_lost(rank: RankInfo, error: Exception) -> PeerLostError:
    # NCCL's first line names only the kind of error. What went wrong follows this heading.
    text = str(error).partition("Last error:")[2].strip() or str(error).strip()
    cause = text.partition("\n")[0].rpartition("] ")[2][:200]
    return PeerLostError(
        f"Rank {rank.rank} on {socket.gethostname()} lost another rank, which died or hangs "
        f"({cause})."
    )
