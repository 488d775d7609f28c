"""What the benchmarks of `serve` share: a running server, and files to send it."""

import io
import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import soundfile
from harness import EARSMITH

ROUTE = "/v1/audio/transcriptions"


@dataclass(frozen=True)
class Server:
    pid: int
    url: str
    wyoming: str | None = None

    @property
    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @property
    def resident_bytes(self):
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE")

    @property
    def open_files(self):
        return len(list(Path(f"/proc/{self.pid}/fd").iterdir()))


@contextmanager
def started(command):
    """The command prints its addresses as one line of JSON, once it is ready."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        try:
            yield Server(process.pid, **json.loads(process.stdout.readline()))
        finally:
            process.terminate()


def saved(audio, kind):
    soundfile.write(file := io.BytesIO(), audio, 16_000, format=kind)
    return file.getvalue()


def serve_command(model, *flags):
    return [*EARSMITH, "serve", model, "--port=0", "--json", *flags]
