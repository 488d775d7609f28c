"""A real `earsmith serve` process, and its clients."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families
from recordings import saved
from support import EARSMITH
from websockets.sync.client import connect

# The command, with a patience of one second.
IMPATIENT = [
    EARSMITH[0],
    "-c",
    "from earsmith.serving import limits; limits.IDLE_SECONDS = 1; "
    "from earsmith.cli import main; main()",
]


def wav(audio):
    return saved(audio, 16_000, format="WAV", subtype="FLOAT")


class Running:
    def __init__(self, process, log, key):
        self.process, self._log = process, log
        line = process.stdout.readline()
        assert line, self.log
        self.url, self.wyoming = json.loads(line).values()
        self.address = "127.0.0.1", int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, trust_env=False, timeout=120)
        self.openai = openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key or "none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    @property
    def log(self):
        return self._log.read_text()

    def transcribe(self, audio, **options):
        file = audio if isinstance(audio, tuple) else ("clip.wav", wav(audio))
        return self.openai.audio.transcriptions.create(model="whisper-1", file=file, **options)

    def socket(self, **options):
        return connect(self.url.replace("http", "ws") + "/v1/stream", proxy=None, **options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(one.value for one in samples if (one.name, one.labels) == (name, labels))


@contextmanager
def serving(model, *flags, key=None, launcher=EARSMITH):
    command = [*launcher, "serve", model, "--port=0", "--wyoming-port=0", "--json", *flags]
    env = os.environ | ({"EARSMITH_API_KEY": key} if key else {})
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), stdout=-1, stderr=log, env=env) as process,
    ):
        try:
            yield (running := Running(process, Path(log.name), key))
            process.terminate()
            assert process.wait(60) == 0
            assert "Traceback" not in running.log, running.log
        finally:
            process.kill()
