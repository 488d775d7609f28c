"""How ranks find each other when their launcher, such as srun or mpirun, names no master.

Rank 0 listens on a free port, and writes its address to a file in a folder that all ranks share.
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

ADDRESS_FILE_SCHEME = "address-file://"


def open_tcp_store(place: RankInfo, folder: Path, timeout: timedelta) -> TCPStore:
    """Serve the job's store on rank 0, or connect to it on any other rank."""
    address_file = folder / f".rendezvous-{place.rendezvous.removeprefix(ADDRESS_FILE_SCHEME)}"
    if place.rank:
        return TCPStore(*_wait_for_address(address_file, timeout), place.size, False, timeout)
    is_local = place.local_size == place.size
    host = "127.0.0.1" if is_local else socket.gethostname()
    if is_local or not socket.has_dualstack_ipv6():
        listener = socket.create_server((host if is_local else "", 0))
    else:
        listener = socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True)
    port = listener.getsockname()[1]
    folder.mkdir(parents=True, exist_ok=True)
    write_text(address_file, f"{host} {port}")
    try:
        return TCPStore(host, port, place.size, True, timeout, master_listen_fd=listener.detach())
    finally:
        remove(address_file)


def _wait_for_address(address_file: Path, timeout: timedelta) -> tuple[str, int]:
    deadline = time.monotonic() + timeout.total_seconds()
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            # Listing the folder stops NFS from caching that the file was absent.
            list(address_file.parent.iterdir())
            host, port = address_file.read_text().split()
            # A dead job may have left the file, so check that something listens there.
            socket.create_connection((host, int(port)), 5).close()
            return host, int(port)
        time.sleep(0.2)
    raise UserError(
        f"{socket.gethostname()} did not find rank 0 through {address_file.parent}. All nodes must "
        "share that folder, and reach each other by host name."
    )
