"""What every benchmark shares: a peer's environment, a measured command, a table of ratios.

Memory is read from /proc, so the benchmarks need Linux.
"""

import json
import math
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from earsmith.console import note
from earsmith.machine.cores import processor_name, usable_cores, usable_memory
from earsmith.runs.metrics import read_metrics
from earsmith.runs.model import ModelHeader

PEERS = Path(__file__).resolve().parent / "peers"
WORK = Path(__file__).resolve().parent / ".work"
EARSMITH = [sys.executable, "-m", "earsmith"]

# Watching memory takes at most this share of one core from the command under test.
_WATCH_SHARE = 0.005


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    stdout: str


@dataclass(frozen=True)
class Row:
    """One line of a comparison. With `better=None` it is context, and gets no ratio."""

    what: str
    ours: float
    peer: float
    better: Literal["higher", "lower"] | None
    format: str = ",.1f"

    @property
    def ratio(self) -> float | None:
        """How many times better earsmith is: above 1 it is ahead, below 1 behind."""
        if self.better is None:
            return None
        top, bottom = (self.ours, self.peer) if self.better == "higher" else (self.peer, self.ours)
        if top == bottom:
            return 1.0
        return top / bottom if bottom else math.inf


def peer_python(name: str) -> Path:
    """The interpreter of the peer pinned in `peers/NAME.txt`, installed first if need be."""
    requirements = PEERS / f"{name}.txt"
    pins = [line.partition("#")[0].strip() for line in requirements.read_text().splitlines()]
    wanted = "\n".join([f"python {platform.python_version()}", *filter(None, pins)])
    folder = WORK / name
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if python.exists() and installed.exists() and installed.read_text() == wanted:
        return python

    note(f"Installing {name} into {folder}")
    _check([sys.executable, "-m", "venv", "--clear", folder])
    pip = [python, "-m", "pip", "install", "--quiet"]
    # On its own first: as another package's dependency, pip may pick a different build of it.
    if torch := [pin for pin in pins if re.match(r"torch\s*==", pin)]:
        _check([*pip, *torch])
    _check([*pip, "--requirement", requirements])
    _set_aside_foreign_torchaudio(python)
    installed.write_text(wanted)
    return python


def _set_aside_foreign_torchaudio(python: Path) -> None:
    """PyPI's torchaudio cannot load its CUDA libraries beside a CPU torch, but runs without."""
    libraries = list(python.parents[1].glob("lib/python*/site-packages/torchaudio/lib/*.so"))
    check = [python, "-c", "import torchaudio"]
    if libraries and subprocess.run(check, capture_output=True).returncode:
        for library in libraries:
            library.rename(library.with_suffix(".unused"))


def _check(command: Sequence[str | Path]) -> None:
    _exit_unless_zero(command, subprocess.run(command, stdout=sys.stderr).returncode)


def _exit_unless_zero(command: Sequence[object], status: int) -> None:
    if status:
        sys.exit(f"error: exit status {status} from: {shlex.join(map(str, command))}")


def measure(command: Sequence[object], *, env: Mapping[str, str] | None = None) -> Measured:
    """Run a command to its end. `env` adds to the environment; standard error passes through.

    The peak is the sampled sum over the process tree of proportional set sizes, in which a page
    that several workers share counts once.
    """
    finished = threading.Event()
    started = time.perf_counter()
    with (
        subprocess.Popen(
            [str(word) for word in command],
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
        ) as process,
        ThreadPoolExecutor(1) as watcher,
    ):
        peak = watcher.submit(_watch_memory, process.pid, finished)
        try:
            stdout, _ = process.communicate()
            seconds = time.perf_counter() - started
        finally:
            finished.set()
    _exit_unless_zero(command, process.returncode)
    return Measured(seconds, peak.result(), stdout)


def _watch_memory(root: int, finished: threading.Event) -> int:
    peak_bytes, pause_seconds = 0, 0.02
    while not finished.wait(pause_seconds):
        started = time.thread_time()
        peak_bytes = max(peak_bytes, sum(map(_proportional_bytes, _process_tree(root))))
        pause_seconds = max(0.05, (time.thread_time() - started) / _WATCH_SHARE)
    return peak_bytes


def _process_tree(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        # The command's name comes in parentheses, and may itself hold spaces and parentheses.
        if fields := _read(folder / "stat").rpartition(")")[2].split():
            children.setdefault(int(fields[1]), []).append(int(folder.name))
    tree = [root]
    for pid in tree:
        tree.extend(children.get(pid, ()))
    return tree


def _proportional_bytes(pid: int) -> int:
    found = re.search(r"^Pss:\s+(\d+) kB", _read(Path(f"/proc/{pid}/smaps_rollup")), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # The process ended meanwhile.
        return ""


def trained_steps(data, *flags, launcher=EARSMITH, **settings):
    """Train, and return the model's header and the steps' metrics, less the first third."""
    WORK.mkdir(exist_ok=True)
    settings = {"evaluation.every_steps": 10**9, "evaluation.report": False, **settings}
    assigned = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory(dir=WORK) as run:
        measure([*launcher, "train", data, "-o", run, *flags, *assigned])
        steps = [line for line in read_metrics(Path(run, "metrics.jsonl")) if "loss" in line]
        return ModelHeader.read(Path(run, "model")), steps[len(steps) // 3 :]


def pace_of(steps) -> float:
    """Audio seconds a second."""
    return sum(step["audio_seconds"] for step in steps) / sum(step["seconds"] for step in steps)


def hardware() -> str:
    return (
        f"{processor_name()}, {usable_cores()} cores, "
        f"{usable_memory() / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


def print_table(peer: str, rows: Iterable[Row]) -> None:
    """Print a Markdown table of earsmith, the peer and the ratio, then the hardware."""
    lines = [["", "earsmith", peer, "ratio"]]
    for row in rows:
        ratio = "" if row.ratio is None else f"{row.ratio:.2f}"
        lines.append([row.what, f"{row.ours:{row.format}}", f"{row.peer:{row.format}}", ratio])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for what, *figures in lines:
        cells = [what.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]
        print(f"| {' | '.join(cells)} |")
    print(f"\nA ratio above 1 favours earsmith. Hardware: {hardware()}.")
