"""`serve` with whisper-base and eight clients, beside faster-whisper behind a plain endpoint.

python benchmarks/serving.py ../shared/data/librispeech-5h [--clips 48] [--rounds 2] [--only int8]

In int8 both serve the same CTranslate2 export. In fp32, earsmith serves the published model in
PyTorch. The peer runs as one worker and as one for each core, and its best counts. The servers take
turns, and each one's best round counts.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from harness import EARSMITH, PEERS, WORK, Row, measure, print_table
from servers import ROUTE, saved, serve_command, started

from earsmith.console import note
from earsmith.machine.cores import usable_cores
from earsmith.scoring.rates import ErrorCounts, count_errors
from earsmith.store.datasets import open_split
from earsmith.text.normalise import Normaliser

MODEL, CLIENTS, NORMALISE = "openai/whisper-base", 8, Normaliser("en")


def pace_and_wer(command, clips, references):
    files = [saved(clip, "FLAC") for clip in clips]
    with (
        started(command) as server,
        httpx.Client(base_url=server.url, timeout=600, trust_env=False) as client,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):

        def ask(file):
            response = client.post(ROUTE, files={"file": file}, data={"language": "en"})
            return NORMALISE(response.raise_for_status().json()["text"])

        list(clients.map(ask, files[:2]))
        began = time.perf_counter()
        texts = list(clients.map(ask, files))
        pace = sum(map(len, clips)) / 16_000 / (time.perf_counter() - began)
    note(f"{pace:.1f} audio s/s: {' '.join(map(str, command[1:]))}")
    return pace, sum(map(count_errors, references, texts), ErrorCounts()).wer


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--clips", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["int8", "float32"])
    given, cores, rows = parser.parse_args(), usable_cores(), []
    with open_split(given.corpus, "test", NORMALISE) as (test, _):
        chosen = range(0, len(test), max(len(test) // given.clips, 1))[: given.clips]
        clips, references = [test.audio(r) for r in chosen], [test.cell("text", r) for r in chosen]
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        for kind in [given.only] if given.only else ["int8", "float32"]:
            export, flags = Path(scratch, kind), ["--int8"] * (kind == "int8")
            measure([*EARSMITH, "export", MODEL, "-o", export, "--format=ctranslate2", *flags])
            peer = [sys.executable, PEERS / "faster_whisper_endpoint.py", export, kind]
            commands = [serve_command(export if flags else MODEL)]
            commands += [[*peer, workers, cores // workers] for workers in {cores, 1}]
            found = [pace_and_wer(one, clips, references) for one in commands * given.rounds]
            ours = max(found[:: len(commands)])
            theirs = max(one for at, one in enumerate(found) if at % len(commands))
            rows.append(Row(f"{kind}: audio seconds a second", ours[0], theirs[0], "higher"))
            rows.append(Row(f"{kind}: WER", ours[1], theirs[1], "lower", ".2%"))
    print_table("faster-whisper", rows)


if __name__ == "__main__":
    main()
