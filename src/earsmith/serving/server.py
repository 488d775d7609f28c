"""Listening, and stopping without losing a request."""

import asyncio
import gc
import ipaddress
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypedDict

import uvicorn

from earsmith.console import note
from earsmith.errors import UserError
from earsmith.machine.allocator import trim_heaps
from earsmith.serving.app import build_app
from earsmith.serving.limits import IDLE_SECONDS, MESSAGE_BYTES
from earsmith.serving.service import Service
from earsmith.serving.wyoming_server import WyomingConnection
from earsmith.signals import handling

# After a signal, a request that is still not answered is given up after this long.
MOST_DRAIN_SECONDS = 600
# uvicorn ticks ten times a second.
_TIDY_TICKS = 20


class ServerAddresses(TypedDict):
    url: str
    wyoming: str | None


def bound_socket(host: str, port: int, flag: str) -> socket.socket:
    """It does not listen yet, so a client is refused until the model is ready."""
    if not 0 <= port <= 65_535:
        raise UserError(f"{flag} is {port}. Give 1 to 65535, or 0 for any that is free.")
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM)[
            0
        ]
    except (OSError, UnicodeError) as error:
        raise UserError(f"--host {host} is no address. Give 127.0.0.1, or 0.0.0.0.") from error
    bound = socket.socket(family, kind, protocol)
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        bound.bind(address)
    except OSError as error:
        bound.close()
        raise UserError(
            f"Port {port} of {host} cannot be used ({error.strerror}). Give another {flag}."
        ) from error
    return bound


def is_loopback(bound: socket.socket) -> bool:
    return ipaddress.ip_address(bound.getsockname()[0]).is_loopback


class Server(uvicorn.Server):
    def __init__(
        self,
        service: Service,
        http: socket.socket,
        wyoming: socket.socket | None,
        on_ready: Callable[[ServerAddresses], None],
    ) -> None:
        config = uvicorn.Config(
            build_app(service),
            lifespan="off",
            log_level="error",
            access_log=False,
            server_header=False,
            ws_max_size=MESSAGE_BYTES,
            ws_per_message_deflate=False,
            # A client that sends a file faster than it is transcribed answers a ping late.
            ws_ping_timeout=None,
            # Clients keep a connection for some seconds, and one that is closed under them fails.
            timeout_keep_alive=int(2 * IDLE_SECONDS),
        )
        super().__init__(config)
        self._service, self._http, self._wyoming, self._on_ready = service, http, wyoming, on_ready
        self._wyoming_server: asyncio.Server | None = None

    def run_until_stopped(self) -> None:
        gc.freeze()  # A collection then skips the model and the libraries, and takes no time.
        try:
            self.run([self._http])
        finally:
            gc.unfreeze()

    async def on_tick(self, counter: int) -> bool:
        """Each thread's heap would otherwise grow to the largest request that it has met."""
        if counter % _TIDY_TICKS == 0:
            gc.collect()
            await asyncio.to_thread(trim_heaps)
        return await super().on_tick(counter)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._wyoming:
            self._wyoming_server = await asyncio.start_server(self._connected, sock=self._wyoming)
        wyoming = _address("tcp", self._wyoming) if self._wyoming else None
        self._on_ready(ServerAddresses(url=_address("http", self._http), wyoming=wyoming))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn would close each WebSocket at once, so the streams are ended first."""
        note("Finishing the open requests. Ctrl-C stops at once.")
        self._service.stopping.set()
        deadline = time.monotonic() + MOST_DRAIN_SECONDS
        if self._wyoming_server:
            self._wyoming_server.close()
        while self._service.open_streams and not self.force_exit and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        self.config.timeout_graceful_shutdown = max(round(deadline - time.monotonic()), 1)
        await super().shutdown(sockets)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn's own raises the signal again at the end, which makes a clean stop a kill."""
        with handling(self.handle_exit, signal.SIGINT, signal.SIGTERM):
            yield

    async def _connected(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.CancelledError):  # An idle connection outlasts the server.
            await WyomingConnection(self._service, reader, writer).run()


def _address(scheme: str, bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"
