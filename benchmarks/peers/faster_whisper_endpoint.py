"""faster-whisper behind a plain endpoint: MODEL COMPUTE_TYPE WORKERS THREADS.

It is set for speed: greedy, at one temperature, and without timestamps or a voice detector.
"""

import json
import socket
import sys
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Form, UploadFile
from faster_whisper import WhisperModel

folder, compute_type, workers, threads = sys.argv[1:]
model = WhisperModel(
    folder, "cpu", compute_type=compute_type, num_workers=int(workers), cpu_threads=int(threads)
)
app = FastAPI()


@app.post("/v1/audio/transcriptions")
def transcribe(file: UploadFile, language: Annotated[str, Form()]):
    segments, _ = model.transcribe(
        file.file, language, beam_size=1, temperature=0.0, without_timestamps=True
    )
    return {"text": "".join(segment.text for segment in segments)}


listener = socket.create_server(("127.0.0.1", 0))
print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
