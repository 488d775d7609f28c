"""How many live streams one core serves, with `conformer-small` as an int8 export.

python benchmarks/live_streams.py ../shared/data/an4 [--streams 20 60] [--export FOLDER]

The model is trained for three minutes, so that it has words to write. The server is pinned to one
core. Each client sends a minute of speech over the WebSocket in real time, ten pieces a second. A
message's delay is from when the last audio that it covers was due to be sent.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import EARSMITH, WORK, hardware, measure
from servers import serve_command, started
from websockets.asyncio.client import connect

from earsmith.runs.model import ModelHeader
from earsmith.store.datasets import open_split
from earsmith.text.normalise import Normaliser

SECONDS, PIECE_SAMPLES = 60, 1_600
# The preset's own recipe is for hundreds of hours, and would write nothing yet.
QUICK = ("optimizer.name=muon", "optimizer.learning_rate=3e-3", "schedule.warmup_steps=50")


async def speak(url, audio, start):
    """The delay of each partial result, and of the last message."""
    await asyncio.sleep(start - time.monotonic())
    async with connect(url, proxy=None) as socket:

        async def send():
            for first in range(0, len(audio), PIECE_SAMPLES):
                await asyncio.sleep(start + (first + PIECE_SAMPLES) / 16_000 - time.monotonic())
                await socket.send(audio[first : first + PIECE_SAMPLES].tobytes())
            await socket.send('{"type": "finish"}')

        sending, delays = asyncio.create_task(send()), []
        async for message in socket:
            if "seconds" in (event := json.loads(message)):
                delays.append(time.monotonic() - start - event["seconds"])
        await sending
    assert event["type"] == "done" and event["text"], event
    return delays


async def speak_together(server, speech, count):
    """Speakers begin at random within a second."""
    chance, url = np.random.default_rng(0), server.url.replace("http", "ws") + "/v1/stream"
    parts = [
        np.roll(speech, at)[: SECONDS * 16_000] for at in chance.integers(len(speech), size=count)
    ]
    starts = time.monotonic() + chance.random(count)
    return np.concatenate(await asyncio.gather(*map(speak, [url] * count, parts, starts)))


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--streams", type=int, nargs="+", default=[20, 60])
    parser.add_argument("--export", type=Path, help="Where to keep the export, or to find it.")
    given = parser.parse_args()
    with open_split(given.corpus, "test", Normaliser("en")) as (clips, _):
        speech = (np.concatenate(list(map(clips.audio, range(len(clips))))) * 32767).astype("<i2")
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as scratch:
        run, export = Path(scratch, "run"), given.export or Path(scratch, "export")
        if not export.exists():
            flags = [f"--set={one}" for one in ("model.streaming=true", *QUICK)]
            flags += ["--model=conformer-small", "--budget=3m"]
            measure([*EARSMITH, "train", given.corpus, "-o", run, *flags])
            measure([*EARSMITH, "export", run, "-o", export, "--int8", "--max-loss=100"])
        header, (core, *others) = ModelHeader.read(export), sorted(os.sched_getaffinity(0))
        print(
            f"{header.parameters / 1e6:.1f}M parameters, {header.frame_samples // 16} ms a frame.\n"
        )
        print(
            "| streams | of one core | median delay | 99% | longest | memory |\n|" + " ---: |" * 6
        )
        flags = [f"--max-streams={max(given.streams)}"]
        with started(["taskset", "-c", core, *serve_command(export, *flags)]) as server:
            described = hardware()
            os.sched_setaffinity(0, others)
            for count in given.streams:
                before = server.cpu_seconds
                delays = 1e3 * asyncio.run(speak_together(server, speech, count))
                share = (server.cpu_seconds - before) / SECONDS
                cells = " | ".join(f"{ms:,.0f} ms" for ms in np.percentile(delays, [50, 99, 100]))
                print(f"| {count} | {share:.0%} | {cells} | {server.resident_bytes / 1e6:.0f} MB |")
    print(f"\nHardware: {described}.")


if __name__ == "__main__":
    main()
