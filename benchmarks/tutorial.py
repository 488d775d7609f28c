"""The tutorial's commands, as written, with earsmith installed outside the checkout.

python benchmarks/tutorial.py ../shared/data/common-voice/fa wheel|git [--borrow]

The recordings are laid out from the corpus. With --borrow, the dependencies are those of this
environment, and are not installed again. A git URL installs the last commit.
"""

import argparse
import csv
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
CLIPS_PER_SPEAKER = 3


def install(source, folder, borrows):
    (extras,) = re.findall(r"pip install '\./earsmith(\[.*\])'", PAGE)
    url = ROOT.as_uri().replace("file://", "git+file://localhost")  # pip 23 needs a host.
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", folder, ROOT], check=True)
        url = next(folder.glob("*.whl")).as_uri()
    venv.create(folder / "env")
    pip = [sys.executable, "-m", "pip", "--python", folder / "env/bin/python", "install", "-q"]
    if borrows:
        packages = next(folder.glob("env/lib/python*/site-packages"))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    else:  # As another package's dependency, pip may pick another build of it.
        subprocess.run([*pip, "torch"], check=True)
    subprocess.run([*pip, *["--no-deps"] * borrows, f"earsmith{extras} @ {url}"], check=True)


def lay_out(corpus, folder):
    by_speaker = defaultdict(list)
    for table in sorted(corpus.glob("*.tsv")):
        with table.open(encoding="utf-8") as file:
            for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
                by_speaker[row["client_id"][:8]].append(row)
    (message, _), *clips = (
        (row, name) for name, rows in by_speaker.items() for row in rows[:CLIPS_PER_SPEAKER]
    )
    shutil.copy(corpus / "clips" / message["path"], folder / "message.mp3")
    (recordings := folder / "recordings").mkdir()
    with (recordings / "transcripts.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(re.search(r"```csv\n(.*\n)", PAGE)[1])
        for row, speaker in clips:
            shutil.copy(corpus / "clips" / row["path"], recordings)
            csv.writer(file).writerow([row["path"], row["sentence"], speaker])


def follow(folder):
    """What each command has printed. Only the port is changed, to one that is free."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("8000", port)
    path = f"{folder / 'env/bin'}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "PYTHONPATH": "", "no_proxy": "127.0.0.1"}
    printed, server = {}, None
    try:
        for command in commands.splitlines():
            print(f"$ {command}", flush=True)
            process = subprocess.Popen(
                f"exec {command}", shell=True, cwd=folder, env=env, stdout=-1, encoding="utf-8"
            )
            name = command.removeprefix("earsmith ").split()[0]
            if name == "serve":
                server, printed[name] = process, process.stdout.readline()
            else:
                printed[name] = process.communicate()[0]
            print(printed[name], flush=True)
            if process.returncode:
                sys.exit(f"error: exit status {process.returncode} from: {command}")
    finally:
        if server:
            server.terminate()
            server.wait()
    return printed


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("source", choices=["wheel", "git"])
    parser.add_argument("--borrow", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        install(given.source, folder := Path(scratch), given.borrow)
        lay_out(given.corpus, folder)
        began = time.monotonic()
        printed = follow(folder)
    if not re.search("[\u0600-\u06ff]", served := json.loads(printed["curl"])["text"]):
        sys.exit(f"error: the server wrote no Persian, but {served!r}")
    print(f"The tutorial ran in {time.monotonic() - began:.0f} s (source: {given.source}).")


if __name__ == "__main__":
    main()
