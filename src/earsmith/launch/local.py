"""Ranks on this machine: start them, pass on a stop, and learn how they ended.

Ranks that are all on one machine meet through a file and talk over loopback. Each holds a pipe from
the launcher and exits when it closes, so none outlives a launcher that was killed.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, NoReturn

from earsmith.fence import LockLostError
from earsmith.files import JsonObject
from earsmith.launch.hangup import despite_dead_output
from earsmith.launch.pausing import PATIENCE_SECONDS, paused_result, reason_to_pause
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.stops import STOP_SIGNALS, StopRequests
from earsmith.launch.topology import RankInfo
from earsmith.lock import process_state

RANK_MODULE = "earsmith.training.rank"
# After one rank has failed, the others get this long to notice and to say what they saw.
GRACE_SECONDS = 3.0
# After rank 0 has finished, the others get this long to exit.
LINGER_SECONDS = 60.0
_POLL_SECONDS = 0.05
_SILENT = "stopped answering."

EventHandler = Callable[[str, Any], bool]
"""Takes the name of a callback's method and the fields of its event. True asks for a pause."""


@dataclass(frozen=True)
class RankExit:
    """How a rank ended. `refused` is a fault of the user's; `abandoned` is another rank's.

    `displaced` has lost the run's lock. `paused` was asked to, and gave up on a silent rank.
    """

    kind: Literal["done", "displaced", "refused", "paused", "crashed", "abandoned"]
    message: str = ""
    result: TrainResult | None = None


@dataclass(frozen=True)
class LocalRanks:
    """The ranks of this machine, among those of the whole job."""

    cores: list[list[int]]
    """For each rank, the CPUs to pin it to, if any."""
    first_rank: int = 0
    world_size: int | None = None
    rendezvous: str | None = None
    is_left_behind: Callable[[], bool] = lambda: False
    """Whether the other machines have given up on these ranks, which are then killed."""


@dataclass(frozen=True)
class Children:
    """The processes of this machine's ranks."""

    processes: list[subprocess.Popen[bytes]]
    first_rank: int
    folder: Path
    """Holds their request, and how each of them ended."""

    def exits(self, memory_options: str) -> list[RankExit]:
        """`memory_options` names what to lower if the system killed a rank for its memory."""
        return [
            _read_exit(self.folder, rank, process.poll(), memory_options)
            for rank, process in enumerate(self.processes, self.first_rank)
        ]


@contextmanager
def started_ranks(
    module: str, request: JsonObject, ranks: LocalRanks, events: socket.socket | None = None
) -> Iterator[Children]:
    """Run `module`, which makes a `Launcher`, once for each rank. Leaving the block kills them."""
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="earsmith-", ignore_cleanup_errors=True)
        folder = Path(stack.enter_context(scratch))
        (folder / "request.json").write_text(json.dumps(request))
        count, rendezvous = len(ranks.cores), ranks.rendezvous or f"file://{folder}/rendezvous"
        processes: list[subprocess.Popen[bytes]] = []
        stack.callback(_kill, processes)
        for local, cores in enumerate(ranks.cores):
            rank = RankInfo(
                ranks.first_rank + local, ranks.world_size or count, local, count, rendezvous
            )
            processes.append(_start(module, folder, rank, cores, None if rank.rank else events))
        yield Children(processes, ranks.first_rank, folder)


def run_ranks(
    request: TrainRequest, ranks: LocalRanks, stops: StopRequests, on_event: EventHandler | None
) -> RankExit:
    """Run each rank in a process of its own. Returns rank 0's exit, or that of the first cause.

    Rank 0 sends its events here and waits for the answer, so `on_event` runs in this process.
    """
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        events = theirs if on_event else None
        children = stack.enter_context(started_ranks(RANK_MODULE, asdict(request), ranks, events))
        theirs.close()
        processes = children.processes
        _watch(processes, request, stops, _EventServer(ours, on_event), ranks.is_left_behind)
        frozen = [rank for rank, one in enumerate(processes, ranks.first_rank) if _is_frozen(one)]
        exits = children.exits("execution.micro_batch_seconds or --procs")
    if exits[0].kind == "done":
        return exits[0]
    if any(one.kind == "displaced" for one in exits):
        raise LockLostError(request.run.path)
    if frozen and (reason := reason_to_pause(request, stops)):
        cause = f"Rank {', rank '.join(map(str, frozen))} on {socket.gethostname()} {_SILENT}"
        exits.insert(0, RankExit("paused", cause, paused_result(request.run, reason)))
    order = ("refused", "paused", "crashed", "abandoned", "done")
    return min(
        exits,
        key=lambda one: (
            order.index(one.kind),
            one.kind == "crashed" and one.message.endswith(_SILENT),
        ),
    )


