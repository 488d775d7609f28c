"""The first process of a pod: add missing packages, run `earsmith`, and say how it ended.

Kubernetes restarts a container that exits with any status but 0. After six restarts it deletes the
pods with their logs, and a TrainJob cannot change that. So the log and the job's ending are also
kept on the volume, and a container that finds an ending there repeats it and does no work. Only
such an ending has a termination message, by which `status` tells it from a restart.

This runs before the packages are installed, so it may import only the standard library.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from earsmith.errors import EXIT_BUG, EXIT_PAUSED, EXIT_USER
from earsmith.launch.dependencies import (
    installed_version,
    is_new_enough,
    name_of,
    python_over_image,
)
from earsmith.launch.progress import (
    RECORD_PREFIX,
    Figures,
    progress_in_metrics,
    progress_record,
    with_model_figures,
)
from earsmith.launch.stops import StopRequests, stop_requests
from earsmith.runs.chain import ChainEnding, JobChain
from earsmith.runs.folder import Run

PROGRESS_SECONDS = 10.0
# Once another pod has ended the job, this pod's command gets this long to end by itself.
LINGER_SECONDS = 10.0
_POLL_SECONDS = 0.25
_REPLAYED_BYTES = 5_000_000  # The kubelet starts a new log file at 10 MiB.
_MESSAGE_BYTES = 4000  # Kubernetes keeps 4,096 bytes of a termination message.
_ERROR_PREFIX = "error: "
_STATES = {0: "finished", EXIT_PAUSED: "paused", EXIT_BUG: "failed", EXIT_USER: "failed"}


class PodLog:
    """Standard error, with a copy in `path` that outlives the container."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._recent: deque[str] = deque(maxlen=200)

    def replay(self) -> None:
        """Show what this node's earlier containers wrote, so that the newest log is whole."""
        if self._path:
            with suppress(OSError), self._path.open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _REPLAYED_BYTES, 0))
                sys.stderr.buffer.write(file.read())
                sys.stderr.buffer.flush()

    def write(self, line: str) -> None:
        data = f"{line}\n".encode(errors="replace")
        with self._lock:
            self._recent.append(line)
            with suppress(OSError):
                sys.stderr.buffer.write(data)
                sys.stderr.buffer.flush()
            if self._path:
                with suppress(OSError), self._path.open("ab") as file:
                    file.write(data)

    def copy(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self.write(line.decode(errors="replace").removesuffix("\n"))

    def last_error(self) -> str:
        """The command's error message, or else its last line, which ends a traceback."""
        with self._lock:
            lines = [line for line in self._recent if not line.startswith(RECORD_PREFIX)]
        starts = [index for index, line in enumerate(lines) if line.startswith(_ERROR_PREFIX)]
        return "\n".join(lines[starts[-1] if starts else -1 :]).removeprefix(_ERROR_PREFIX)


class Container:
    def __init__(self, stops: StopRequests) -> None:
        # `--on kubeflow-local` has no volume, and sets neither folder.
        folder, run = os.environ.get("EARSMITH_JOB_FOLDER"), os.environ.get("EARSMITH_RUN")
        node = int(os.environ.get("PET_NODE_RANK", 0))
        self._stops = stops
        self._chain = JobChain(Path(folder)) if folder else None
        self._metrics = Run(Path(run)).metrics_file if run and node == 0 else None
        self._progress: Figures = {}
        if folder:
            with suppress(OSError):  # The command names the fault if the volume is read-only.
                Path(folder).mkdir(parents=True, exist_ok=True)
        self._log = PodLog(Path(folder, f"node-{node}.log") if folder else None)

    def run(self, arguments: list[str]) -> int:
        """Returns the container's exit status."""
        self._log.replay()
        if ending := self._ending():
            return _announce(ending)
        status = self._install_and_train(arguments)
        last_error = self._log.last_error()
        self._report_progress(is_finished=status == 0)
        if ending := self._ending():
            if ending["state"] == "failed" and ending["reason"] != last_error:
                self._log.write(_ERROR_PREFIX + ending["reason"])
            return _announce(ending)
        # After an eviction or a kill for memory, the next container should continue the run.
        if status and self._stops.signal:
            return EXIT_PAUSED
        if status not in _STATES:
            return 128 - status if status < 0 else status
        state = _STATES[status]
        reason = {"failed": last_error, "paused": "it was asked to stop"}.get(state, "")
        if self._chain:
            self._chain.end(state, reason, status)
        return _announce(ChainEnding(state=state, reason=reason, exit_status=status))

    def _install_and_train(self, arguments: list[str]) -> int:
        python, needs = sys.executable, os.environ["EARSMITH_NEEDS"].split()
        if missing := [one for one in needs if not is_new_enough(installed_version(one), one)]:
            self._log.write(f"Installing what the image lacks: {' '.join(missing)}")
            if "torch" in map(name_of, missing):
                self._log.write(
                    "warning: Each pod downloads PyTorch, which takes gigabytes. Name an image "
                    "that has it with --image."
                )
            python = python_over_image()
            pip = [python, "-m", "pip", "install", "--quiet", "--no-cache-dir"]
            if status := self._call([*pip, *needs]):
                if status < 0 or self._stops.signal:
                    return status
                self._log.write(
                    f"{_ERROR_PREFIX}pip cannot install {' '.join(missing)}. Give --image an image "
                    "that is built from containers/Dockerfile."
                )
                return EXIT_USER
        return self._call([python, "-P", "-m", "earsmith", *arguments])

    def _call(self, command: list[str]) -> int:
        """Run the command to its end, pass on a stop signal, and report progress meanwhile."""
        process = subprocess.Popen(command, stderr=subprocess.PIPE)
        copier = threading.Thread(target=self._log.copy, args=(process.stderr,), daemon=True)
        copier.start()
        passed_on, kill_at, report_at = False, float("inf"), 0.0
        while process.poll() is None:
            now = time.monotonic()
            if self._stops.signal and not passed_on:
                passed_on = True
                process.send_signal(self._stops.signal)
            if self._ending():
                kill_at = min(kill_at, now + LINGER_SECONDS)
            if now > kill_at:
                process.kill()
            if now > report_at:
                report_at = now + PROGRESS_SECONDS
                self._report_progress()
            time.sleep(_POLL_SECONDS)
        copier.join(LINGER_SECONDS)  # A rank that is stuck in a driver never closes the pipe.
        return process.returncode

    def _report_progress(self, *, is_finished: bool = False) -> None:
        if not self._metrics:
            return
        with suppress(OSError):
            latest = progress_in_metrics(self._metrics)
            if is_finished:
                # `ModelHeader` needs a package, and the job has only just checked this file.
                with suppress(OSError, ValueError, KeyError):
                    header = json.loads((self._metrics.parent / "model/model.json").read_bytes())
                    latest = with_model_figures(latest, header["training"])
            if latest != self._progress:
                self._progress = latest
                self._log.write(progress_record(latest))

    def _ending(self) -> ChainEnding | None:
        return self._chain.ending() if self._chain else None


def _announce(ending: ChainEnding) -> int:
    """Leave the reason in the container's termination message, and return the exit status."""
    message = (ending["reason"] or ending["state"]).encode(errors="replace")
    if len(message) > _MESSAGE_BYTES:  # A crash report names the rank first and the error last.
        message = message[: _MESSAGE_BYTES // 2] + b"\n...\n" + message[-_MESSAGE_BYTES // 2 :]
    # The kubelet makes the file. Where there is none, it must not be made.
    with suppress(OSError, KeyError), Path(os.environ["EARSMITH_MESSAGE"]).open("r+b") as file:
        file.write(message)
    return ending["exit_status"]


if __name__ == "__main__":
    with stop_requests(then_ignore=True) as requests:
        sys.exit(Container(requests).run(sys.argv[1:]))
