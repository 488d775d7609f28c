"""Keeping libmpg123's remarks about damaged frames off the user's terminal.

libsndfile offers no switch for them. Redirecting descriptor 2 would also swallow the progress
display of other threads, so the C library's `stderr` stream is swapped instead: Python never
writes through it.
"""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _CStderr:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._stream: ctypes.c_void_p | None = None
        self._loud: int | None = None
        self._null: int | None = None
        # Elsewhere, as in musl, the variable is read-only.
        if sys.platform == "darwin" or platform.libc_ver()[0] == "glibc":
            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            self._null = libc.fopen(os.fsencode(os.devnull), b"we")
            name = "__stderrp" if sys.platform == "darwin" else "stderr"
            self._stream = ctypes.c_void_p.in_dll(libc, name) if self._null else None

    @contextmanager
    def quiet_stderr(self) -> Iterator[None]:
        if self._stream is None:
            yield
            return
        with self._lock:
            if not self._users:
                self._loud, self._stream.value = self._stream.value, self._null
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stream.value = self._loud


quiet_stderr = _CStderr().quiet_stderr