class _EventServer:
    """The launcher's end of the socket to rank 0. An event is one line of JSON."""

    def __init__(self, connection: socket.socket, on_event: EventHandler | None) -> None:
        self._connection, self._on_event, self._received = connection, on_event, b""

    def serve(self, seconds: float) -> None:
        """Wait up to this long for an event, and answer it."""
        if not self._on_event:
            time.sleep(seconds)
        elif select.select([self._connection], [], [], seconds)[0]:
            more = b""
            with suppress(ConnectionError):
                more = self._connection.recv(1 << 20)
            self._received += more
            if not more:  # Rank 0 has ended.
                self._on_event = None
            elif more.endswith(b"\n"):
                line, self._received = self._received, b""
                wants_pause = despite_dead_output(self._on_event, *json.loads(line))
                with suppress(ConnectionError):
                    self._connection.sendall(bytes([wants_pause]))


def _start(
    module: str, folder: Path, rank: RankInfo, cores: list[int], events: socket.socket | None
) -> subprocess.Popen[bytes]:
    # The ranks must import what this process imports, and start no idle BLAS threads in NumPy.
    paths = os.pathsep.join(path or str(Path.cwd()) for path in sys.path)
    environment = {**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    descriptors = [events.fileno()] if events else []
    arguments = json.dumps([str(folder), asdict(rank), cores, descriptors])
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", module, arguments],
            stdin=subprocess.PIPE,
            env=environment,
            pass_fds=descriptors,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _watch(
    processes: list[subprocess.Popen[bytes]],
    request: TrainRequest,
    stops: StopRequests,
    events: _EventServer,
    is_left_behind: Callable[[], bool],
) -> None:
    passed_on, deadline, frozen_polls = False, float("inf"), 0
    while None in (statuses := [process.poll() for process in processes]):
        if stops.signal and not passed_on:
            passed_on = True
            for process in processes:
                process.send_signal(stops.signal)
        if any(statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        elif statuses[0] == 0:
            deadline = min(deadline, time.monotonic() + LINGER_SECONDS)
        if time.monotonic() > deadline or is_left_behind():
            return
        # While any rank runs, it is for that rank to give up on the others.
        is_frozen = all(_is_frozen(one) for one in processes if one.returncode is None)
        frozen_polls = frozen_polls + 1 if is_frozen else 0
        if frozen_polls * _POLL_SECONDS > PATIENCE_SECONDS and reason_to_pause(request, stops):
            return
        events.serve(_POLL_SECONDS)


def _is_frozen(process: subprocess.Popen[bytes]) -> bool:
    return process.returncode is None and process_state(process.pid) == "T"


def _kill(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # One that is stuck in a driver never dies.
            process.communicate(timeout=10)


def _read_exit(folder: Path, rank: int, status: int | None, memory_options: str) -> RankExit:
    with suppress(OSError, ValueError):
        return RankExit(**json.loads((folder / f"{rank}.json").read_text()))
    if status is None:
        return RankExit("crashed", f"Rank {rank} {_SILENT}")
    if status == -signal.SIGKILL:
        return RankExit(
            "crashed",
            f"Rank {rank} was killed by SIGKILL. If the system ran out of memory, ask for more, "
            f"or lower {memory_options}.",
        )
    cause = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    return RankExit("crashed", f"Rank {rank} {cause}.")


def crash_report(rank: int, error: Exception) -> str:
    return f"{rank_name(rank)} failed:\n{''.join(traceback.format_exception(error)).rstrip()}"


def rank_name(rank: int) -> str:
    return f"Rank {rank} on {socket.gethostname()}"


class Launcher:
    """A rank's view of the process that started it. Making one ties the rank's life to it."""

    def __init__(self) -> None:
        folder, rank, cores, descriptors = json.loads(sys.argv[1])
        self._folder, self.rank = Path(folder), RankInfo(**rank)
        self.request: JsonObject = json.loads((self._folder / "request.json").read_text())
        self.on_event: EventHandler | None = None
        if descriptors:
            self._events, self.on_event = socket.socket(fileno=descriptors[0]), self._send_event
        if cores:
            os.sched_setaffinity(0, cores)
        threading.Thread(target=self._exit_with_launcher, daemon=True).start()

    def exit(self, how: RankExit) -> NoReturn:
        """Tell the launcher how this rank ended, and end the process."""
        with suppress(OSError):
            (self._folder / f"{self.rank.rank}.json").write_text(json.dumps(asdict(how)))
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(how.kind != "done")  # Tearing down a broken process group can hang.

    def _send_event(self, method: str, fields: Any) -> bool:
        self._events.sendall(json.dumps([method, fields]).encode() + b"\n")
        return self._events.recv(1) == b"\1"

    @staticmethod
    def _exit_with_launcher() -> None:
        os.read(0, 1)
        os._exit(1)
