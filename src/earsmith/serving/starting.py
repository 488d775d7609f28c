"""From the user's options to a running server. What is wrong is named before the model loads."""

import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from earsmith.audio.probe import voice_like
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.families.decoding_options import DecodingOptions
from earsmith.families.stream import check_timing
from earsmith.inference.loading import ModelSource, load_recogniser
from earsmith.serving.server import Server, ServerAddresses, bound_socket, is_loopback
from earsmith.serving.service import Service
from earsmith.settings.serving import Limits


def serve_model(
    find_model: Callable[[], ModelSource],
    *,
    options: DecodingOptions,
    device: str | None,
    latency: float | None,
    host: str,
    port: int,
    wyoming_port: int | None,
    api_key: str | None,
    limits: Limits,
    on_ready: Callable[[ServerAddresses], None],
) -> None:
    check_timing(latency)
    if api_key is not None and not (
        api_key.isascii() and api_key.isprintable() and api_key.strip()
    ):
        raise UserError("The API key is empty, or has characters that a header cannot. Use ASCII.")
    if port and port == wyoming_port:
        raise UserError(f"--port and --wyoming-port are both {port}. Give each its own.")
    with ExitStack() as stack:
        http, wyoming = stack.enter_context(bound_socket(host, port, "--port")), None
        if wyoming_port is not None:
            wyoming = stack.enter_context(bound_socket(host, wyoming_port, "--wyoming-port"))
        recogniser = load_recogniser(source := find_model(), options, device).for_many_clients()
        if latency:
            recogniser.at_latency(latency)  # It refuses a model that does not stream.
        # The first call compiles and allocates, which no client should wait for.
        recogniser.recognise([voice_like(1.0, 0)])
        _warn_of_exposure(http, has_key=bool(api_key), has_wyoming=bool(wyoming))
        if wyoming and not recogniser.languages:
            warn(
                "This model names no language, so Home Assistant will not offer it. Add --language."
            )
        service = Service(
            recogniser,
            name=_public_name(source.name),
            limits=limits,
            api_key=api_key and api_key.strip(),
            latency=latency,
            is_local=is_loopback(http),
        )
        with closing(service):
            Server(service, http, wyoming, on_ready).run_until_stopped()


def _warn_of_exposure(http: socket.socket, *, has_key: bool, has_wyoming: bool) -> None:
    if is_loopback(http):
        return
    if not has_key:
        warn("Anyone who can reach this machine can use the model. Set EARSMITH_API_KEY.")
    elif has_wyoming:
        warn("The Wyoming protocol has no API key, so its port is open to all who can reach it.")


def _public_name(name: str) -> str:
    """Clients learn no path of this machine, and no URL, which may hold a token."""
    if Path(name).exists():
        return Path(name).resolve().name
    return name.partition("?")[0].rstrip("/").rpartition("/")[2] if "://" in name else name
