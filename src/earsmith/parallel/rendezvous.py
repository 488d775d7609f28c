"""How ranks find each other when their launcher names no master, as srun and mpirun do not.

Rank 0 takes a free port and leaves its address in a folder that all ranks share.
"""

import socket
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from torch.distributed import TCPStore  # type: ignore[attr-defined]

from earsmith.errors import UserError
from earsmith.files import remove, write_text
from earsmith.launch.topology import RankInfo

NOTE_SCHEME = "note://"


def meet(place: RankInfo, folder: Path, patience: timedelta) -> TCPStore:
    note = folder / f".meeting-{place.rendezvous.removeprefix(NOTE_SCHEME)}"
    if place.rank:
        return TCPStore(*_address(note, patience), place.size, False, patience)
    is_local = place.local_size == place.size
    host = "127.0.0.1" if is_local else socket.gethostname()
    if is_local or not socket.has_dualstack_ipv6():
        listening = socket.create_server((host if is_local else "", 0))
    else:
        listening = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    port = listening.getsockname()[1]
    folder.mkdir(parents=True, exist_ok=True)
    write_text(note, f"{host} {port}")
    try:
        return TCPStore(host, port, place.size, True, patience, master_listen_fd=listening.detach())
    finally:
        remove(note)


def _address(note: Path, patience: timedelta) -> tuple[str, int]:
    deadline = time.monotonic() + patience.total_seconds()
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            list(note.parent.iterdir())  # NFS would otherwise remember that the file was absent.
            host, port = note.read_text().split()
            socket.create_connection((host, int(port)), 5).close()  # It may be a dead job's note.
            return host, int(port)
        time.sleep(0.2)
    raise UserError(
        f"{socket.gethostname()} did not find rank 0 through {note.parent}. All nodes must share "
        "that folder, and reach each other by host name."
    )
