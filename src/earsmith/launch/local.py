"""Ranks on this machine: start them, pass on a stop, and learn how they ended.

Alone on a machine, they meet through a file and talk over loopback. Each holds a pipe from the
launcher and exits when it closes, so none outlives a launcher that was killed.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from earsmith.launch.stops import STOP_SIGNALS, StopRequests
from earsmith.launch.topology import RankInfo

# After one rank has failed, the others get this long to notice and to say what they saw.
GRACE_SECONDS = 3.0
LINGER_SECONDS = 60.0
_SILENT = "stopped answering."


@dataclass(frozen=True)
class RankExit:
    """How a rank ended. `refused` is a fault of the user's; `abandoned` is another rank's."""

    kind: Literal["done", "refused", "crashed", "abandoned"]
    message: str = ""
    result: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LocalRanks:
    """The ranks of this machine, among those of the whole job."""

    cores: list[list[int]]
    """For each rank, the CPUs to pin it to, if any."""
    first: int = 0
    size: int | None = None
    rendezvous: str | None = None


def run_ranks(
    module: str, request: dict[str, Any], team: LocalRanks, stops: StopRequests
) -> RankExit:
    """Run `python -m module` as each rank. The ending is rank 0's, or that of the first cause."""
    with tempfile.TemporaryDirectory(prefix="earsmith-", ignore_cleanup_errors=True) as name:
        folder, ranks = Path(name), []
        (folder / "request.json").write_text(json.dumps(request))
        try:
            count, meeting = len(team.cores), team.rendezvous or f"file://{folder}/rendezvous"
            for local, cores in enumerate(team.cores):
                place = RankInfo(team.first + local, team.size or count, local, count, meeting)
                ranks.append(_start(module, folder, place, cores))
            _watch(ranks, stops)
            endings = [
                _ending(folder, rank, one.poll()) for rank, one in enumerate(ranks, team.first)
            ]
        finally:
            for process in ranks:
                process.kill()
                with suppress(subprocess.TimeoutExpired):  # One stuck in a driver never dies.
                    process.communicate(timeout=10)
    if endings[0].kind == "done":
        return endings[0]
    order = ("refused", "crashed", "abandoned", "done")
    return min(
        endings, key=lambda ending: (order.index(ending.kind), ending.message.endswith(_SILENT))
    )


def _start(module: str, folder: Path, place: RankInfo, cores: list[int]) -> subprocess.Popen[bytes]:
    # The ranks must import what this process imports, and start no idle BLAS threads in NumPy.
    paths = os.pathsep.join(path or str(Path.cwd()) for path in sys.path)
    environment = {**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    command = [
        sys.executable,
        "-P",
        "-m",
        module,
        str(folder),
        json.dumps(asdict(place)),
        *map(str, cores),
    ]
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _watch(ranks: list[subprocess.Popen[bytes]], stops: StopRequests) -> None:
    passed_on, deadline = False, float("inf")
    while None in (statuses := [process.poll() for process in ranks]):
        if stops.signal and not passed_on:
            passed_on = True
            for process in ranks:
                process.send_signal(stops.signal)
        if any(statuses):
            deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
        elif statuses[0] == 0:
            deadline = min(deadline, time.monotonic() + LINGER_SECONDS)
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)


def _ending(folder: Path, rank: int, status: int | None) -> RankExit:
    with suppress(OSError, ValueError):
        return RankExit(**json.loads((folder / f"{rank}.json").read_text()))
    if status is None:
        return RankExit("crashed", f"Rank {rank} {_SILENT}")
    if status == -signal.SIGKILL:
        return RankExit(
            "crashed",
            f"Rank {rank} was killed by SIGKILL. If the system ran out of memory, ask for more, "
            "or lower execution.micro_batch_seconds or --procs.",
        )
    cause = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
    return RankExit("crashed", f"Rank {rank} {cause}.")


def join_launcher() -> tuple[dict[str, Any], RankInfo, Callable[[RankExit], None]]:
    """In a rank: the request, its place, and the function that reports its ending and exits."""
    folder, place = Path(sys.argv[1]), RankInfo(**json.loads(sys.argv[2]))
    if cores := sys.argv[3:]:
        os.sched_setaffinity(0, map(int, cores))

    def follow_launcher() -> None:
        os.read(0, 1)
        os._exit(1)

    def leave(ending: RankExit) -> None:
        with suppress(OSError):
            (folder / f"{place.rank}.json").write_text(json.dumps(asdict(ending)))
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(ending.kind != "done")  # Tearing down a broken process group can hang.

    threading.Thread(target=follow_launcher, daemon=True).start()
    return json.loads((folder / "request.json").read_text()), place, leave
