"""Memory that the ranks of one machine share.

It is anonymous, so it needs no /dev/shm and cannot outlive the job.
"""

import mmap
import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any


def shared_memory(
    size_bytes: int, is_maker: bool, gather: Callable[[Any], list[Any]]
) -> mmap.mmap | None:
    """Zeros, which take room only once they are touched. Every rank must call this.

    One rank of each machine `is_maker`. A rank that cannot map that one's memory gets None.
    """
    host, offer = socket.gethostname(), None
    with ExitStack() as stack:
        with suppress(AttributeError, OSError):
            if is_maker:
                descriptor = os.memfd_create(name := f"earsmith-{os.urandom(16).hex()}")
                stack.callback(os.close, descriptor)
                os.ftruncate(descriptor, size_bytes)
                offer = host, f"/proc/{os.getpid()}/fd/{descriptor}", name
        memory = None
        for maker_host, path, name in filter(None, gather(offer)):
            # In another container the same path may be another process's file, so check the name.
            with suppress(OSError):
                if maker_host == host and name in str(Path(path).readlink()):
                    memory = mmap.mmap(
                        stack.enter_context(Path(path).open("r+b")).fileno(), size_bytes
                    )
        gather(None)  # The maker keeps its descriptor open until all have used it.
    return memory
