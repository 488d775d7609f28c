"""Helpers that tests of every stage share."""

import csv
import hashlib
import json
import os
import socket
import subprocess
import sys
import time
import zlib
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import soundfile

import earsmith
from earsmith.checksums import checked_record, file_checksum, with_checksum
from earsmith.families.building import build_model, family_of

ROOT = Path(__file__).resolve().parents[1]
IN_CI = os.environ.get("CI") == "true"
EARSMITH = [sys.executable, "-m", "earsmith"]


WITHOUT_TORCH = [
    sys.executable,
    "-c",
    "import sys; sys.modules['torch'] = None; from earsmith.cli import main; main()",
]


def shared(relative):
    """A path under ../shared/data. Without it a test skips, but fails in CI."""
    path = ROOT.parent / "shared" / "data" / relative
    if not path.exists():
        (pytest.fail if IN_CI else pytest.skip)(
            f"needs the real speech in ../shared/data/{relative}"
        )
    return path


def run_cli(*arguments, status=0, env=None, launcher=EARSMITH, **options):
    """Run the command in a real process and check its exit status."""
    done = subprocess.run(
        [*launcher, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert done.returncode == status, done.stderr
    if status == 2:
        assert "Traceback" not in done.stderr, done.stderr
    return done


def torchrun(ranks, script=None):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        meeting = ["--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"]
    program = [str(script)] if script else ["-m", "earsmith"]
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        f"--nproc-per-node={ranks}",
        *meeting,
        *program,
    ]


def start_cli(*arguments, env=None, launcher=EARSMITH):
    """Start the command in a process group of its own, with its output in a pipe."""
    return subprocess.Popen(
        [*launcher, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(env or {})},
        start_new_session=True,
    )


def wait_until(condition, process=None, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        if process and process.poll() is not None and not condition():
            pytest.fail(f"it ended with {process.returncode}: {process.stdout.read()}")
        assert time.monotonic() < deadline, "it took too long"
        time.sleep(0.002)


def tone(seconds=1.0, hertz=440.0, rate=16_000):
    return (0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def write_clip(path, seconds=1.0, rate=16_000, **options):
    """A tone whose pitch follows from the last parts of its path, so that no two are the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hertz = 200 + zlib.crc32("/".join(path.parts[-3:]).encode()) % 300_000 / 100
    soundfile.write(path, tone(seconds, hertz, rate), rate, **options)
    return path


def write_files(folder, files):
    """`files` maps names to text or bytes; None stands for a clip."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            write_clip(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def index_of(store):
    return pyarrow.parquet.read_table(Path(store) / "index.parquet").to_pylist()


def edit_header(store, **fields):
    """Change store.json as its writer would have. A field that is None is dropped."""
    header = checked_record(json.loads((store / "store.json").read_text())) | fields
    kept = {key: value for key, value in header.items() if value is not None}
    (store / "store.json").write_text(json.dumps(with_checksum(kept)))


def replace_index(store, table):
    pyarrow.parquet.write_table(table, store / "index.parquet")
    checksums = json.loads((store / "store.json").read_text())["checksums"]
    index = {"index.parquet": file_checksum(store / "index.parquet")}
    edit_header(store, checksums=checksums | index)


def rows_of(table):
    with Path(table).open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def metrics_of(run):
    path = Path(run) / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def steps_of(run):
    return [line for line in metrics_of(run) if "loss" in line]


def state_of(run):
    return json.loads((Path(run) / "state.json").read_text())


def digest_of(run):
    """Of its model. pytest would take many minutes to show how the bytes differ."""
    return hashlib.sha256((Path(run) / "model/model.safetensors").read_bytes()).hexdigest()


def contents_of(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".claim")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def as_flags(settings):
    return [
        word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")
    ]


def build_network(name, options, tokenizer):
    """A preset's network, with fresh weights."""
    return build_model(name, options, family_of(name, "transcription"), tokenizer).network


class PauseAt(earsmith.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, event):
        return event.step == self.step


# A Conformer whose step takes a few milliseconds.
SMALL = {
    "model.width": 32,
    "model.layers": 2,
    "model.stride": 8,
    "model.dropout": 0.0,
    "batch.seconds": 12,
    "execution.threads": 1,
    "execution.device": "cpu",
    "execution.precision": "fp32",
    "execution.tensorboard": False,
    "evaluation.report": False,
}
