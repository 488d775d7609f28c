"""Many good and bad requests to one server, from eight clients, while its memory is watched.

python benchmarks/soak.py MODEL ../shared/data/an4 [--requests 10000]

A good request must get the words that `transcribe` gives, and a bad one must be refused. The exit
status is 1 if any is not.
"""

import argparse
import asyncio
import json
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import numpy as np
from harness import hardware
from servers import ROUTE, saved, serve_command, started
from websockets.sync.client import connect
from wyoming.audio import AudioChunk, AudioStop
from wyoming.client import AsyncClient

import earsmith
from earsmith.store.datasets import open_split
from earsmith.text.normalise import Normaliser

CLIENTS, MARKS = 8, 10


class Client:
    """Each public method makes one request about a clip, and says whether it went as it should."""

    def __init__(self, server, model, clips):
        self._server, self._model = server, model
        self._http = httpx.Client(base_url=server.url, timeout=120, trust_env=False)
        self._pcm = [(clip * 32767).astype("<i2") for clip in clips]
        self._files = [[saved(pcm, kind) for kind in ("WAV", "FLAC", "MP3")] for pcm in self._pcm]
        self._texts = [[one["text"] for one in model.transcribe(files)] for files in self._files]
        self._long = saved(np.concatenate(self._pcm)[: 50 * 16_000], "FLAC")
        self._long_text = model.transcribe(self._long)["text"]
        self._too_long = saved(np.zeros(70 * 16_000), "FLAC")
        self._streamed = []
        for pcm in self._pcm:
            (stream := model.stream()).push(pcm)
            self._streamed.append(stream.finish()["text"])

    def good_upload(self, clip, chance):
        file, kind = chance.integers(3), chance.choice(["json", "verbose_json"])
        response = self._post(self._files[clip][file], response_format=kind)
        return response.json()["text"] == self._texts[clip][file]

    def good_keywords(self, clip, chance):
        term = "".join(chance.choice(list("aeinorst"), 9))
        return self._post(self._files[clip][0], hotwords=term, response_format="srt").is_success

    def good_long_upload(self, clip, chance):
        return self._post(self._long).json()["text"] == self._long_text

    def good_stream(self, clip, chance):
        with self._socket() as stream:
            for piece in np.array_split(self._pcm[clip], chance.integers(1, 9)):
                stream.send(piece.tobytes())
            stream.send('{"type": "finish"}')
            return json.loads(list(stream)[-1])["text"] == self._streamed[clip]

    def good_wyoming(self, clip, chance):
        async def ask():
            async with AsyncClient.from_uri(self._server.wyoming) as client:
                for event in (AudioChunk(16_000, 2, 1, self._pcm[clip].tobytes()), AudioStop()):
                    await client.write_event(event.event())
                return await client.read_event()

        return asyncio.run(ask()).data["text"] == self._texts[clip][0]

    def bad_bytes(self, clip, chance):
        return self._post(b"RIFF" + bytes(chance.integers(1, 99_999))).status_code == 400

    def bad_damaged_file(self, clip, chance):
        data = np.frombuffer(self._files[clip][chance.integers(3)], "u1").copy()
        data[chance.integers(len(data) // chance.choice([1, 50]), size=20)] = 255
        return self._post(data[: chance.integers(len(data))].tobytes()).status_code < 500

    def bad_field(self, clip, chance):
        return self._post(self._files[clip][0], response_format="docx").status_code == 400

    def bad_size(self, clip, chance):
        return self._post(bytes(3_000_000) if clip % 2 else self._too_long).status_code == 413

    def bad_hang_up(self, clip, chance):
        request = self._http.build_request("POST", ROUTE, files={"file": self._files[clip][0]})
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        data = f"POST {ROUTE} HTTP/1.1\r\n{head}\r\n".encode() + request.read()
        url = urlsplit(self._server.wyoming if clip % 3 == 0 else self._server.url)
        with socket.create_connection((url.hostname, url.port)) as connection:
            connection.sendall(data[: chance.choice([len(data), len(data) // 2, 20])])
        return self._http.get("/health").is_success

    def bad_stream(self, clip, chance):
        with self._socket() as stream:
            stream.send(self._pcm[clip].tobytes())
            if clip % 2:
                stream.socket.shutdown(socket.SHUT_RDWR)
                return self._http.get("/health").is_success
            stream.send("nonsense")
            while (kind := json.loads(stream.recv())["type"]) in ("partial", "utterance"):
                pass
            return kind == "error"

    def _post(self, file, **fields):
        return self._http.post(ROUTE, files={"file": file}, data=fields)

    def _socket(self):
        return connect(self._server.url.replace("http", "ws") + "/v1/stream", proxy=None)


SHARES = {
    Client.good_upload: 0.42,
    Client.good_keywords: 0.05,
    Client.good_long_upload: 0.01,
    Client.good_stream: 0.08,
    Client.good_wyoming: 0.08,
    **dict.fromkeys([one for name, one in vars(Client).items() if name.startswith("bad")], 0.06),
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--requests", type=int, default=10_000)
    given, outcomes = parser.parse_args(), Counter()
    with open_split(given.corpus, "test", Normaliser("en")) as (test, _):
        clips = list(map(test.audio, range(len(test))))
    flags = "--wyoming-port=0", "--max-upload-mb=2", "--max-seconds=60"
    with started(serve_command(given.model, *flags)) as server, ThreadPoolExecutor(CLIENTS) as pool:
        client = Client(server, earsmith.load(given.model), clips)

        def request(number):
            chance = np.random.default_rng(number)
            kind = chance.choice(list(SHARES), p=list(SHARES.values()))
            return kind.__name__, bool(kind(client, chance.integers(len(clips)), chance))

        print("| requests | memory | open files |\n| ---: | ---: | ---: |")
        for numbers in np.array_split(np.arange(given.requests), MARKS):
            outcomes.update(pool.map(request, numbers))
            memory = f"{server.resident_bytes / 1e6:.0f} MB"
            print(f"| {outcomes.total():,} | {memory} | {server.open_files} |", flush=True)
    print()
    for name in (kind.__name__ for kind in SHARES):
        print(f"{name}: {outcomes[name, True]:,} as expected, {outcomes[name, False]:,} not")
    print(f"Hardware: {hardware()}.")
    return int(not all(is_right for _, is_right in outcomes))


if __name__ == "__main__":
    sys.exit(main())
