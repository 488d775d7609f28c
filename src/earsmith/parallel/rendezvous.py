"""How ranks find the store through which they meet.

If their launcher, such as srun or mpirun, names no master, rank 0 listens on a free port, and
writes its address to a file in a folder that all ranks share.
"""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from torch.distributed import Store, TCPStore  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from earsmith.errors import UserError
from earsmith.files import remove, write_text
from earsmith.launch.topology import RankInfo

ADDRESS_FILE_SCHEME = "address-file://"


@contextmanager
def open_store(place: RankInfo, folder: Path, timeout: timedelta) -> Iterator[Store]:
    """Serve the job's store on rank 0, or connect to it. Ranks can find it until the block ends.

    The store is told of only one rank, so that it waits for no other and can show who is missing.
    """
    if not place.rendezvous.startswith(ADDRESS_FILE_SCHEME):
        yield next(rendezvous(place.rendezvous, place.rank, 1, timeout=timeout))[0]
        return
    address_file = folder / f".rendezvous-{place.rendezvous.removeprefix(ADDRESS_FILE_SCHEME)}"
    if place.rank:
        yield TCPStore(*_wait_for_address(address_file, timeout), 1, False, timeout)
        return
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
        yield TCPStore(host, port, 1, True, timeout, master_listen_fd=listener.detach())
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
