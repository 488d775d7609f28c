"""A copy of a store on a node's own disk, for file systems that are slow at small reads."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from earsmith.checksums import file_checksum
from earsmith.console import note, warn
from earsmith.store.reader import Store


@contextmanager
def staged(store: Path, disk: str) -> Iterator[Path]:
    """Yield a temporary copy of the store under `disk`, or the store itself if copying fails.

    `disk` may hold environment variables, such as $TMPDIR.
    """
    checksums = Store(store).checksums
    with ExitStack() as stack:
        try:
            scratch = tempfile.TemporaryDirectory(
                prefix="earsmith-", dir=os.path.expandvars(disk), ignore_cleanup_errors=True
            )
            copy = Path(stack.enter_context(scratch))
            files = [path for path in store.iterdir() if path.is_file()]
            if sum(path.stat().st_size for path in files) > shutil.disk_usage(copy).free:
                raise OSError("it has too little room")
            note(f"Copying the store to {copy}")
            for path in files:
                shutil.copyfile(path, copy / path.name)
                # If the original is what is damaged, reading it in place names the right file.
                if (
                    path.name in checksums
                    and file_checksum(copy / path.name) != checksums[path.name]
                ):
                    raise OSError(f"the copy of {path.name} fails its checksum")
        except OSError as error:
            warn(f"The store is read in place, since it cannot be copied to {disk}: {error}.")
            stack.close()
            copy = store
        yield copy
