"""`serve`: a model behind HTTP, a WebSocket and the Wyoming protocol."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.errors import require_extra
from earsmith.families.decoding_options import DecodingOptions
from earsmith.inference.loading import ModelSource
from earsmith.settings.serving import Limits

if TYPE_CHECKING:
    from earsmith.serving.server import ServerAddresses

_MODULES = (
    "starlette",
    "uvicorn",
    "websockets",
    "python_multipart",
    "prometheus_client",
    "wyoming",
)


def serve(
    model: str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    wyoming_port: int | None = None,
    api_key: str | None = None,
    max_upload_mb: float = Limits.max_upload_mb,
    max_seconds: float = Limits.max_seconds,
    max_queue: int = Limits.max_queue,
    max_streams: int = Limits.max_streams,
    latency: float | None = None,
    lm: str | Path | None = None,
    lm_weight: float | None = None,
    word_bonus: float | None = None,
    hotwords: Sequence[str] = (),
    hotword_bonus: float | None = None,
    beam_width: int | None = None,
    language: str | None = None,
    device: str | None = None,
    network: str | None = None,
    on_ready: "Callable[[ServerAddresses], None] | None" = None,
) -> None:
    """Run a server that transcribes audio for its clients.

    It returns after SIGTERM or SIGINT, once the open requests are finished.

    `port` has OpenAI's transcription interface, a WebSocket for streams, and a page to try both.
    `wyoming_port` is for Home Assistant. A port of 0 takes any that is free. Clients must send
    `api_key`, which by default is the variable EARSMITH_API_KEY, if there is one. `latency` is for
    streams that ask for none. `on_ready` is given `url` and `wyoming` once clients can connect.
    `load` explains the decoding arguments.
    """
    for module in _MODULES:
        require_extra(module, "serve", "Serving")
    from earsmith.serving.starting import serve_model

    serve_model(
        lambda: ModelSource.find(model, network),
        options=DecodingOptions(
            lm, lm_weight, word_bonus, hotwords, hotword_bonus, beam_width, language
        ),
        device=device,
        latency=latency,
        host=host,
        port=port,
        wyoming_port=wyoming_port,
        api_key=os.environ.get("EARSMITH_API_KEY") if api_key is None else api_key,
        limits=Limits(
            max_upload_mb=max_upload_mb,
            max_seconds=max_seconds,
            max_queue=max_queue,
            max_streams=max_streams,
        ),
        on_ready=on_ready or (lambda _: None),
    )
